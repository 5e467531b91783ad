"""Rewrites that compute the same result with less work or less L1."""

from dataclasses import replace
from itertools import pairwise

from ..graph.graph import Graph
from ..graph.ops import Concat, Conv, Map, MaxPool, Op, Step


def _reach(op: Op) -> int:
    """How far a centred square max pool of stride 1 looks; 0 for any other op."""
    if not isinstance(op, MaxPool) or op.stride != (1, 1) or op.dilation != (1, 1):
        return 0
    reach = op.padding[0]
    return reach if op.padding == (reach,) * 4 and op.kernel == (2 * reach + 1,) * 2 else 0


def chain_pools(graph: Graph, op: Op) -> list[Op] | None:
    """Each max pool of one tensor starts from the next narrower one: 5, 9 and 13 become three of 5."""
    if not _reach(op):
        return None
    pools = {_reach(user): user for user in graph.users[op.inputs[0]] if _reach(user)}
    if len(pools) < 2 or op is not next(filter(_reach, graph.users[op.inputs[0]])) or pools[_reach(op)] is not op:
        return None
    chain: list[Op] = []
    for before, reach in pairwise([0, *sorted(pools)]):
        source, rest = chain[-1].name if chain else op.inputs[0], reach - before
        window = {"kernel": (2 * rest + 1,) * 2, "padding": (rest,) * 4}
        chain.append(replace(pools[reach], inputs=(source,), **window))  # type: ignore[arg-type]
    return chain


def split_concat_conv(graph: Graph, op: Op) -> list[Op] | None:
    """A windowed conv of two concatenated tensors is the sum of two convs, which needs half the L1 and no concat."""
    if not isinstance(op, Conv) or op.pointwise or op.fused or op.groups != 1 or not graph.used_once(op.inputs[0]):
        return None
    concat = graph[op.inputs[0]]
    if not isinstance(concat, Concat) or len(concat.inputs) != 2:
        return None
    first, second = op.weight.split([graph[name].shape.c for name in concat.inputs], dim=1)
    half = replace(op, covers=(*op.layers, *concat.layers), relu=False)
    halves = [
        replace(half, name=f"{op.name}.first", inputs=concat.inputs[:1], weight=first.contiguous(), bias=None),
        replace(half, name=f"{op.name}.second", inputs=concat.inputs[1:], weight=second.contiguous()),
    ]
    steps = (Step("add"), Step("relu")) if op.relu else (Step("add"),)
    inputs = tuple(conv.name for conv in halves)
    return [*halves, Map(name=f"{op.name}.sum", covers=op.layers, inputs=inputs, shape=op.shape, steps=steps)]

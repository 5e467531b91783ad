"""What the direct conv offers to run as one."""

import math

from ...graph.graph import Graph
from ...graph.ops import Concat, Constant, Conv, Map, Op, Shuffle, Step
from ...machine.placement import TILE
from ...rewrites.folding import merged

_MOST_SOURCES = 4


def fuse_concat(graph: Graph, op: Op) -> list[Op] | None:
    """A conv gathers its input from the parts of a concat, which then need not exist."""
    if not isinstance(op, Conv) or op.fused or op.reach or not isinstance(concat := graph[op.inputs[0]], Concat):
        return None
    if len(concat.inputs) > _MOST_SOURCES or not graph.used_once(concat.name):
        return None
    return [merged(op, concat, inputs=concat.inputs)]


def fuse_activation(graph: Graph, op: Op) -> list[Op] | None:
    """A conv applies its activation, and a residual or a gate, before its sums leave the registers."""
    if not isinstance(op, Map) or len(op.inputs) > 2 or op.counts:
        return None
    steps = op.steps[:-1] if op.steps[-1] == Step("relu") else op.steps
    if len(op.inputs) == 2 and steps[-1:] not in ((Step("add"),), (Step("mul"),)):
        return None
    # A residual is added in bfloat16, which must not cost a constant, such as a grid of coordinates, its precision.
    constants = (source.value for source in (graph[name] for name in op.inputs) if isinstance(source, Constant))
    if any((value.bfloat16() != value).any() for value in constants):
        return None
    later_first = sorted(op.inputs, key=lambda name: -graph.ops.index(graph[name]))
    for name in later_first if len(steps) == 1 else op.inputs[:1]:
        conv = graph[name]
        # Its steps so far, if it has any, must all be the vector unit's.
        if not isinstance(conv, Conv) or conv.relu or conv.copies or conv.steps != conv.activation:
            continue
        if graph.used_once(name) and (conv.spread == (1, 1) or len(op.inputs) == 1):
            residual = (other for other in op.inputs if other != name)
            return [merged(conv, op, inputs=(*conv.inputs, *residual), steps=conv.steps + op.steps)]
    return None


def fuse_shuffle(graph: Graph, op: Op) -> list[Op] | None:
    """A conv that stands for a transposed one writes each group of its channels straight to that group's pixel."""
    if not isinstance(op, Shuffle) or op.origin != (0, 0) or op.shape.c % TILE or not graph.used_once(op.inputs[0]):
        return None
    conv = graph[op.inputs[0]]
    if not isinstance(conv, Conv) or conv.fused or math.prod(conv.shape) != math.prod(op.shape):
        return None
    return [merged(conv, op, shape=op.shape, spread=op.factor)]

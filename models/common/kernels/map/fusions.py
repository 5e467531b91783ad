"""What the map kernel offers to run as one."""

from ...graph.graph import Graph
from ...graph.ops import Map, Op, Step
from ...rewrites.folding import merged

_MOST_OPERANDS = 4  # each takes a circular buffer


def fuse_elementwise(graph: Graph, op: Op) -> list[Op] | None:
    """Element-wise ops in a chain run as one kernel, under the name of the last."""
    if not isinstance(op, Map):
        return None
    orders = [op.inputs]
    if op.steps[0] in (Step("add"), Step("mul")):
        orders.insert(0, (op.inputs[1], op.inputs[0], *op.inputs[2:]))
    for first, *rest in orders:
        before = graph[first]
        if isinstance(before, Map) and graph.used_once(first) and len(before.inputs) + len(rest) <= _MOST_OPERANDS:
            return [merged(op, before, inputs=(*before.inputs, *rest), steps=before.steps + op.steps)]
    return None

"""The number format that every tensor ends up in."""

from collections.abc import Mapping

from ..graph.graph import Graph
from ..graph.ops import Constant, Input, Map, Move
from .rows import Dtype, Row


def tensor_dtypes(graph: Graph, rows: Mapping[str, Row]) -> dict[str, Dtype]:
    """Inputs and constants are float32 only for float32 element-wise ops; a move's result is float32 only if all
    that it moves is, and bfloat16 holds any bfloat8_b value exactly."""
    dtypes: dict[str, Dtype] = {}
    for op in graph.ops:
        if isinstance(op, Input | Constant):
            users = graph.users[op.name]
            wide = bool(users) and all(isinstance(user, Map) and rows[user.name].dtype == "float32" for user in users)
        elif isinstance(op, Move):
            wide = all(dtypes[name] == "float32" for name in op.inputs)
        else:
            dtypes[op.name] = rows[op.name].dtype or "bfloat16"
            continue
        dtypes[op.name] = "float32" if wide else "bfloat16"
    return dtypes

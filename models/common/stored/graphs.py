"""A graph as JSON, with its tensors apart. Reading one makes only ttport's own ops, and runs nothing from the file."""

from collections import OrderedDict, namedtuple
from collections.abc import Iterator, Mapping
from dataclasses import fields
from typing import Any

from torch import Tensor
from torch.utils import _pytree as pytree

from ..errors import InputError
from ..graph import ops
from ..graph.graph import Graph
from ..graph.ops import FUNCTIONS, Op, Shape, Step

_OPS = {name: kind for name, kind in vars(ops).items() if isinstance(kind, type) and issubclass(kind, Op)}


def _structure(tree: Any) -> Any:
    """Of a module's result, whose tensors are None here."""
    if tree is None:
        return None
    if isinstance(tree, tuple) and hasattr(tree, "_fields"):
        named = [[key, _structure(item)] for key, item in zip(tree._fields, tree, strict=True)]
        return {"kind": "namedtuple", "name": type(tree).__name__, "items": named}
    if type(tree) in (tuple, list):
        return {"kind": type(tree).__name__, "items": list(map(_structure, tree))}
    if type(tree) in (dict, OrderedDict) and all(type(key) in (str, int) for key in tree):
        return {"kind": type(tree).__name__, "items": [[key, _structure(item)] for key, item in tree.items()]}
    raise InputError(
        f"A network that returns a {type(tree).__name__} cannot be saved: loading would need its code. Return "
        "tensors in tuples, named tuples, lists, or dicts whose keys are strings or whole numbers."
    )


def _example(structure: Any) -> Any:
    """A result of that structure."""
    if structure is None:
        return None
    kind, items = structure["kind"], structure["items"]
    if kind in ("tuple", "list"):
        return {"tuple": tuple, "list": list}[kind](map(_example, items))
    named = {key: _example(item) for key, item in items}
    if kind == "namedtuple":
        return namedtuple(structure["name"], named)(*named.values())  # type: ignore[misc]
    return {"dict": dict, "OrderedDict": OrderedDict}[kind](named)


def _own_fields(op: Op) -> Iterator[tuple[str, Any]]:
    return ((field.name, getattr(op, field.name)) for field in fields(op))


def graph_as_json(graph: Graph) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """An op's tensor is named OP:FIELD."""
    own = [(op, key, value) for op in graph.ops for key, value in _own_fields(op)]
    tensors = {f"{op.name}:{key}": value for op, key, value in own if isinstance(value, Tensor)}
    listed = [
        {"op": type(op).__name__, **{key: value for key, value in _own_fields(op) if not isinstance(value, Tensor)}}
        for op in graph.ops
    ]
    structure = _structure(pytree.tree_unflatten([None] * len(graph.outputs), graph.output_structure))
    document = {
        "ops": listed,
        "outputs": graph.outputs,
        "output_orders": graph.output_orders,
        "output_shapes": graph.output_shapes,
        "structure": structure,
    }
    return document, tensors


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def _op(stored: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Op:
    kind, values = _OPS[stored["op"]], {key: _tuples(value) for key, value in stored.items() if key != "op"}
    for field in fields(kind):
        if field.name not in values and (name := f"{values['name']}:{field.name}") in tensors:
            values[field.name] = tensors[name]
    values["shape"] = Shape(*values["shape"])
    if "steps" in values:
        values["steps"] = tuple(Step(*step) for step in values["steps"])
        if unknown := {step.function for step in values["steps"]} - FUNCTIONS.keys():
            raise KeyError(min(unknown))
    return kind(**values)


def graph_from_json(document: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> Graph:
    """Raises `LookupError`, `TypeError` or `ValueError` on a damaged one."""
    structure = pytree.tree_structure(_example(document["structure"]))
    own = tuple(_op(stored, tensors) for stored in document["ops"])
    orders = _tuples(document.get("output_orders", []))
    graph = Graph(own, _tuples(document["outputs"]), _tuples(document["output_shapes"]), structure, orders)
    if missing := {*graph.outputs, *(name for op in own for name in op.inputs)} - {op.name for op in own}:
        raise KeyError(min(missing))
    return graph

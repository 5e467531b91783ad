"""From a torch module to a graph, through `torch.export`."""

import copy
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from ..errors import InputError
from .aten import HANDLERS
from .builder import Builder, Unsupported, Value, as_4d
from .graph import Graph
from .ops import Input

_VIEWS = {"slice", "narrow", "chunk", "split", "split_with_sizes", "view", "reshape", "flatten", "squeeze", "unsqueeze"}


def evaluation_copy(module: nn.Module) -> nn.Module:
    """`module` in evaluation mode and float32, without touching the caller's."""
    tensors = [*module.parameters(), *module.buffers()]
    shared = {id(tensor): tensor for tensor in tensors if tensor.dtype == torch.float32 and tensor.is_cpu}
    return copy.deepcopy(module, shared).float().cpu().eval()


def trace(module: nn.Module, inputs: Sequence[Tensor], prefix: str = "") -> Graph:
    """The graph of a module in evaluation mode. `prefix` is its path, if it is part of a larger network."""
    try:
        # Clones, because export takes one tensor passed twice for a single input.
        exported = torch.export.export(module, tuple(x.detach().float().clone() for x in inputs), strict=False)
    except Exception as error:
        reason = str(error).strip().splitlines()[0] if str(error).strip() else type(error).__name__
        shapes = ", ".join(str(list(x.shape)) for x in inputs)
        raise InputError(f"Cannot trace {type(module).__name__} on {shapes}: {reason}") from error
    with torch.no_grad():
        return _Tracer(exported, prefix).graph()


def _function(node: fx.Node) -> str:
    return getattr(node.target, "__name__", str(node.target)).split(".")[0]


def _shape(node: fx.Node) -> tuple[int, ...]:
    result = node.meta.get("val")
    return tuple(getattr(result[0] if isinstance(result, list | tuple) else result, "shape", ()))


class _Tracer:
    def __init__(self, exported: torch.export.ExportedProgram, prefix: str) -> None:
        self.exported, self.prefix = exported, prefix
        self.builder = Builder()
        self.values: dict[fx.Node, Any] = {}
        self.problems: list[str] = []

    def graph(self) -> Graph:
        nodes = list(self.exported.graph.nodes)
        self._bind_placeholders(nodes)
        self.position = {node: position for position, node in enumerate(nodes)}
        for node in nodes:
            if node.op == "call_function":
                self.values[node] = self._call(node)
        self.builder.start("output", ())
        results = fx.node.map_arg(nodes[-1].args[0], self.values.get)
        if not results or not all(isinstance(result, Value | Tensor) for result in results):  # type: ignore[union-attr]
            self.problems.append("output: anything but tensors")
        if self.problems:
            raise InputError("These layers are not supported:\n  " + "\n  ".join(self.problems))
        results = list(results)  # type: ignore[arg-type]
        names = tuple((x.op if isinstance(x, Value) else self.builder.image(x)).name for x in results)
        shapes = tuple(tuple(result.shape) for result in results)
        return Graph(tuple(self.builder.ops), names, shapes, self.exported.call_spec.out_spec).pruned()

    def _bind_placeholders(self, nodes: Sequence[fx.Node]) -> None:
        stored = {**self.exported.state_dict, **self.exported.constants}
        position = 0
        for node, spec in zip(nodes, self.exported.graph_signature.input_specs, strict=False):
            if spec.kind != InputKind.USER_INPUT:
                self.values[node] = stored[str(spec.target)]
                continue
            if len(_shape(node)) > 4:
                raise InputError(f"Input {position} has more than four dimensions.")
            self.builder.start("input", _shape(node))
            self.values[node] = Value(self.builder.add(Input, (), position=position), _shape(node))
            position += 1

    def _layer_name(self, node: fx.Node, function: str) -> str:
        path, kind = list(node.meta.get("nn_module_stack", {"": ("", "")}).values())[-1]
        path = ".".join(filter(None, (self.prefix, path.split("@")[0])))
        is_torch_layer = str(kind).startswith("torch.nn.modules") and "container" not in str(kind)
        return path if is_torch_layer and path and function != "pad" else ".".join(filter(None, (path, function)))

    def _call(self, node: fx.Node) -> Any:
        bound: Any = fx.node.map_arg((node.args, node.kwargs), self.values.get)
        args, kwargs = bound
        function = _function(node)
        if function.startswith("_assert"):
            return None
        if node.target is operator.getitem and isinstance(args[0], list):
            return args[0][args[1]] if args[1] < len(args[0]) else self._refuse(node, "indices", "a pool's indices")
        if not any(isinstance(leaf, Value) for leaf in pytree.tree_leaves((args, kwargs))):
            if "rand" in function:
                return self._refuse(node, function, "random numbers")
            return node.target(*args, **kwargs)  # type: ignore[operator]
        in_place, function = function.endswith("_"), function.rstrip("_")
        if function not in HANDLERS:
            return self._refuse(node, function, function)
        if in_place and self._changes_a_view(node):
            return self._refuse(node, function, "an in-place change to memory that another tensor shares")
        schema = node.target._schema.arguments  # type: ignore[union-attr]
        arguments = [*args, *(kwargs.get(spec.name, spec.default_value) for spec in schema[len(args) :])]
        self.builder.start(self._layer_name(node, function), _shape(node))
        try:
            result = HANDLERS[function](self.builder, *arguments)
        except Unsupported as reason:
            return self._refuse(node, function, str(reason))
        return result if isinstance(result, list) else Value(result, _shape(node))

    def _changes_a_view(self, node: fx.Node) -> bool:
        """Whether an in-place op changes what a later op reads under another name."""

        def shares(view: fx.Node) -> bool:
            return view.target is operator.getitem or _function(view) in _VIEWS

        base: Any = node.args[0]
        while shares(base):
            base = base.args[0]
        aliases = [base]
        for alias in aliases:
            aliases += [user for user in alias.users if shares(user) and self.position[user] < self.position[node]]
        return any(self.position[user] > self.position[node] for alias in aliases for user in alias.users)

    def _refuse(self, node: fx.Node, function: str, reason: str) -> Value:
        """Note a problem, and stand in for the layer's result so that tracing finds the other problems too."""
        if not (node.target is operator.getitem and reason == "getitem"):
            self.problems.append(f"{self._layer_name(node, function)}: {reason}")
        shape = _shape(node)
        return Value(Input(name="unsupported", shape=as_4d(shape[-4:]), position=-1), shape)

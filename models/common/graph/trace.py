"""From a torch module to a graph, through `torch.export`."""

import math
import operator
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from ..errors import InputError
from .algebra import laid_out
from .aten import HANDLERS
from .builder import Builder
from .graph import Graph
from .memory import Memory, written_by
from .ops import Input, Move, Op, Shape
from .state import private_copy, remembers, updated_by_a_call, watching
from .values import Unsupported, Value, as_4d

_STATE = "state that forward updates, which a port cannot carry from one call to the next"
# Narrower floats round and integers wrap, and the graph does neither.
_EXACT_TYPES = (torch.float32, torch.float64)
# The result of a refused layer, where that is not one tensor of a known shape.
_UNKNOWN = object()


def evaluation_copy(module: nn.Module) -> nn.Module:
    """`module` in evaluation mode and float32. Nothing that is done with it reaches the caller's."""
    return private_copy(module).float().cpu().eval()


def trace(module: nn.Module, inputs: Sequence[Tensor], prefix: str = "") -> Graph:
    """The graph of a module in evaluation mode. `prefix` is its path, if it is part of a larger network."""
    for position, x in enumerate(inputs):
        if x.dim() > 4 or x.is_complex():
            raise InputError(f"Input {position} {'is complex' if x.is_complex() else 'has more than four dimensions'}.")
    # In inference mode, tensors do not count their in-place changes.
    with torch.inference_mode(False), torch.no_grad():
        # Clones, because export takes one tensor passed twice for a single input.
        inputs = tuple((x.float() if x.is_floating_point() else x).detach().clone() for x in inputs)
        exported, state = _export(module, inputs, prefix)
        return _Tracer(exported, prefix, _state_problems(state, prefix)).graph()


def _export(
    module: nn.Module, inputs: tuple[Tensor, ...], prefix: str
) -> tuple[torch.export.ExportedProgram, list[str]]:
    """The module's program, and the names of the state that it updates."""
    # Export runs `forward`, and only shields some of the module from it.
    exposed = evaluation_copy(module)
    try:
        with watching(exposed) as changes, warnings.catch_warnings():
            # A cache that `forward` fills is allowed, and any other assignment is refused below.
            warnings.filterwarnings("ignore", "The tensor attribute.* assigned during export")
            exported = torch.export.export(exposed, inputs, strict=False)
        carried = changes.assigned and remembers(evaluation_copy(module), inputs)
    except Exception as error:
        if state := updated_by_a_call(evaluation_copy(module), inputs):
            raise _refusal(_state_problems(state, prefix)) from error
        shapes = ", ".join(str(list(x.shape)) for x in inputs)
        raise InputError(f"Cannot trace {type(module).__name__} on {shapes}: {_first_line(error)}") from error
    return exported, changes.written + (changes.assigned if carried else [])


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _path(*parts: str) -> str:
    return ".".join(filter(None, parts))


def _state_problems(names: Iterable[str], prefix: str) -> list[str]:
    return [f"{_path(prefix, name)}: {_STATE}" for name in names]


def _refusal(problems: Iterable[str]) -> InputError:
    return InputError("These layers are not supported:\n  " + "\n  ".join(dict.fromkeys(problems)))


def _function(node: fx.Node) -> str:
    """The op's name, which its in-place form shares."""
    return getattr(node.target, "__name__", str(node.target)).split(".")[0].rstrip("_")


def _results(node: fx.Node) -> list[Any]:
    """What export found that the op returns, without data."""
    return pytree.tree_leaves(node.meta.get("val"))


def _has_known_shape(result: Any) -> bool:
    return isinstance(result, Tensor) and all(isinstance(size, int) for size in result.shape)


def _any_4d(shape: Sequence[int]) -> Shape:
    return as_4d(shape if len(shape) <= 4 else (*shape[:3], math.prod(shape[3:])))


def _stand_in(node: fx.Node) -> Any:
    """Takes the place of a refused layer's result, so that tracing finds the other problems too."""
    result: Any = node.meta.get("val")
    if not _has_known_shape(result):
        return _UNKNOWN
    return Value(Input(name="unsupported", shape=_any_4d(result.shape), position=-1), tuple(result.shape))


class _Tracer:
    def __init__(self, exported: torch.export.ExportedProgram, prefix: str, problems: list[str]) -> None:
        self.exported, self.prefix, self.problems = exported, prefix, problems
        self.builder, self.memory = Builder(), Memory()
        self.values: dict[fx.Node, Any] = {}  # a `Value` where the device computes it, else what torch gave
        self.stored: dict[fx.Node, str] = {}  # the module's own tensors, by name
        self.stale: dict[fx.Node, fx.Node] = {}  # tensors whose value is out of date, with the op that changed them

    def graph(self) -> Graph:
        *nodes, output = self.exported.graph.nodes
        self._bind_placeholders(nodes)
        for node in nodes:
            if node.op == "call_function" and not _function(node).startswith("_assert"):
                self._visit(node)
        results = self._read(output.args[0])
        tensors = [result for result in results if isinstance(result, Value | Tensor)]
        if not results or not all(isinstance(result, Value | Tensor) or result is _UNKNOWN for result in results):
            self.problems.append("output: anything but tensors")
        if any(isinstance(x, Tensor) and x.is_complex() for x in tensors):
            self.problems.append("output: a constant that is complex")
        self.builder.start("output", ())
        outputs = list(map(self._output, tensors))
        if self.problems:
            raise _refusal(self.problems)
        names, orders = tuple(op.name for op, _ in outputs), tuple(order for _, order in outputs)
        shapes, structure = tuple(tuple(x.shape) for x in tensors), self.exported.call_spec.out_spec
        return Graph(tuple(self.builder.ops), names, shapes, structure, orders).pruned()

    def _output(self, x: Value | Tensor) -> tuple[Any, tuple[int, ...]]:
        """Its op, and the order in which its axes lie there: see `Graph.output_orders`."""
        try:
            if isinstance(x, Tensor):
                return self.builder.constant(x.reshape(as_4d(x.shape)).real), ()
            return (x.op, ()) if x.picked is None else (laid_out(self.builder, x, x.layout), x.layout.order)
        except Unsupported as reason:
            self.problems.append(f"output: {reason}")
            return None, ()

    def _bind_placeholders(self, nodes: Sequence[fx.Node]) -> None:
        stored = {**self.exported.state_dict, **self.exported.constants}
        position = 0
        for node, spec in zip(nodes, self.exported.graph_signature.input_specs, strict=False):
            self.memory.allocate(node, node.meta["val"])
            if spec.kind != InputKind.USER_INPUT:
                self.stored[node] = str(spec.target)
                self.values[node] = stored[str(spec.target)]
                continue
            shape = tuple(node.meta["val"].shape)
            self.builder.start("input", shape)
            self.values[node] = Value(self.builder.add(Input, (), position=position), shape)
            position += 1

    def _layer_name(self, node: fx.Node) -> str:
        path, kind = list((node.meta.get("nn_module_stack") or {"": ("", "")}).values())[-1]
        path, function = _path(self.prefix, path.split("@")[0]), _function(node)
        is_torch_layer = str(kind).startswith("torch.nn.modules") and "container" not in str(kind)
        return path if is_torch_layer and path and function != "pad" else _path(path, function)

    def _note(self, node: fx.Node, reason: str) -> None:
        self.problems.append(f"{self._layer_name(node)}: {reason}")

    def _read(self, arguments: Any) -> Any:
        def value(node: fx.Node) -> Any:
            if node in self.stale:
                self._note(self.stale[node], "an in-place change to memory that another tensor shares")
            return self.values.get(node)

        return fx.node.map_arg(arguments, value)

    def _visit(self, node: fx.Node) -> None:
        try:
            known = self._evaluate(node)
        except Unsupported as reason:
            self._note(node, str(reason))
            known = False
        if not known:
            self.values[node] = _stand_in(node)
            self.memory.allocate(node, None if self.values[node] is _UNKNOWN else node.meta["val"])

    def _evaluate(self, node: fx.Node) -> bool:
        """Give `node` its value, unless that follows from a layer which was refused."""
        args, kwargs = self._read((node.args, node.kwargs))
        leaves = pytree.tree_leaves((args, kwargs))
        if any(leaf is _UNKNOWN for leaf in leaves):
            return False
        if node.target is operator.getitem:
            results, index = args
            if index >= len(results):
                if node.users:
                    raise Unsupported("a pool's indices")
                return False
            self.values[node] = results[index]
            self.memory.pick(node, node.all_input_nodes[0], index)
            return True
        for written in written_by(node):
            if name := self.stored.get(self.memory.owner(written)):
                self.problems += _state_problems([name], self.prefix)
                return False
        if any(isinstance(leaf, Value) for leaf in leaves):
            self.values[node] = self._on_device(node, args, kwargs)
            self.memory.follow(node, node.meta["val"])
        else:
            self.values[node] = self._on_host(node, args, kwargs)
            self.memory.follow(node, self.values[node])
        self._spread(node)
        return True

    def _spread(self, node: fx.Node) -> None:
        """Bring an in-place change to the tensors that share its memory, or mark them as out of date."""
        result = self.values[node]
        for written in written_by(node):
            for alias, same in self.memory.reached(written):
                if not isinstance(result, Value) and not isinstance(self.values[alias], Value):
                    continue  # constants are real tensors, so torch has seen to it
                if same and isinstance(result, Value | Tensor):
                    self.values[alias] = result
                else:
                    self.stale[alias] = node

    def _on_host(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        """An op on constants alone runs now."""
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            raise Unsupported(_function(node))
        random_state = torch.get_rng_state()
        try:
            result = node.target(*args, **kwargs)  # type: ignore[operator]
        except (RuntimeError, IndexError, ValueError) as error:
            raise Unsupported(_first_line(error)) from error
        if not torch.equal(random_state, torch.get_rng_state()):
            raise Unsupported("random numbers")
        return result

    def _on_device(self, node: fx.Node, args: Any, kwargs: Any) -> Any:
        function, results, builder = _function(node), _results(node), self.builder
        if function not in HANDLERS or getattr(node.target, "namespace", None) != "aten":
            raise Unsupported(function)
        schema = node.target._schema.arguments  # type: ignore[union-attr]
        if any(spec.is_out for spec in schema):
            raise Unsupported(f"{function} with out=")
        if not results:
            return []
        if not all(map(_has_known_shape, results)):
            raise Unsupported("a shape that depends on values")
        shape, dtype = tuple(results[0].shape), results[0].dtype
        inexact = dtype not in _EXACT_TYPES and function != "argmax"
        computed = (source for source in node.all_input_nodes if isinstance(self.values[source], Value))
        if inexact and not function.startswith("new") and any(source.meta["val"].dtype != dtype for source in computed):
            raise Unsupported(f"a cast to {dtype}")
        builder.start(self._layer_name(node), shape, dtype, node.target)
        several = isinstance(node.meta["val"], list | tuple)
        if not any(math.prod(result.shape) for result in results):
            empty = [Value(builder.constant(torch.empty(_any_4d(x.shape))), tuple(x.shape)) for x in results]
            return empty if several else empty[0]
        count = len(builder.ops)
        arguments = [*args, *(kwargs.get(spec.name, spec.default_value) for spec in schema[len(args) :])]
        result = HANDLERS[function](builder, *arguments)
        if inexact and not all(isinstance(op, Move | Input) for op in builder.ops[count:]):
            raise Unsupported(f"arithmetic in {dtype}")
        if isinstance(result, Value):
            return builder.named(result, count)
        return Value(result, shape) if isinstance(result, Op) else result

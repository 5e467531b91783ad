"""`torch.compile(model, backend="ttport")`, which finds `backend` through the package's entry point."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, ClassVar

from torch import Tensor, fx, nn

from .notices import warn_once
from .port import Ported, port


def _is_state(placeholder: fx.Node, example: Any) -> bool:
    """torch passes a module's parameters and buffers as arguments, and marks them."""
    return isinstance(example, nn.Parameter) or "_dynamo_static_input_type" in placeholder.meta.get("tensor_dict", {})


class _Bound(nn.Module):
    """A graph with all its arguments fixed, but those at `places`."""

    def __init__(self, graph: fx.GraphModule, arguments: Sequence[Any], places: Sequence[int]) -> None:
        super().__init__()
        self.graph, self.places = graph, places
        self.plain = [None if isinstance(x, Tensor) else x for x in arguments]
        for place, x in enumerate(arguments):
            if isinstance(x, Tensor) and place not in places:
                self.register_buffer(f"argument{place}", x.detach())

    def forward(self, *inputs: Tensor) -> Any:
        arguments = [getattr(self, f"argument{place}", x) for place, x in enumerate(self.plain)]
        for place, x in zip(self.places, inputs, strict=True):
            arguments[place] = x
        return self.graph(*arguments)


class _Compiled:
    """torch calls one graph with other shapes, and with the state of any module of that class, so it has many ports."""

    _on_device: ClassVar[Ported | None] = None  # A card serves one at a time.

    def __init__(self, graph: fx.GraphModule, examples: Sequence[Any], options: Mapping[str, Any]) -> None:
        self._graph, self._options = graph, options
        placeholders = graph.graph.find_nodes(op="placeholder")
        self._places = [
            place
            for place, (node, x) in enumerate(zip(placeholders, examples, strict=True))
            if isinstance(x, Tensor) and not _is_state(node, x) and x.ndim
        ]
        self._fixed: Sequence[Any] = ()  # held, so that no other tensor takes the id of one
        self._state: Hashable = None
        self._ports: dict[Hashable, Ported] = {}

    def _port_for(self, arguments: Sequence[Any], inputs: Sequence[Tensor]) -> Ported:
        fixed = [x for place, x in enumerate(arguments) if place not in self._places]
        # A tensor counts its in-place changes, such as those of `load_state_dict`.
        state = tuple((id(x), x.data_ptr(), x._version) for x in fixed if isinstance(x, Tensor) and x.ndim)
        if state != self._state:
            self._fixed, self._state, self._ports = fixed, state, {}
        numbers = (x.item() if isinstance(x, Tensor) else x for x in fixed if not getattr(x, "ndim", 0))
        key = (*(x.shape for x in inputs), *numbers)
        if key not in self._ports:
            self._ports[key] = port(_Bound(self._graph, arguments, self._places), inputs, **self._options)
        return self._ports[key]

    def __call__(self, *arguments: Any) -> Any:
        inputs = tuple(arguments[place] for place in self._places)
        ported = self._port_for(arguments, inputs)
        if _Compiled._on_device and _Compiled._on_device is not ported:
            _Compiled._on_device.release()
        _Compiled._on_device = ported
        return ported(*inputs)


def backend(
    graph: fx.GraphModule, example_inputs: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """`options` are those of `port()`."""
    if getattr(reason := getattr(graph, "compile_subgraph_reason", None), "graph_break", False):
        warn_once(
            f"torch.compile broke the model's graph, and runs what it left out on the host: {reason.reason}"  # type: ignore[union-attr]
        )
    return _Compiled(graph, example_inputs, options or {})

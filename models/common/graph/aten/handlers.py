"""The table of handlers. Each takes an op's arguments in the order of its schema."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..ops import Op
from ..values import Unsupported, Value

Handler = Callable[..., Op | Value | list[Value] | Tensor]
HandlerT = TypeVar("HandlerT", bound=Handler)
HANDLERS: dict[str, Handler] = {}


def handles(*names: str) -> Callable[[HandlerT], HandlerT]:
    def register(handler: HandlerT) -> HandlerT:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def parameter(value: Any) -> Any:
    if isinstance(value, Value):
        raise Unsupported("weights that are computed from the input")
    # A later op may change a constant in place, but never a parameter: the tracer refuses that.
    return None if value is None else value.detach().to(torch.float32, copy=not isinstance(value, nn.Parameter))

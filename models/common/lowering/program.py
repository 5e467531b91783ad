"""A lowered network: lines of Python over ttnn and `device/runtime.py`, and the data that they name."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch import Tensor

from ..graph.ops import Shape
from ..planner.placement import Placement


class Code(str):
    """Text that stands in a call as it is."""

    def __repr__(self) -> str:
        return str(self)


def call(function: str, *args: Any, **keywords: Any) -> Code:
    arguments = [*map(repr, args), *(f"{key}={value!r}" for key, value in keywords.items())]
    return Code(f"{function}({', '.join(arguments)})")


class Held(NamedTuple):
    """A tensor on the device, under a variable's name."""

    variable: str
    shape: Shape
    placement: Placement


class Line(NamedTuple):
    layer: str
    code: str
    result: Held | None = None  # the layer's result, complete after this line
    writes: str = ""  # of a line that launches programs: the variable that holds what they write
    scratch: int = 0  # the bytes of circular buffers that they may write too, at the bottom of L1


@dataclass
class Program:
    data: dict[str, Tensor | str] = field(default_factory=dict)  # weights, tables and kernels, as `data[name]`
    setup: list[Line] = field(default_factory=list)  # runs once
    frame: list[Line] = field(default_factory=list)  # runs for every frame
    given: dict[str, Held] = field(default_factory=dict)  # inputs and constants by op, in DRAM
    inputs: dict[str, Held] = field(default_factory=dict)
    outputs: dict[str, Held] = field(default_factory=dict)
    dram_bytes: int = 0  # read and written for each frame

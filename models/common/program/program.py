"""A lowered network: a list of instructions, with the arrays and kernel sources that they name."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from .calls import Statement, Variable


@dataclass(frozen=True, kw_only=True)
class Instruction:
    """One action of the device. Each kernel defines its own, as plain data."""

    writes: Variable | None = None  # of one that launches programs: the tensor that they write
    scratch: int = 0  # the bytes of circular buffers that they may write too, at the bottom of L1

    @property
    def also_writes(self) -> tuple[Variable, ...]:
        """Tensors that are no layer's result."""
        return ()

    def statements(self) -> Sequence[Statement]:
        """The calls of ttnn that carry it out."""
        raise NotImplementedError

    def interpret(self, chip: Any) -> None:
        """Carry it out on a `Chip` of `chip.py`."""
        raise NotImplementedError(f"{type(self).__name__} has no meaning outside ttnn")


@dataclass(frozen=True, kw_only=True)
class Calls(Instruction):
    """An instruction as the worker gets it, which then needs none of the kernels' code."""

    calls: tuple[Statement, ...]
    also_writes: tuple[Variable, ...] = ()

    def statements(self) -> Sequence[Statement]:
        return self.calls


class Held(NamedTuple):
    """A tensor on the device: a matrix with a row for each pixel, whose first columns are the channels."""

    variable: Variable
    shape: tuple[int, int, int, int]  # images, channels, height, width
    columns: int
    dtype: str


class Line(NamedTuple):
    layer: str
    instruction: Instruction
    result: Held | None = None  # the layer's result, complete after this line


@dataclass
class Program:
    data: dict[str, np.ndarray | str] = field(default_factory=dict)  # weights, tables and kernels
    setup: list[Line] = field(default_factory=list)  # runs once
    frame: list[Line] = field(default_factory=list)  # runs for every frame
    given: dict[str, Held] = field(default_factory=dict)  # inputs and constants by op, in DRAM
    inputs: dict[str, Held] = field(default_factory=dict)
    outputs: dict[str, Held] = field(default_factory=dict)
    dram_bytes: int = 0  # read and written for each frame

    def as_calls(self) -> "Program":
        def plain(line: Line) -> Line:
            own = line.instruction
            calls = Calls(
                calls=(*own.statements(),), writes=own.writes, also_writes=own.also_writes, scratch=own.scratch
            )
            return line._replace(instruction=calls)

        return replace(self, setup=list(map(plain, self.setup)), frame=list(map(plain, self.frame)))

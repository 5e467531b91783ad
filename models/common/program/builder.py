"""What a kernel writes its instructions with."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar

from torch import Tensor

from ..hardware.targets import Target
from ..machine.memory import Buffer
from ..machine.placement import parts, round_up
from .calls import Data, Variable
from .instructions import Store
from .program import Instruction, Line, Program

T = TypeVar("T")


class _Stored(NamedTuple):
    """Pages that are written once and read for every frame."""

    layer: str
    pages: Tensor
    is_table: bool
    traffic: int = 0  # bytes read per frame

    def l1_bytes(self, target: Target) -> int:
        page_bytes = (self.pages[0, 0, 0, 0] if self.is_table else self.pages[0]).nbytes
        return round_up(parts(self.pages.nbytes // page_bytes, target.cores) * page_bytes, 64)


def variable(buffer: Buffer) -> Variable:
    return Variable(f"t{buffer.serial}" if buffer.serial >= 0 else f"given{-buffer.serial}")


class Builder:
    def __init__(self, target: Target) -> None:
        self.target, self.program, self.layer = target, Program(), ""
        self._stored: dict[Variable, _Stored] = {}
        self._made: dict[Hashable, Any] = {}

    def emit(self, instruction: Instruction) -> None:
        self.program.frame.append(Line(self.layer, instruction))

    def last_launch(self) -> int:
        """Its place in the frame."""
        frame = self.program.frame
        return next(place for place in reversed(range(len(frame))) if frame[place].instruction.writes)

    def set_up(self, instruction: Instruction) -> None:
        """For an instruction that runs once, before the first frame."""
        self.program.setup.append(Line(self.layer, instruction))

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def array(self, kind: str, value: Tensor) -> Data:
        self.program.data[key := f"{kind}{len(self.program.data)}"] = value.detach().contiguous().numpy()
        return Data(key)

    def source(self, text: str) -> Data:
        def add() -> Data:
            self.program.data[key := f"kernel{len(self.program.data)}"] = text
            return Data(key)

        return self.once(text, add)

    def store(self, pages: Tensor, is_table: bool = False) -> Variable:
        """`pages` are [page, word], or for a table [page, core, mover, run, word]."""
        stored = Variable(f"{'table' if is_table else 'stream'}{len(self._stored)}")
        pages = pages.unflatten(1, (self.target.rows, self.target.columns)) if is_table else pages
        self._stored[stored] = _Stored(self.layer, pages, is_table)
        return stored

    def read(self, stored: Variable, readers: int = 1) -> Variable:
        """Counts the traffic of one use of something stored."""
        own = self._stored[stored]
        self._stored[stored] = own._replace(traffic=own.traffic + readers * own.pages.nbytes)
        return stored

    def finish(self, spare: int, dram_bytes: int) -> Program:
        """`spare` bytes of L1 hold tables and then weights, the most read first. `dram_bytes` is other traffic."""
        program, lines = self.program, []
        program.dram_bytes = dram_bytes
        for stored, own in sorted(
            self._stored.items(),
            key=lambda item: (not item[1].is_table, item[1].l1_bytes(self.target) / item[1].traffic),
        ):
            in_l1 = own.l1_bytes(self.target) <= spare
            spare -= in_l1 * own.l1_bytes(self.target)
            program.dram_bytes += 0 if in_l1 else own.traffic
            pages = self.array("pages", own.pages)
            lines.append(Line(own.layer, Store(tensor=stored, pages=pages, in_l1=in_l1, names_cores=own.is_table)))
        program.setup[:0] = lines
        return program

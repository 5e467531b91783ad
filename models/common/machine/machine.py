"""Follows a network through the device's memory, layer by layer: what lies where, what moves, and what it costs.

The search runs this on every candidate. Lowering runs it once more and writes down each instruction, so the program
is the one that was priced.
"""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ..graph.graph import Graph
from ..graph.ops import Constant, Conv, Input, Op
from ..hardware.targets import Target
from ..plans.formats import tensor_dtypes
from ..plans.rows import Row
from .cost import Cost, Priced, Work
from .jobs import Job
from .memory import Buffer, DoesNotFit, Memory
from .placement import DRAM, TILE, Placement, in_dram, narrow, round_up
from .windows import Slice

MachineT = TypeVar("MachineT", bound="Machine")

_WEIGHTS_SHARE = 0.27  # of L1


class Movers(NamedTuple):
    """The kernels that bring a tensor into the form in which a layer needs it."""

    copy: Callable[
        ["Machine", Buffer, Buffer, range], None
    ]  # from one placement to another; the range is DRAM's pixels
    convert: Callable[["Machine", Buffer, Buffer], None]  # to another layout or number format, on the same cores
    # For lowering: gives a program's launches the weights of later ones to bring.
    prefetch: Callable[[Sequence[Any], Callable[[Any, int], bool]], Sequence[Any]]


class Carrier(NamedTuple):
    """A launch whose movers have time to bring the next layer's weights."""

    in_l1: tuple[Buffer, ...]
    serial: int
    circular_buffers: int
    spare_clocks: float


class Machine(Memory):
    def __init__(self, graph: Graph, rows: Mapping[str, Row], target: Target, movers: Movers) -> None:
        super().__init__()
        self.graph, self.rows, self.target, self.movers = graph, rows, target, movers
        self.dtypes = tensor_dtypes(graph, rows)
        self._order = {op.name: place for place, op in enumerate(graph.ops)}
        self.given = {
            op.name: Buffer(op.name, op.shape.pixels, self._given_placement(op), 0, -1 - place)
            for place, op in enumerate(graph.ops)
            if isinstance(op, Input | Constant)
        }
        self.live: dict[str, Buffer] = {}
        self.cost = Cost()
        self.carrier: Carrier | None = None  # the last launch, if it is one
        self.repeats = 1  # how many times each launch counts
        # Of the last layer: its most L1, and the keys that its kernel settled once it saw how much was free.
        self.peak, self.settled = 0, dict[str, Any]()
        self.earlier_peak = 0  # of the layer before, with room for the weights that it brings for this one
        self.works: tuple[Work, ...] = ()  # that it launched
        # L1 that no layer needs holds weights, which then cost no DRAM traffic. A heavy network makes room.
        weights = sum(op.products for op in graph.layers if isinstance(op, Conv))
        share = int(target.l1_bytes * _WEIGHTS_SHARE)
        self.for_weights = share if weights > share * target.cores else 0

    def _given_placement(self, op: Op) -> Placement:
        windowed = all(
            isinstance(user, Conv) and not user.pointwise and user.inputs == (op.name,)
            for user in self.graph.users[op.name]
        )
        return in_dram(op.shape, narrow(op.shape.c) if windowed else round_up(op.shape.c, TILE), self.dtypes[op.name])

    def fork(self: MachineT) -> MachineT:
        other = copy.copy(self)
        other.live, other.in_l1 = dict(self.live), list(self.in_l1)
        return other

    def waiting(self, op: Op) -> list[str]:
        """The tensors in L1 that `op` does not use, the one that waits longest first."""
        names = [name for name, held in self.live.items() if held.placement.grid != DRAM and name not in op.inputs]
        return sorted(names, key=lambda name: -self._order[self.graph.users[name][-1].name])

    def run(self, job: Job, spill: int = 0, prefetch: bool = False) -> None:
        """With `prefetch`, the layer's weights may come while the layer before it runs."""
        op = job.op
        self.carrier = self.carrier if prefetch else None
        self.peak, self.earlier_peak, self.settled, self.works = 0, 0, {}, ()
        for name in self.waiting(op)[:spill] if spill else ():
            self.to_dram(name)
        result = job.run(self, job)
        self.on_result(op, result)
        for name in op.inputs:
            if name in self.live and self.graph.last_use(name, op):
                self.free(self.live.pop(name))
        self.live[op.name] = result
        if op.name in self.graph.outputs:
            self.to_dram(op.name)
            self.on_output(op, self.live[op.name] if self.graph.users[op.name] else self.live.pop(op.name))
        elif not self.graph.users[op.name]:
            self.free(self.live.pop(op.name))

    def launch(self, priced: Priced, circular_buffers: int, spare_clocks: float | None = None) -> None:
        """With `spare_clocks`, it can be a carrier."""
        needed = self.depth + circular_buffers
        if needed > self.target.l1_bytes:
            raise DoesNotFit(needed - self.target.l1_bytes, self.in_l1)
        self.peak = max(self.peak, needed)
        self.cost = self.cost.plus(priced.cost, self.repeats)
        self.works += priced.works * self.repeats
        self.carrier = None
        if spare_clocks is not None:
            self.carrier = Carrier(tuple(self.in_l1), self.serial, circular_buffers, spare_clocks)
        self.on_launch(circular_buffers)

    def allocate_early(self, tensor: str, placement: Placement) -> Buffer | None:
        """Room that exists from before the carrier's launch, if there was any then."""
        if not self.carrier or self.carrier.serial != self.serial:
            return None
        then = Memory()
        then.in_l1, then.serial = list(self.carrier.in_l1), self.serial
        buffer = then.reserve(tensor, placement.grid.down * placement.height, placement)
        if (needed := then.depth + self.carrier.circular_buffers) > self.target.l1_bytes - self.for_weights:
            return None
        self.earlier_peak, self.serial = needed, then.serial
        self.in_l1 = sorted([*self.in_l1, buffer], key=lambda held: held.depth)
        self.on_early_allocation(buffer)
        return buffer

    # What lowering overrides.

    def emit(self, write: Callable[[Any], Any]) -> None:
        """`write` takes a program's `Builder`, and gives the instruction for what has just been launched."""

    def each_slice(self, job: Job) -> Iterable[tuple[Slice, int]]:
        """Slices to run, with how often each counts. For pricing, the largest stands for all."""
        return [(max(job.slices, key=lambda part: len(part.reads)), len(job.slices))]

    def on_launch(self, circular_buffers: int) -> None: ...
    def on_early_allocation(self, buffer: Buffer) -> None: ...
    def on_result(self, op: Op, result: Buffer) -> None: ...
    def on_output(self, op: Op, result: Buffer) -> None: ...

    # Moving tensors.

    def resharded(self, buffer: Buffer, placement: Placement) -> Buffer:
        result = self.allocate(buffer.tensor, buffer.pixels, placement)
        self.movers.copy(self, buffer, result, range(buffer.pixels))
        self.free(buffer)
        return result

    def converted(self, buffer: Buffer, layout: str, dtype: str | None = None) -> Buffer:
        have = buffer.placement
        want = (have._replace(dtype=dtype) if dtype else have).as_layout(layout)
        if have == want:
            return buffer
        if not have.whole_tiles:
            whole = have._replace(height=round_up(have.height, TILE), width=round_up(have.width, TILE))
            return self.converted(self.resharded(buffer, whole), layout, dtype)
        if have.layout == "row_major" and layout == "tile" and have.dtype != want.dtype:
            return self.converted(self.converted(buffer, layout), layout, dtype)
        result = self.allocate(buffer.tensor, buffer.pixels, want)
        self.movers.convert(self, buffer, result)
        self.free(buffer)
        return result

    def _moved(self, buffer: Buffer, want: Placement, layout: str | None, dtype: str | None) -> Buffer:
        """Tiles move faster than rows, so untilizing comes last. Only rows fit a placement that is not whole tiles."""
        if not want.whole_tiles:
            buffer = self.converted(buffer, "row_major", dtype)
        if not buffer.placement.same_parts(want):
            buffer = self.resharded(buffer, want._replace(layout=buffer.placement.layout, dtype=buffer.placement.dtype))
        return self.converted(buffer, layout or buffer.placement.layout, dtype)

    def held(self, name: str) -> Buffer:
        return self.live.get(name) or self.given[name]

    def to_dram(self, name: str) -> None:
        if (buffer := self.held(name)).placement.grid != DRAM:
            buffer = self.converted(buffer, "row_major")
            self.live[name] = self.resharded(buffer, self.dram_placement(name, buffer.placement.dtype))

    def dram_placement(self, name: str, dtype: str) -> Placement:
        shape = self.graph[name].shape
        return in_dram(shape, round_up(shape.c, TILE) if self.graph.users[name] else narrow(shape.c), dtype)

    def fetch(self, name: str, pixels: range, want: Placement, layout: str | None, dtype: str | None = None) -> Buffer:
        """The tensor as an op needs it. One in L1 moves there for good; one in DRAM stays, and this is a copy."""
        buffer = self.held(name)
        if buffer.placement.grid != DRAM:
            self.live[name] = self._moved(buffer, want, layout, dtype)
            return self.live[name]
        loaded = self.allocate(name, len(pixels), want._replace(layout="row_major", dtype=buffer.placement.dtype))
        self.movers.copy(self, buffer, loaded, pixels)
        return self._moved(loaded, want, layout, dtype)

    def take(self, buffer: Buffer, op: Op) -> bool:
        """Whether `op` may destroy this input. If so it is no longer live."""
        if self.live.get(buffer.tensor) != buffer:
            return True
        return self.graph.last_use(buffer.tensor, op) and bool(self.live.pop(buffer.tensor))

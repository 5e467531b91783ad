"""The device's memory: where each tensor lies, and what it costs to move one."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, reduce
from typing import NamedTuple, TypeVar

from ..graph.graph import Graph
from ..graph.ops import Constant, Conv, Input, Map, Op
from ..plans.formats import tensor_dtypes
from ..plans.rows import Row
from ..targets import Target
from .cost import Cost, Work, cost
from .kernels import COPY_BUFFERS, copy_work, map_work
from .placement import DRAM, TILE, Placement, in_dram, narrow, round_up

MemoryT = TypeVar("MemoryT", bound="Memory")

_ALIGNMENT = 64


class Buffer(NamedTuple):
    tensor: str
    pixels: int
    placement: Placement
    depth: int  # in L1, of its first byte below the top
    serial: int


class DoesNotFit(Exception):
    def __init__(self, excess: int, live: Iterable[Buffer]) -> None:
        self.excess, self.live = excess, tuple(live)


class Priced(NamedTuple):
    works: tuple[Work, ...] = ()
    cost: Cost = Cost()


def priced_works(target: Target, *works: Work) -> Priced:
    return Priced(works, reduce(Cost.plus, (cost(work, target) for work in works)))


@lru_cache(1 << 15)
def _copy_cost(op: Op | None, sources: tuple[Placement, ...], result: Placement, pixels: int, target: Target) -> Priced:
    return priced_works(target, copy_work(op, sources, result, pixels))


@lru_cache(1 << 15)
def _map_cost(op: Map | None, approximate: bool, source: Placement, result: Placement, target: Target) -> Priced:
    return priced_works(target, map_work(op, approximate, source, result))


class Memory:
    def __init__(self, graph: Graph, rows: Mapping[str, Row], target: Target) -> None:
        self.graph, self.rows, self.target = graph, rows, target
        self.dtypes = tensor_dtypes(graph, rows)
        self._order = {op.name: place for place, op in enumerate(graph.ops)}
        self.given = {
            op.name: Buffer(op.name, op.shape.pixels, self._given_placement(op), 0, -1 - place)
            for place, op in enumerate(graph.ops)
            if isinstance(op, Input | Constant)
        }
        self.live: dict[str, Buffer] = {}
        self.in_l1: list[Buffer] = []  # from the top down
        self.serial = 0
        self.cost = Cost()
        self.peak = 0
        self._repeats = 1

    def _given_placement(self, op: Op) -> Placement:
        windowed = all(
            isinstance(user, Conv) and not user.pointwise and user.inputs == (op.name,)
            for user in self.graph.users[op.name]
        )
        return in_dram(op.shape, narrow(op.shape.c) if windowed else round_up(op.shape.c, TILE), self.dtypes[op.name])

    def fork(self: MemoryT) -> MemoryT:
        other = copy.copy(self)
        other.live, other.in_l1 = dict(self.live), list(self.in_l1)
        return other

    def waiting(self, op: Op) -> list[str]:
        """The tensors in L1 that `op` does not use, the one that waits longest first."""
        names = [name for name, held in self.live.items() if held.placement.grid != DRAM and name not in op.inputs]
        return sorted(names, key=lambda name: -self._order[self.graph.users[name][-1].name])

    # What lowering overrides.

    def on_launch(self, works: Sequence[Work]) -> None: ...
    def on_allocate(self, buffer: Buffer) -> None: ...
    def on_free(self, buffer: Buffer) -> None: ...
    def on_copy(self, op: Op | None, sources: Sequence[Buffer], result: Buffer, pixels: range) -> None: ...
    def on_map(self, op: Map | None, sources: Sequence[Buffer], result: Buffer) -> None: ...

    # Memory. ttnn's allocator takes the highest gap that fits, at the same address on every core.

    @property
    def depth(self) -> int:
        """Circular buffers get only what lies below the deepest tensor, whatever gaps there are above it."""
        return self.in_l1[-1].depth if self.in_l1 else 0

    def _reserve(self, tensor: str, pixels: int, placement: Placement) -> Buffer:
        self.serial += 1
        if placement.grid == DRAM:
            return Buffer(tensor, pixels, placement, 0, self.serial)
        size, top, place = round_up(placement.bytes, _ALIGNMENT), 0, 0
        for held in self.in_l1:
            if held.depth - held.placement.bytes - top >= size:
                break
            top, place = held.depth, place + 1
        buffer = Buffer(tensor, pixels, placement, top + size, self.serial)
        self.in_l1.insert(place, buffer)
        return buffer

    def _allocate(self, tensor: str, pixels: int, placement: Placement) -> Buffer:
        buffer = self._reserve(tensor, pixels, placement)
        self.on_allocate(buffer)
        return buffer

    def _release(self, buffer: Buffer) -> None:
        if buffer.placement.grid != DRAM:
            self.in_l1.remove(buffer)

    def _free(self, buffer: Buffer) -> None:
        self._release(buffer)
        self.on_free(buffer)

    def _renamed(self, buffer: Buffer, tensor: str, pixels: int, placement: Placement) -> Buffer:
        renamed = Buffer(tensor, pixels, placement, buffer.depth, buffer.serial)
        self.in_l1[self.in_l1.index(buffer)] = renamed
        return renamed

    def _launch(self, priced: Priced, circular_buffers: int) -> None:
        needed = self.depth + circular_buffers
        if needed > self.target.l1_bytes:
            raise DoesNotFit(needed - self.target.l1_bytes, self.in_l1)
        self.peak = max(self.peak, needed)
        self.cost = self.cost.plus(priced.cost, self._repeats)
        self.on_launch(priced.works * self._repeats)

    # Moving tensors.

    def _copy(self, op: Op | None, sources: Sequence[Buffer], result: Buffer, pixels: range) -> Buffer:
        placements = tuple(source.placement for source in sources)
        self._launch(_copy_cost(op, placements, result.placement, len(pixels), self.target), COPY_BUFFERS)
        self.on_copy(op, sources, result, pixels)
        return result

    def _map(self, op: Map | None, sources: Sequence[Buffer], result: Buffer) -> Buffer:
        approximate = bool(op and self.rows[op.name].approximate)
        self._launch(_map_cost(op, approximate, sources[0].placement, result.placement, self.target), 0)
        self.on_map(op, sources, result)
        return result

    def _resharded(self, buffer: Buffer, placement: Placement) -> Buffer:
        result = self._allocate(buffer.tensor, buffer.pixels, placement)
        self._copy(None, [buffer], result, range(buffer.pixels))
        self._free(buffer)
        return result

    def _converted(self, buffer: Buffer, layout: str, dtype: str | None = None) -> Buffer:
        have = buffer.placement
        want = (have._replace(dtype=dtype) if dtype else have).as_layout(layout)
        if have == want:
            return buffer
        if not have.whole_tiles:
            whole = have._replace(height=round_up(have.height, TILE), width=round_up(have.width, TILE))
            return self._converted(self._resharded(buffer, whole), layout, dtype)
        if have.layout == "row_major" and layout == "tile" and have.dtype != want.dtype:
            return self._converted(self._converted(buffer, layout), layout, dtype)
        result = self._map(None, [buffer], self._allocate(buffer.tensor, buffer.pixels, want))
        self._free(buffer)
        return result

    def _moved(self, buffer: Buffer, want: Placement, layout: str | None, dtype: str | None) -> Buffer:
        """Tiles move faster than rows, so untilizing comes last. Only rows fit a placement that is not whole tiles."""
        if not want.whole_tiles:
            buffer = self._converted(buffer, "row_major", dtype)
        if not buffer.placement.same_parts(want):
            buffer = self._resharded(
                buffer, want._replace(layout=buffer.placement.layout, dtype=buffer.placement.dtype)
            )
        return self._converted(buffer, layout or buffer.placement.layout, dtype)

    def _held(self, name: str) -> Buffer:
        return self.live.get(name) or self.given[name]

    def _to_dram(self, name: str) -> None:
        if (buffer := self._held(name)).placement.grid != DRAM:
            buffer = self._converted(buffer, "row_major")
            self.live[name] = self._resharded(buffer, self._dram_placement(name, buffer.placement.dtype))

    def _dram_placement(self, name: str, dtype: str) -> Placement:
        shape = self.graph[name].shape
        return in_dram(shape, round_up(shape.c, TILE) if self.graph.users[name] else narrow(shape.c), dtype)

    def _fetch(self, name: str, pixels: range, want: Placement, layout: str | None, dtype: str | None = None) -> Buffer:
        """The tensor as an op needs it. One in L1 moves there for good; one in DRAM stays, and this is a copy."""
        buffer = self._held(name)
        if buffer.placement.grid != DRAM:
            self.live[name] = self._moved(buffer, want, layout, dtype)
            return self.live[name]
        loaded = want._replace(layout="row_major", dtype=buffer.placement.dtype)
        buffer = self._copy(None, [buffer], self._allocate(name, len(pixels), loaded), pixels)
        return self._moved(buffer, want, layout, dtype)

    def _take(self, buffer: Buffer, op: Op) -> bool:
        """Whether `op` may destroy this input. If so it is no longer live."""
        if self.live.get(buffer.tensor) != buffer:
            return True
        return self.graph.last_use(buffer.tensor, op) and bool(self.live.pop(buffer.tensor))

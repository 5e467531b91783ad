"""Follows a network through the device's memory, layer by layer: what lies where, what moves, and what it costs.

The search runs this on every candidate. Lowering runs it once more and writes down each action as ttnn calls, so the
program is the one that was priced.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, reduce
from typing import NamedTuple

from ..graph.graph import Graph
from ..graph.ops import Concat, Constant, Conv, Input, Map, Op, Select, Shape
from ..lowering.elementwise import function
from ..plans.formats import tensor_dtypes
from ..plans.rows import Row
from ..targets import Target
from .calls import WindowCall
from .cost import Cost, Work, cost
from .direct import DirectCall, bandings
from .jobs import Job
from .kernels import COPY_BUFFERS, channel_unit, copy_work, map_work
from .placement import DRAM, TILE, Grid, Placement, busy_counts, in_dram, narrow, parts, round_up, sharded
from .windows import Slice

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


class _Priced(NamedTuple):
    works: tuple[Work, ...] = ()
    cost: Cost = Cost()


def _priced(target: Target, *works: Work) -> _Priced:
    return _Priced(works, reduce(Cost.plus, (cost(work, target) for work in works)))


@lru_cache(1 << 15)
def _window_cost(call: WindowCall, target: Target) -> _Priced:
    return _priced(target, call.work, *([] if call.is_matmul else [call.halo_work]))


@lru_cache(1 << 15)
def _adapted(call: WindowCall, source: Placement) -> WindowCall:
    return replace(call, source=source)


@lru_cache(1 << 15)
def _copy_cost(op: Op | None, sources: tuple[Placement, ...], result: Placement, pixels: int, target: Target) -> _Priced:
    return _priced(target, copy_work(op, sources, result, pixels))


@lru_cache(1 << 15)
def _map_cost(op: Map | None, approximate: bool, source: Placement, result: Placement, target: Target) -> _Priced:
    return _priced(target, map_work(op, approximate, source, result))


class Machine:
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
        windowed = all(isinstance(user, Conv) and not user.pointwise and user.inputs == (op.name,) for user in self.graph.users[op.name])
        return in_dram(op.shape, narrow(op.shape.c) if windowed else round_up(op.shape.c, TILE), self.dtypes[op.name])

    def fork(self) -> "Machine":
        other = copy.copy(self)
        other.live, other.in_l1 = dict(self.live), list(self.in_l1)
        return other

    def waiting(self, op: Op) -> list[str]:
        """The tensors in L1 that `op` does not use, the one that waits longest first."""
        names = [name for name, held in self.live.items() if held.placement.grid != DRAM and name not in op.inputs]
        return sorted(names, key=lambda name: -self._order[self.graph.users[name][-1].name])

    def run(self, job: Job, spill: int = 0) -> None:
        op = job.op
        self.peak = 0
        for name in self.waiting(op)[:spill] if spill else ():
            self._to_dram(name)
        if isinstance(op, Conv) and self.rows[op.name].kernel == "direct":
            result = self._run_direct(job, op)
        else:
            result = self._run_sliced(job) if job.keys["slices"] else self._run_in_l1(job)
        self.on_result(op, result)
        for name in op.inputs:
            if name in self.live and self.graph.last_use(name, op):
                self._free(self.live.pop(name))
        self.live[op.name] = result
        if op.name in self.graph.outputs:
            self._to_dram(op.name)
            self.on_output(op, self.live[op.name] if self.graph.users[op.name] else self.live.pop(op.name))
        elif not self.graph.users[op.name]:
            self._free(self.live.pop(op.name))

    # What lowering overrides.

    def each_slice(self, job: Job) -> Iterable[tuple[Slice, int]]:
        """Slices to run, with how often each counts. For pricing, the largest stands for all."""
        return [(max(job.slices, key=lambda part: len(part.reads)), len(job.slices))]

    def on_launch(self, works: Sequence[Work]) -> None: ...
    def on_allocate(self, buffer: Buffer) -> None: ...
    def on_free(self, buffer: Buffer) -> None: ...
    def on_copy(self, op: Op | None, sources: Sequence[Buffer], result: Buffer, pixels: range) -> None: ...
    def on_map(self, op: Map | None, sources: Sequence[Buffer], result: Buffer) -> None: ...
    def on_window(self, job: Job, call: WindowCall, source: Buffer, result: Buffer, consume: bool) -> None: ...
    def on_direct(self, op: Conv, conv: DirectCall, inputs: Sequence[Buffer], result: Buffer) -> None: ...
    def on_view(self, source: Buffer, result: Buffer) -> None: ...
    def on_result(self, op: Op, result: Buffer) -> None: ...
    def on_output(self, op: Op, result: Buffer) -> None: ...

    # Memory. ttnn's allocator takes the highest gap that fits, at the same address on every core.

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

    def _launch(self, priced: _Priced, circular_buffers: int) -> None:
        needed = (self.in_l1[-1].depth if self.in_l1 else 0) + circular_buffers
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

    # Running layers.

    def _run_in_l1(self, job: Job) -> Buffer:
        return self._converted(self._compute(job, job.slices[0]), job.keys["layout"])

    def _run_sliced(self, job: Job) -> Buffer:
        op = job.op
        for name in op.inputs:
            self._to_dram(name)
        result = self._allocate(op.name, op.shape.pixels, self._dram_placement(op.name, self.dtypes[op.name]))
        for part, self._repeats in self.each_slice(job):
            computed = self._converted(self._compute(job, part), "row_major", self.dtypes[op.name])
            self._copy(None, [computed], result, part.writes)
            self._free(computed)
        self._repeats = 1
        return result

    def _as_rows(self, name: str, to_dram: bool) -> Buffer:
        """The tensor as the direct conv reads it, wherever it lies."""
        if (buffer := self._held(name)).placement.grid == DRAM and buffer.placement.dtype == "float32":
            shape = self.graph[name].shape
            grid = Grid("height", busy_counts(parts(shape.pixels, TILE), self.target.cores)[0], 1)
            return self._fetch(name, range(shape.pixels), sharded(grid, shape.pixels, shape.c), "row_major", "bfloat16")
        if buffer.placement.grid != DRAM:
            self.live[name] = self._converted(buffer, "row_major", "bfloat16")
        if to_dram:
            self._to_dram(name)
        return self._held(name)

    def _run_direct(self, job: Job, op: Conv) -> Buffer:
        row, pixels, to_dram = self.rows[op.name], op.shape.pixels, bool(job.keys["slices"])
        assert row.weights_dtype and row.fidelity and job.slices[0].geometry
        held = {name: self._as_rows(name, to_dram) for name in dict.fromkeys(op.inputs)}
        shares = sharded(job.grid, pixels, op.shape.c, "row_major")._replace(height=parts(pixels, job.grid.down))
        result = self._allocate(op.name, pixels, self._dram_placement(op.name, "bfloat16") if to_dram else shares)
        whole = DirectCall(
            geometry=job.slices[0].geometry,
            sources=tuple(held[name].placement for name in op.sources),
            residual=held[op.inputs[-1]].placement if op.sources != op.inputs else None,
            result=shares,
            to_dram=to_dram,
            band=shares.height,
            bias=op.bias is not None,
            weights_dtype=row.weights_dtype,
            fidelity=row.fidelity,
            instructions=sum(function(step, bool(row.approximate)).instructions for step in op.activation),
        )
        options = bandings(whole, self.target)
        room = self.target.l1_bytes - (self.in_l1[-1].depth if self.in_l1 else 0)
        fitting = (option for option in options if option[1] <= room)
        conv, buffers, price = next(fitting, None) or min(options, key=lambda option: option[1])
        self._launch(_Priced((conv.work,), price), buffers)
        self.on_direct(op, conv, [held[name] for name in op.inputs], result)
        for name, buffer in held.items():
            if buffer != self._held(name):
                self._free(buffer)
        return result

    def _compute(self, job: Job, part: Slice) -> Buffer:
        if job.calls:
            return self._window(job, part)
        return self._elementwise(job, job.op, part) if isinstance(job.op, Map) else self._move(job, part)

    def _window(self, job: Job, part: Slice) -> Buffer:
        op, call = job.op, job.calls[part.geometry]
        want, have = call.source, self._held(op.inputs[0]).placement
        # The halo takes any split of the pixels over the right cores, in either layout.
        if not call.is_matmul and (have.grid, have.width) == (want.grid, want.width) and have.height % TILE == 0:
            want = want._replace(height=have.height)
        layout = "tile" if want.layout == "tile" else None
        source = self._fetch(op.inputs[0], part.reads, want, layout, "bfloat16" if have.dtype == "float32" else None)
        call, consume = _adapted(call, source.placement), self._take(source, op)
        if call.is_matmul:
            scratch = source if consume else None
        else:
            scratch = self._reserve(f"{op.name} (halo)", 0, call.halo)
            self._launch(_Priced(), call.halo_buffers)
            if consume:
                self._release(source)
        result = self._reserve(op.name, call.geometry.pixels_out, call.result)
        self._launch(_window_cost(call, self.target), call.buffers)
        self.on_window(job, call, source, result, consume)
        if scratch:
            self._release(scratch)
        if job.fold == 1:
            return result
        rows = self._converted(result, "row_major")
        unfolded = rows.placement._replace(
            height=rows.placement.height * job.fold, width=rows.placement.width // job.fold
        )
        result = self._renamed(rows, op.name, len(part.writes), unfolded)
        self.on_view(rows, result)
        return result

    def _elementwise(self, job: Job, op: Map, part: Slice) -> Buffer:
        held = [self._held(name).placement for name in op.inputs]
        even = sharded(job.grid, len(part.writes), op.shape.c)
        want = next((have for have in held if have.grid == job.grid and have.whole_tiles), even)
        # The kernel can untilize as it goes, but not tilize.
        tiled = job.dtype == "bfloat8_b" or any(have.layout == "tile" for have in held)
        layout = "tile" if tiled else "row_major"
        fetched = {name: self._fetch(name, part.reads, want, layout) for name in dict.fromkeys(op.inputs)}
        spent = [buffer for buffer in fetched.values() if self._take(buffer, op)]
        placement = want._replace(dtype=job.dtype).as_layout(job.keys["layout"] if tiled else layout)
        sources = [fetched[name] for name in op.inputs]
        if reused := next((buffer for buffer in spent if buffer.placement == placement), None):
            spent.remove(reused)
            result = self._renamed(reused, op.name, reused.pixels, placement)
        else:
            result = self._allocate(op.name, len(part.writes), placement)
        self._map(op, sources, result)
        for buffer in spent:
            self._free(buffer)
        return result

    def _move(self, job: Job, part: Slice) -> Buffer:
        op = job.op
        held = [self._held(name).placement for name in op.inputs]
        in_tiles = job.keys["layout"] == "tile" and _moves_whole_tiles(
            op, [self.graph[name].shape for name in op.inputs]
        )
        if in_tiles and all(have.layout == "tile" and have.dtype == held[0].dtype for have in held):
            layout, dtype = "tile", held[0].dtype
        else:
            layout, dtype = "row_major", self.dtypes[op.name]
        for name in op.inputs:
            if self._held(name).placement.grid != DRAM:
                self.live[name] = self._converted(self.live[name], layout, dtype)
        sources = [self._held(name) for name in op.inputs]
        placement = sharded(job.grid, len(part.writes), op.shape.c, layout, dtype)
        result = self._copy(op, sources, self._allocate(op.name, len(part.writes), placement), part.writes)
        for buffer in dict.fromkeys(sources):
            if buffer.placement.grid != DRAM and self._take(buffer, op):
                self._free(buffer)
        return result


def _moves_whole_tiles(op: Op, sources: Sequence[Shape]) -> bool:
    return isinstance(op, Concat | Select) and channel_unit(op, sources) == TILE

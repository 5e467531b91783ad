"""Follows a network through the device's memory, layer by layer: what lies where, what moves, and what it costs.

The search runs this on every candidate. Lowering runs it once more and writes down each action as ttnn calls, so the
program is the one that was priced.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache

from ..graph.graph import Graph
from ..graph.ops import Concat, Conv, Map, Op, Select, Shape
from ..lowering.elementwise import function
from ..plans.rows import Row
from ..targets import Target
from .calls import WindowCall
from .direct import DirectCall, banded
from .jobs import Job
from .kernels import channel_unit
from .memory import Buffer, DoesNotFit, Memory, Priced, priced_works
from .placement import DRAM, TILE, Grid, Placement, busy_counts, parts, sharded
from .windows import Slice

_WEIGHTS_SHARE = 0.27  # of L1
_PREFETCH_SHARE = 0.08


@lru_cache(1 << 15)
def _window_cost(call: WindowCall, target: Target) -> Priced:
    return priced_works(target, call.work, *([] if call.is_matmul else [call.halo_work]))


@lru_cache(1 << 15)
def _adapted(call: WindowCall, source: Placement) -> WindowCall:
    return replace(call, source=source)


class Machine(Memory):
    def __init__(self, graph: Graph, rows: Mapping[str, Row], target: Target) -> None:
        super().__init__(graph, rows, target)
        # L1 that no layer needs holds weights, which then cost no DRAM traffic. A heavy network makes room.
        weights = sum(op.weight.numel() * op.groups for op in graph.layers if isinstance(op, Conv))
        share = int(target.l1_bytes * _WEIGHTS_SHARE)
        self._for_weights = share if weights > share * target.cores else 0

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

    def on_window(self, job: Job, call: WindowCall, source: Buffer, result: Buffer, consume: bool) -> None: ...
    def on_direct(self, op: Conv, conv: DirectCall, inputs: Sequence[Buffer], result: Buffer) -> None: ...
    def on_view(self, source: Buffer, result: Buffer) -> None: ...
    def on_result(self, op: Op, result: Buffer) -> None: ...
    def on_output(self, op: Op, result: Buffer) -> None: ...

    # Running layers.

    def _run_in_l1(self, job: Job) -> Buffer:
        return self._converted(self._compute(job, job.slices[0]), job.keys["layout"])

    def _run_sliced(self, job: Job) -> Buffer:
        op = job.op
        for name in op.inputs:
            self._to_dram(name)
        result = self._allocate(op.name, op.shape.pixels, self._dram_placement(op.name, self.dtypes[op.name]))
        for part, repeats in self.each_slice(job):
            self._repeats = repeats
            computed = self._converted(self._compute(job, part), "row_major", self.dtypes[op.name])
            self._copy(None, [computed], result, part.writes)
            self._free(computed)
        self._repeats = 1
        return result

    def _as_rows(self, name: str, op: Conv, to_dram: bool) -> Buffer:
        """The tensor as the direct conv reads it, wherever it lies."""
        buffer, shape = self._held(name), self.graph[name].shape
        if buffer.placement.grid == DRAM:
            grid = Grid("height", busy_counts(parts(shape.pixels, TILE), self.target.cores)[0], 1)
            in_l1 = sharded(grid, shape.pixels, shape.c, "row_major")._replace(width=buffer.placement.width)
            # Bands overlap, so a small tensor comes out of DRAM once, before they read it.
            overlaps = op.kernel[0] > op.stride[0] and not to_dram
            if buffer.placement.dtype == "float32" or (
                overlaps and in_l1.bytes <= self.target.l1_bytes * _PREFETCH_SHARE
            ):
                return self._fetch(name, range(shape.pixels), in_l1, "row_major", "bfloat16")
        if buffer.placement.grid != DRAM:
            self.live[name] = self._converted(buffer, "row_major", "bfloat16")
        if to_dram:
            self._to_dram(name)
        return self._held(name)

    def _run_direct(self, job: Job, op: Conv) -> Buffer:
        row, pixels, to_dram = self.rows[op.name], op.shape.pixels, bool(job.keys["slices"])
        assert row.weights_dtype and row.fidelity and job.slices[0].geometry
        held = {name: self._as_rows(name, op, to_dram) for name in dict.fromkeys(op.inputs)}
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
        room = self.target.l1_bytes - self.depth
        conv, buffers, price = banded(whole, self.target, room, room - self._for_weights)
        self._launch(Priced((conv.work,), price), buffers)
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
            if call.overflow:
                raise DoesNotFit(call.overflow, self.in_l1)
            scratch = self._reserve(f"{op.name} (halo)", 0, call.halo)
            self._launch(Priced(), call.halo_buffers)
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

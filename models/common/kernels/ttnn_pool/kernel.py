"""How ttnn's pools run a max or average pool."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from ...arithmetic.numbers import packed
from ...graph.graph import Evaluate
from ...graph.ops import AvgPool, MaxPool
from ...hardware.limits import pool_block_tiles
from ...machine.jobs import Job, Options
from ...machine.machine import Machine
from ...machine.placement import TILE, Grid, parts, round_up, sharded
from ...machine.windows import Geometry, window_slices
from ...plans.rows import Row
from ...program.builder import Builder
from ..halo.kernel import WindowKernel, halo_input
from ..sliced import layouts_for
from .call import PoolCall
from .instruction import RunPool, averaging_gain


def _call(options: Options, geometry: Geometry, grid: Grid, layout: str) -> PoolCall:
    averages = isinstance(options.op, AvgPool)
    if averages and geometry.kernel == geometry.size and not any(geometry.padding):
        # ttnn would run this as a reduction, into its own placement. Padding that no window reaches stops that.
        padding = (0, int(geometry.kernel[0] > 1), 0, int(geometry.kernel[1] > 1))
        geometry = geometry._replace(stride=geometry.kernel, padding=padding)
    result = sharded(grid, geometry.pixels_out, options.op.shape.c, layout, options.dtype)
    if layout == "row_major":
        result = result._replace(height=parts(geometry.pixels_out, grid.down))
    # A short last block of channels would be written past the end, so each core gets whole blocks.
    block = TILE * pool_block_tiles(averages, math.prod(geometry.kernel))
    width = result.width if result.width <= block else round_up(result.width, block)
    source = halo_input(grid, geometry, options.source)
    return PoolCall(geometry, source._replace(width=width), result._replace(width=width))


class TtnnPoolKernel(WindowKernel):
    name = "ttnn pool"
    ops = (MaxPool, AvgPool)
    family = "ttnn"

    def keys(self, op: MaxPool | AvgPool) -> set[str]:
        return super().keys(op) | {"dtype"} | ({"kernel"} if isinstance(op, MaxPool) else set())

    def pixels_together(self, layout: str) -> int:
        return 1 if layout == "row_major" else TILE

    def jobs(self, options: Options, slices: int) -> Iterator[Job]:
        op = options.op
        assert isinstance(op, MaxPool | AvgPool)
        own = window_slices(op, options.source, slices)
        geometries = {part.geometry for part in own if part.geometry}
        for grid, keys in self.placings(options, len(own[0].writes), slices, layouts_for(options.dtype)):
            calls = {geometry: _call(options, geometry, grid, keys["layout"]) for geometry in geometries}
            yield Job(op, keys, grid, own, self.run, calls)

    def instruction(self, builder: Builder, machine: Machine, job: Job, **fields: Any) -> RunPool:
        return RunPool(**fields, averages=isinstance(job.op, AvgPool), fidelity=machine.target.best_fidelity("fp32"))

    def emulated(self, op: MaxPool | AvgPool, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
        dtype = row.dtype or dtypes[op.name]
        if isinstance(op, AvgPool):
            gain = averaging_gain(op.kernel)
            return lambda x: packed(op.run(x) * gain, dtype)
        return op.run if dtype == dtypes[op.inputs[0]] == "bfloat16" else lambda x: packed(op.run(x), dtype)

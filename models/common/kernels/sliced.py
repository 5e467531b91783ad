"""Kernels that work on tensors in L1, split in whole tiles. What does not fit runs in slices, from DRAM to DRAM."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ..hardware.targets import Target
from ..machine.jobs import Job, Options, grids
from ..machine.machine import Machine
from ..machine.memory import Buffer
from ..machine.placement import TILE, Grid, busy_counts, parts
from ..machine.windows import Slice, flat_slices
from .kernel import Kernel

SHARDS = ("height", "block", "width")


def most_across(shard: str, target: Target) -> int:
    """The most cores that can share the channels."""
    return {"height": 1, "block": target.columns, "width": target.cores}[shard]


def layouts_for(dtype: str) -> tuple[str, ...]:
    """Block formats exist only as tiles. Untilizing float32 in a later kernel would cut it short."""
    return {"bfloat8_b": ("tile",), "float32": ("row_major",)}.get(dtype, ("tile", "row_major"))


def _promising(valid: list[Grid], units: int, columns: int) -> list[Grid]:
    """Slightly fewer cores can be faster, where each one's share then divides into better blocks."""
    shares = {grid: parts(units, grid.down) * parts(columns, grid.across) for grid in valid}
    least = min(shares.values(), default=0)
    best = sorted(valid, key=lambda grid: (shares[grid], grid.cores))
    return [grid for rank, grid in enumerate(best[:4]) if shares[grid] <= least * (2 if rank < 2 else 1.35)]


class SlicedKernel(Kernel):
    @abstractmethod
    def compute(self, machine: Machine, job: Job, part: Slice) -> Buffer:
        """One slice of the result, in L1."""

    def across(self, options: Options, shard: str) -> list[int]:
        """The numbers of cores that can share the result's channels."""
        return busy_counts(parts(options.op.shape.c, TILE), most_across(shard, options.target))

    def pixels_together(self, layout: str) -> int:
        """How many pixels of the result must lie on one core."""
        return TILE

    def placings(
        self, options: Options, pixels: int, slices: int, layouts: Sequence[str], shards: Sequence[str] = SHARDS
    ) -> Iterator[tuple[Grid, dict[str, Any]]]:
        """The grids to try for a result of `pixels`, each with its keys."""
        target, columns = options.target, parts(options.op.shape.c, TILE)
        for layout in options.choose("layout", layouts):
            units, by_shard = parts(pixels, self.pixels_together(layout)), {}
            for shard in shards:
                across = self.across(options, shard)
                if valid := grids(shard, units, across, target):
                    # A share of whole tiles suits the next kernel, even where this one can do without.
                    in_tiles = grids(shard, parts(pixels, TILE), across, target)[:1] if units == pixels else []
                    by_shard[shard] = valid, _promising(valid, units, columns) + in_tiles
            for grid in options.choose_grids(by_shard):
                yield grid, {"shard": grid.shard, "grid": grid.label, "layout": layout, "slices": slices}

    def jobs(self, options: Options, slices: int) -> Iterable[Job]:
        own = flat_slices(options.op.shape.pixels, slices)
        for grid, keys in self.placings(options, len(own[0].writes), slices, layouts_for(options.dtype)):
            yield Job(options.op, keys, grid, own, self.run)

    def run(self, machine: Machine, job: Job) -> Buffer:
        if not job.keys["slices"]:
            return machine.converted(self.compute(machine, job, job.slices[0]), job.keys["layout"])
        op, dtype = job.op, machine.dtypes[job.op.name]
        for name in op.inputs:
            machine.to_dram(name)
        result = machine.allocate(op.name, op.shape.pixels, machine.dram_placement(op.name, dtype))
        for part, repeats in machine.each_slice(job):
            machine.repeats = repeats
            computed = machine.converted(self.compute(machine, job, part), "row_major", dtype)
            machine.movers.copy(machine, computed, result, part.writes)
            machine.free(computed)
        machine.repeats = 1
        return result

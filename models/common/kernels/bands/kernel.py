"""What the kernels that work in bands have in common towards the planner."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar

from ...graph.ops import Shape
from ...hardware.targets import Target
from ...machine.jobs import Job, Options
from ...machine.machine import Machine
from ...machine.memory import Buffer
from ...machine.placement import DRAM, TILE, Grid, Placement, busy_counts, parts, round_up, sharded
from ...plans.rows import Row
from ..kernel import Kernel
from .choosing import band_grids, share_of

_PREFETCH_SHARE = 0.04  # of L1


class BandKernel(Kernel):
    family = "direct"
    stand_in = "ttnn"
    sizes_its_blocks = True
    has_weights: ClassVar[bool] = False

    # What it allows of the keys that it cannot take in full.
    allowed: ClassVar[dict[str, tuple[object, ...]]] = {
        "dtype": ("bfloat16",),
        "layout": ("row_major",),
        "slices": (0, 1),
    }

    def runs_on(self, target: Target) -> bool:
        return target.arch == "wormhole_b0"

    def refusal(self, op: Any, row: Row, target: Target) -> str | None:
        refused = (f"with {key} = {x}" for key, x in row.given().items() if x not in self.allowed.get(key, (x,)))
        return next(refused, None)

    def computed(self, op: Any) -> Shape:
        """The pixels that its windows make, and the channels that cores can share."""
        return op.shape

    def jobs(self, options: Options, slices: int) -> Iterator[Job]:
        shape = self.computed(options.op)
        for grid in options.choose_grids(band_grids(shape, options.target, self.has_weights)):
            if options.allows("act_block_h", round_up(share_of(shape, grid.down), TILE)):
                yield Job(options.op, {"shard": grid.scheme, "grid": grid.label, "slices": slices}, grid, (), self.run)

    @abstractmethod
    def launch(self, machine: Machine, job: Job, inputs: list[Buffer], shards: Placement | None) -> Buffer:
        """Allocate the result, in L1 as `shards` or else in DRAM, and compute it."""

    def run(self, machine: Machine, job: Job) -> Buffer:
        op, computed = job.op, self.computed(job.op)
        held = {name: self._as_rows(machine, job, name) for name in dict.fromkeys(op.inputs)}
        grid, target = job.grid, machine.target
        if grid.shard == "stacked":
            grid = Grid("block", busy_counts(computed.pixels, target.rows)[0], target.columns)
        height = share_of(computed, grid.down) * op.shape.pixels // computed.pixels
        shards = sharded(grid, op.shape.pixels, op.shape.c, "row_major", machine.dtypes[op.name])
        shards = shards._replace(height=height)
        # What only the host reads goes straight to DRAM, while later bands are computed.
        to_dram = job.keys["slices"] or (op.name in machine.graph.outputs and not machine.graph.users[op.name])
        result = self.launch(machine, job, [held[name] for name in op.inputs], None if to_dram else shards)
        for name, buffer in held.items():
            if buffer != machine.held(name):
                machine.free(buffer)
        return result

    def _as_rows(self, machine: Machine, job: Job, name: str) -> Buffer:
        """The tensor as the kernel reads it, wherever it lies."""
        buffer, shape, target = machine.held(name), machine.graph[name].shape, machine.target
        if buffer.placement.grid == DRAM:
            grid = Grid("height", busy_counts(parts(shape.pixels, TILE), target.cores)[0], 1)
            in_l1 = sharded(grid, shape.pixels, shape.c, "row_major")._replace(width=buffer.placement.width)
            # Cores read the same pixels, so a small tensor comes out of DRAM once, before they do.
            is_small = in_l1.bytes <= target.l1_bytes * _PREFETCH_SHARE and not job.keys["slices"]
            if buffer.placement.dtype == "float32" or (is_small and job.grid.across > 1):
                return machine.fetch(name, range(shape.pixels), in_l1, "row_major", "bfloat16")
        else:
            machine.live[name] = machine.converted(buffer, "row_major", "bfloat16")
        if job.keys["slices"]:
            machine.to_dram(name)
        return machine.held(name)

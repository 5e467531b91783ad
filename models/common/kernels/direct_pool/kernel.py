"""How the direct pool runs a max pool."""

from collections.abc import Mapping

from ...graph.graph import Evaluate
from ...graph.ops import MaxPool
from ...hardware.limits import UNPACKER_FIELD
from ...hardware.targets import Target
from ...machine.jobs import Job
from ...machine.machine import Machine
from ...machine.memory import Buffer
from ...machine.placement import TILE, Placement, parts, round_up
from ...machine.windows import geometry_of
from ...plans.rows import Row
from ...program.builder import Builder, variable
from ..bands.choosing import best_banding, share_of
from ..bands.frame import Bands, frame_of
from ..bands.instruction import buffer_formats
from ..bands.kernel import BandKernel
from ..sources import data_kernel
from . import selftest
from .call import PoolCall
from .instruction import RunDirectPool, compute_kernel

# A block has 32 positions, and gathers all their windows even if it needs only one, as a global pool does.
_LONGEST_STRIDE, _MOST_TAPS = 4, 169


class DirectPoolKernel(BandKernel):
    name = "pool"
    ops = (MaxPool,)
    make_case = staticmethod(selftest.make_case)

    def keys(self, op: MaxPool) -> set[str]:
        return super().keys(op) | {"kernel", "dtype"}

    def refusal(self, op: MaxPool, row: Row, target: Target) -> str | None:
        if op.dilation != (1, 1):
            return "with a dilation"  # It pads by repeating the edge, which only a window without gaps holds anyway.
        if op.stride[1] > _LONGEST_STRIDE or op.kernel[0] * op.kernel[1] > _MOST_TAPS:
            return "for so large a window"
        if 2 * round_up(op.shape.c, TILE) * op.stride[1] >= UNPACKER_FIELD:
            return "for so many channels"
        return super().refusal(op, row, target)

    def launch(self, machine: Machine, job: Job, inputs: list[Buffer], shards: Placement | None) -> Buffer:
        op, grid, target = job.op, job.grid, machine.target
        assert isinstance(op, MaxPool)
        result = machine.allocate(op.name, op.shape.pixels, shards or machine.dram_placement(op.name, "bfloat16"))
        share, pitch = share_of(op.shape, grid.down), 2 * TILE * parts(op.shape.c, TILE * grid.across)
        bands = Bands(geometry_of(op, machine.graph[op.inputs[0]].shape), share, share, repeats_edge=True)
        whole = PoolCall(bands, grid, target, inputs[0].placement, result.placement, pitch)
        room = target.l1_bytes - machine.depth
        chosen = best_banding(whole, room, room - machine.for_weights)
        pool = chosen.call

        def write(builder: Builder) -> RunDirectPool:
            return RunDirectPool(
                writes=variable(result),
                inputs=(variable(inputs[0]),),
                table=builder.read(builder.store(pool.table(), is_table=True)),
                formats=buffer_formats(pool.circular_buffers, {}),
                spare_clocks=chosen.spare_clocks,
                grid=grid,
                columns=target.columns,
                bands=pool.bands.number,
                buffers=pool.circular_buffers,
                positions=frame_of(pool.bands).positions,
                pitch=pitch,
                stride=pool.stride,
                taps=pool.taps,
                data_source=builder.source(data_kernel("bands/data.cpp", target)),
                compute_source=builder.source(compute_kernel(pool)),
            )

        machine.launch(chosen.priced, chosen.buffers, chosen.hoped_clocks())
        machine.emit(write)
        return result

    def emulated(self, op: MaxPool, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
        return (lambda x: op.run(x).bfloat16().float()) if dtypes[op.inputs[0]] == "float32" else op.run

"""How the copy kernel runs a move, or brings a tensor to another placement."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from ...arithmetic.numbers import BLOCK_BITS, packed
from ...graph.graph import Evaluate
from ...graph.ops import Concat, Move, Op, Select
from ...hardware.targets import Target
from ...machine.cost import Priced, priced
from ...machine.jobs import Job
from ...machine.machine import Machine
from ...machine.memory import Buffer
from ...machine.placement import DRAM, TILE, Placement, sharded
from ...machine.windows import Slice
from ...plans.rows import Row
from ...program.builder import Builder, variable
from ..runs.tables import MOVERS, SCRATCH_BYTES
from ..sliced import SlicedKernel
from ..sources import data_kernel
from . import selftest
from .instruction import RunCopy
from .tables import copy_table
from .work import channel_unit, copy_work


@lru_cache(1 << 15)
def _priced(op: Op | None, sources: tuple[Placement, ...], result: Placement, pixels: int, target: Target) -> Priced:
    return priced(target, copy_work(op, sources, result, pixels, target))


def _launch(machine: Machine, op: Op | None, sources: Sequence[Buffer], result: Buffer, pixels: range) -> None:
    placements, target = tuple(source.placement for source in sources), machine.target

    def write(builder: Builder) -> RunCopy:
        shapes = [machine.graph[source.tensor].shape for source in sources] if op else []
        table = builder.once(
            (op, *placements, result.placement, pixels),
            lambda: builder.store(copy_table(op, shapes, placements, result.placement, pixels, target), is_table=True),
        )
        return RunCopy(
            writes=variable(result),
            sources=tuple(map(variable, sources)),
            to_dram=result.placement.grid == DRAM,
            table=builder.read(table),
            source=builder.source(data_kernel("copy/copy.cpp", target)),
        )

    machine.launch(_priced(op, placements, result.placement, len(pixels), target), MOVERS * SCRATCH_BYTES)
    machine.emit(write)


def move(machine: Machine, source: Buffer, result: Buffer, pixels: range) -> None:
    _launch(machine, None, [source], result, pixels)


class CopyKernel(SlicedKernel):
    """A move keeps the number format of what it moves."""

    name = "copy"
    ops = (Move,)
    make_case = staticmethod(selftest.make_case)

    def compute(self, machine: Machine, job: Job, part: Slice) -> Buffer:
        op = job.op
        held = [machine.held(name).placement for name in op.inputs]
        if (
            job.keys["layout"] == "tile"
            and isinstance(op, Concat | Select)
            and all(have.layout == "tile" and have.dtype == held[0].dtype for have in held)
            and channel_unit(op, [machine.graph[name].shape for name in op.inputs]) == TILE
        ):
            layout, dtype = "tile", held[0].dtype
        else:
            layout, dtype = "row_major", machine.dtypes[op.name]
        for name in op.inputs:
            if machine.held(name).placement.grid != DRAM:
                machine.live[name] = machine.converted(machine.live[name], layout, dtype)
        sources = [machine.held(name) for name in op.inputs]
        placement = sharded(job.grid, len(part.writes), op.shape.c, layout, dtype)
        result = machine.allocate(op.name, len(part.writes), placement)
        _launch(machine, op, sources, result, part.writes)
        for buffer in dict.fromkeys(sources):
            if buffer.placement.grid != DRAM and machine.take(buffer, op):
                machine.free(buffer)
        return result

    def emulated(self, op: Move, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
        dtype = dtypes[op.name]
        if dtype not in BLOCK_BITS and all(dtypes[name] == dtype for name in op.inputs):
            return op.run
        return lambda *inputs: packed(op.run(*inputs), dtype)

"""How the map kernel runs an element-wise op, or converts a tensor."""

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

from ...graph.graph import Evaluate
from ...graph.ops import Map
from ...hardware.targets import Target
from ...machine.cost import Priced, priced
from ...machine.jobs import Job
from ...machine.machine import Machine
from ...machine.memory import Buffer
from ...machine.placement import TILE, Placement, sharded
from ...machine.windows import Slice
from ...plans.rows import Row
from ...program.builder import Builder, variable
from ..activations.functions import activation_keys
from ..sliced import SlicedKernel
from . import selftest
from .compute import Steps, compute_kernel, is_wide, map_work
from .fusions import fuse_elementwise
from .instruction import RunMap, mapped


@lru_cache(1 << 15)
def _priced(steps: Steps, approximate: bool, source: Placement, result: Placement, target: Target) -> Priced:
    return priced(target, map_work(steps, approximate, source, result))


def _launch(machine: Machine, steps: Steps, approximate: bool, sources: Sequence[Buffer], result: Buffer) -> None:
    def write(builder: Builder) -> RunMap:
        placements, shard = [source.placement for source in sources], result.placement
        return RunMap(
            writes=variable(result),
            operands=tuple(map(variable, sources)),
            steps=steps,
            approximate=approximate,
            wide=is_wide([*placements, shard]),
            tiles=shard.height * shard.width // TILE**2,
            source=builder.source(compute_kernel(steps, approximate, placements, shard)),
        )

    machine.launch(_priced(steps, approximate, sources[0].placement, result.placement, machine.target), 0)
    machine.emit(write)


def convert(machine: Machine, source: Buffer, result: Buffer) -> None:
    _launch(machine, (), False, [source], result)


class MapKernel(SlicedKernel):
    name = "map"
    ops = (Map,)
    late_fusions = (fuse_elementwise,)
    make_case = staticmethod(selftest.make_case)

    def keys(self, op: Map) -> set[str]:
        return super().keys(op) | {"dtype"} | activation_keys(op.steps)

    def formats(self, op: Map) -> Row:
        return Row(dtype="float32" if op.counts else None)

    def refusal(self, op: Map, row: Row, target: Target) -> str | None:
        is_narrow = row.dtype not in (None, "float32") or not target.accumulates
        return "for indices beyond 256, which need float32" if op.counts and is_narrow else None

    def compute(self, machine: Machine, job: Job, part: Slice) -> Buffer:
        op, dtype = job.op, machine.dtypes[job.op.name]
        assert isinstance(op, Map)
        held = [machine.held(name).placement for name in op.inputs]
        even = sharded(job.grid, len(part.writes), op.shape.c)
        want = next((have for have in held if have.grid == job.grid and have.whole_tiles), even)
        # The kernel can untilize as it goes, but not tilize.
        tiled = dtype == "bfloat8_b" or any(have.layout == "tile" for have in held)
        layout = "tile" if tiled else "row_major"
        fetched = {name: machine.fetch(name, part.reads, want, layout) for name in dict.fromkeys(op.inputs)}
        spent = [buffer for buffer in fetched.values() if machine.take(buffer, op)]
        placement = want._replace(dtype=dtype).as_layout(job.keys["layout"] if tiled else layout)
        if reused := next((buffer for buffer in spent if buffer.placement == placement), None):
            spent.remove(reused)
            result = machine.renamed(reused, op.name, reused.pixels, placement)
        else:
            result = machine.allocate(op.name, len(part.writes), placement)
        approximate = bool(machine.rows[op.name].approximate)
        _launch(machine, op.steps, approximate, [fetched[name] for name in op.inputs], result)
        for buffer in spent:
            machine.free(buffer)
        return result

    def emulated(self, op: Map, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
        wide = "float32" in (row.dtype or dtypes[op.name], *(dtypes[name] for name in op.inputs))
        return partial(mapped, op.steps, row, wide)

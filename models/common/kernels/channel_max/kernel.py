"""How the channel_max kernel runs. `rewrites/tiles.py` has filled each pixel's last tile of channels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...arithmetic.numbers import packed
from ...graph.graph import Evaluate
from ...graph.ops import ChannelMax
from ...machine.cost import priced
from ...machine.jobs import Job, Options
from ...machine.machine import Machine
from ...machine.memory import Buffer
from ...machine.placement import TILE, TILE_BYTES, sharded
from ...machine.windows import Slice
from ...plans.rows import Row
from ...program.builder import variable
from ...program.calls import Statement, named
from ...program.chip import Chip, Fault
from ..kernel import Case, whole_numbers
from ..shards import RunOnShards
from ..sliced import SlicedKernel
from ..sources import kernel_source

_ONES = TILE_BYTES["bfloat16"]


@dataclass(frozen=True, kw_only=True)
class RunChannelMax(RunOnShards):
    rows: int  # of tiles, on each core
    columns: int

    def statements(self) -> Sequence[Statement]:
        return self.launch([self.rows, self.columns], buffers=[(1, _ONES, named("bfloat16"))])

    def interpret(self, chip: Chip) -> None:
        source, result = chip[self.operands[0]], chip[self.writes]
        if source.placement != result.placement._replace(height=self.rows * TILE, width=self.columns * TILE):
            raise Fault(f"a maximum of {self.rows}x{self.columns} tiles was given {source.placement}")
        values, written = source.matrix()
        largest = F.pad(values.amax(1, keepdim=True), (0, TILE - 1))
        result.store(largest, written.all(1, keepdim=True).expand_as(largest))


class _Largest(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.amax(1)


def _case(generator: torch.Generator) -> Case:
    """All values are negative, so that a zero among them shows."""
    return Case(_Largest(), [(whole_numbers(generator, -256, -1, 2, 72, 9, 7),) for _ in range(2)], {})


class ChannelMaxKernel(SlicedKernel):
    name = "channel_max"
    ops = (ChannelMax,)
    essential = False
    make_case = staticmethod(_case)

    def across(self, options: Options, shard: str) -> list[int]:
        return [1] if shard == "height" else []

    def compute(self, machine: Machine, job: Job, part: Slice) -> Buffer:
        op, pixels = job.op, len(part.writes)
        want = sharded(job.grid, pixels, machine.graph[op.inputs[0]].shape.c)
        source = machine.fetch(op.inputs[0], part.reads, want, "tile", "bfloat16")
        result = machine.allocate(op.name, pixels, want._replace(width=TILE))
        machine.launch(priced(machine.target, ("channel_max", {"tiles": want.tiles})), _ONES)
        machine.emit(
            lambda builder: RunChannelMax(
                writes=variable(result),
                operands=(variable(source),),
                source=builder.source(kernel_source("channel_max/channel_max.cpp")),
                rows=want.height // TILE,
                columns=want.width // TILE,
            )
        )
        if machine.take(source, op):
            machine.free(source)
        return result

    def emulated(self, op: ChannelMax, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
        return lambda x: packed(op.run(x), "bfloat16")

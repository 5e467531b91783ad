"""One run of the map kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from ...arithmetic.numbers import truncated
from ...plans.rows import Row
from ...program.calls import Statement
from ...program.chip import Chip, Fault
from ..activations.emulation import emulated_steps
from ..shards import RunOnShards
from .compute import Steps


def mapped(steps: Steps, row: Row, wide: bool, *operands: Tensor) -> Tensor:
    """A float32 operand is read to 11 significant bits: the simulator aborts on ttnn's way of reading all 24."""
    return emulated_steps(steps, row, wide, *(truncated(x, 11) if wide else x for x in operands))


@dataclass(frozen=True, kw_only=True)
class RunMap(RunOnShards):
    """On tensors that are sharded alike."""

    steps: Steps
    approximate: bool
    wide: bool
    tiles: int  # on each core

    def statements(self) -> Sequence[Statement]:
        return self.launch([self.tiles], fp32_dest_acc_en=self.wide, bfp8_pack_precise=True)

    def interpret(self, chip: Chip) -> None:
        result, operands = chip[self.writes], [chip[operand] for operand in self.operands]
        for tensor in (*operands, result):
            if not tensor.placement.same_parts(result.placement) or tensor.placement.tiles != self.tiles:
                raise Fault(f"a map of {self.tiles} tiles on {result.placement} was given {tensor.placement}")
        if len({operand.placement.layout for operand in operands}) > 1:
            raise Fault("a map was given tiles and rows together")
        values, written = zip(*(operand.matrix() for operand in operands), strict=True)
        row = Row(dtype=result.placement.dtype, approximate=self.approximate)
        result.store(mapped(self.steps, row, self.wide, *values), reduce(torch.logical_and, written))

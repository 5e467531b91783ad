"""One run of the map kernel."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from ...arithmetic.numbers import truncated
from ...plans.rows import Row
from ...program.calls import Data, Do, Once, Statement, Variable, call
from ...program.chip import Chip, Fault
from ...program.program import Instruction
from ..activations.emulation import emulated_steps
from .compute import Steps

_RESULT_BUFFER = 16


def mapped(steps: Steps, row: Row, wide: bool, *operands: Tensor) -> Tensor:
    """A float32 operand is read to 11 significant bits: the simulator aborts on ttnn's way of reading all 24."""
    return emulated_steps(steps, row, wide, *(truncated(x, 11) if wide else x for x in operands))


@dataclass(frozen=True, kw_only=True)
class RunMap(Instruction):
    """On tensors that are sharded alike."""

    writes: Variable
    operands: tuple[Variable, ...]
    steps: Steps
    approximate: bool
    wide: bool
    tiles: int  # on each core
    source: Data

    def statements(self) -> Sequence[Statement]:
        config = call("ttnn.ComputeConfigDescriptor", fp32_dest_acc_en=self.wide, bfp8_pack_precise=True)
        launch = call(
            "launch",
            [*self.operands, self.writes],
            call("cores_of", self.writes),
            compute=call("kernel", self.source, Once("compute", config), [], [self.tiles]),
            over=[*enumerate(self.operands), (_RESULT_BUFFER, self.writes)],
        )
        return [Do(launch)]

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

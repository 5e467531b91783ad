"""One run of the matmul kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...machine.placement import TILE
from ...program.calls import Statement, named
from ...program.chip import Chip, Fault
from ..shards import RunOnShards


@dataclass(frozen=True, kw_only=True)
class RunMatMul(RunOnShards):
    """Each core has so many `pairs` of matrices. Their sizes are in tiles."""

    pairs: int
    rows: int
    depth: int
    columns: int
    transposed: bool
    fidelity: str

    def statements(self) -> Sequence[Statement]:
        arguments = [self.pairs, self.rows, self.depth, self.columns, int(self.transposed)]
        return self.launch(arguments, fp32_dest_acc_en=True, math_fidelity=named(f"MathFidelity.{self.fidelity}"))

    def interpret(self, chip: Chip) -> None:
        result, operands = chip[self.writes], [chip[operand] for operand in self.operands]
        inner = (self.columns, self.depth) if self.transposed else (self.depth, self.columns)
        sizes = [(self.rows, self.depth), inner, (self.rows, self.columns)]
        for tensor, (height, width) in zip((*operands, result), sizes, strict=True):
            wanted = (result.placement.grid, self.pairs * height * TILE, width * TILE, "tile", "bfloat16")
            if tensor.placement != wanted:
                raise Fault(f"a matmul for {wanted} was given {tensor.placement}")
        (first, first_written), (second, second_written) = (
            [x.view(-1, height * TILE, width * TILE) for x in tensor.matrix()]
            for tensor, (height, width) in zip(operands, sizes, strict=False)
        )
        if self.transposed:
            second, second_written = second.mT, second_written.mT
        written = first_written.all(2, keepdim=True) & second_written.all(1, keepdim=True)
        result.store((first @ second).flatten(0, 1), written.flatten(0, 1))

"""Whether an op's error is its own fault, and of which kind."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..emulator.executor import emulated
from ..graph.ops import Input, MaxPool, Move, Op
from ..hardware.targets import Target
from ..kernels.formats import with_formats
from ..metrics import Agreement, agreement
from ..plans.rows import Row
from ..settings import PRESETS
from .report import Verdict

# A right kernel is at most this many times as far from the emulator as the emulator is from torch...
KERNEL_MARGIN = 3.0
# ...plus this share of the result, for the vector unit's functions. Ops that only copy values get none.
KERNEL_SLACK = 0.01
# The same for the single worst element, which finds a fault that is too small in area to move the mean.
PEAK_MARGIN, PEAK_SLACK = 10.0, 0.05
# Formats lose precision if they cost this many times the error of the presets' formats, and at least the floor.
# Long sums and bfloat8_b results are ordinary choices that stay under it. Four-bit weights are not, so theirs is lower.
PRECISION_MARGIN, PRECISION_FLOOR, FOUR_BIT_FLOOR = 2.0, 0.03, 0.005
# An error of this size is too much in any format.
PRECISION_CEILING = 0.15
# An op that is not to blame has inherited an error if its cumulative PCC is below this.
INHERITED_PCC = 0.99


@dataclass(frozen=True, eq=False)
class Trial:
    """One op as the device ran it: its formats, the inputs that it had and the result that it gave."""

    op: Op
    row: Row
    dtypes: Mapping[str, str]
    target: Target
    inputs: Sequence[Tensor]
    result: Tensor

    @cached_property
    def exact(self) -> Tensor:
        return self.inputs[0] if isinstance(self.op, Input) else self.op.run(*self.inputs)

    @cached_property
    def local(self) -> Agreement:
        return agreement(self.exact, self.result)

    def emulate(self, row: Row) -> Tensor:
        return emulated(self.op, row, self.dtypes)(*self.inputs)

    def error_with(self, row: Row) -> float:
        """The local error that the op would have with other formats."""
        return agreement(self.exact, self.emulate(row)).error


def judge(trial: Trial, cumulative: Agreement, is_emulated: bool) -> tuple[Verdict, float]:
    """The verdict and the emulator's local error. `is_emulated` says that the result is the emulator's own."""
    explained, wrong = trial.local, False
    if not is_emulated:
        model = trial.emulate(trial.row)
        explained = agreement(trial.exact, model)
        wrong = _far_from(model, explained, trial)
    if wrong or trial.local.strays or loses_precision(trial, trial.row, trial.local.error):
        # The device and torch spread a NaN in different ways, so no op answers for one that it was given.
        if all(x.isfinite().all() for x in trial.inputs):
            return Verdict.WRONG_KERNEL if wrong else Verdict.LOST_PRECISION, explained.error
        return Verdict.INHERITED, explained.error
    # Rounding alone ruins the PCC of a nearly constant tensor.
    inherited = cumulative.pcc < INHERITED_PCC and cumulative.error > 2 * trial.local.error
    spoilt = inherited or cumulative.strays or cumulative.error > PRECISION_CEILING
    return Verdict.INHERITED if spoilt else Verdict.OK, explained.error


def _far_from(model: Tensor, explained: Agreement, trial: Trial) -> bool:
    distance = agreement(model, trial.result)
    if distance.strays or not distance.peak:
        return distance.strays > 0
    largest = float(model.abs().nan_to_num_(0, 0).max())
    if isinstance(trial.op, Move | MaxPool) and not explained.peak:
        return distance.peak > torch.finfo(torch.float32).tiny  # The device flushes subnormal numbers to zero.
    return (
        distance.error > KERNEL_MARGIN * explained.error + KERNEL_SLACK
        or distance.peak > PEAK_MARGIN * explained.peak + PEAK_SLACK * largest
    )


def loses_precision(trial: Trial, row: Row, error: float) -> bool:
    """Whether the formats of `row` are to blame if they give the op this local error."""
    if error > PRECISION_CEILING:
        return True
    if not trial.op.inputs or error < (FOUR_BIT_FLOOR if row.weights_dtype == "bfloat4_b" else PRECISION_FLOOR):
        return False
    usual = [row | with_formats(trial.op, Row(kernel=row.kernel), preset, trial.target) for preset in PRESETS]
    return row not in usual and all(error > PRECISION_MARGIN * trial.error_with(other) for other in usual)

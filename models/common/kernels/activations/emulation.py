"""Element-wise functions, as the vector unit rounds them."""

from collections.abc import Sequence

from torch import Tensor

from ...arithmetic.numbers import BFLOAT16_BITS, converted, packed, truncated
from ...graph.ops import BINARY, FUNCTIONS, Step
from ...plans.rows import Row
from .mish import quick_mish


def emulated_steps(steps: Sequence[Step], row: Row, wide: bool, x: Tensor, *others: Tensor) -> Tensor:
    """Each step leaves its result in a register, which is bfloat16 unless the kernel is `wide`."""
    operands = iter(others)
    for number, step in enumerate(steps):
        quick = step.function == "mish" and bool(row.approximate)
        function = quick_mish if quick else FUNCTIONS[step.function]
        x = function(x, *([next(operands)] if step.takes_input else step.parameters))
        if not wide:
            x = truncated(x, BFLOAT16_BITS) if quick or _truncates(step, number) else converted(x, "bfloat16", 1)
    return x if row.dtype is None or row.dtype == ("float32" if wide else "bfloat16") else packed(x, row.dtype)


def _truncates(step: Step, number: int) -> bool:
    """The vector unit's arithmetic rounds only a product of two tensors. A first sum is the matrix unit's."""
    return step.function in BINARY and step != Step("mul") and (step, number) != (Step("add"), 0)

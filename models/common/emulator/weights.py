"""The weights that a conv is given, on the device and on the emulator alike."""

import torch
from torch import Tensor

from ..plans.rows import Row


def rounded_weight(weight: Tensor, row: Row) -> Tensor:
    """A dense [out, in, height, width] weight, rounded to values that the row's format and fidelity use in full."""
    if row.fidelity != "LoFi":
        return weight
    mantissa, exponent = torch.frexp(weight)
    return torch.ldexp((mantissa * 32).round() / 32, exponent)

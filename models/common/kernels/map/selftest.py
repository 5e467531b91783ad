"""The map kernel's exact case."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..kernel import Case, whole_numbers


class _Functions(nn.Module):
    def forward(self, a: Tensor, b: Tensor, far: Tensor) -> tuple[Tensor, Tensor]:
        # `far` is 0, or so large that Mish leaves it as it is and the sigmoid gives 1.
        return F.leaky_relu(a + b, 0.5) * b, F.relu(F.mish(far).sigmoid() - a)


def make_case(generator: torch.Generator) -> Case:
    """With a change to tiles and back."""
    shape = (1, 64, 12, 11)

    def frame() -> tuple[Tensor, ...]:
        a, b = (whole_numbers(generator, -7, 7, *shape) for _ in range(2))
        return a, b, whole_numbers(generator, 0, 1, *shape) * whole_numbers(generator, 20, 40, *shape)

    return Case(_Functions(), [frame(), frame()], {"mul": {"layout": "tile"}})

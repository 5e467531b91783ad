"""The direct pool's exact case."""

import torch
from torch import Tensor, nn

from ..kernel import Case, whole_numbers


class _Pools(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.halving, self.padded = nn.MaxPool2d(2), nn.MaxPool2d(3, 1, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.padded(self.halving(x))


def make_case(generator: torch.Generator) -> Case:
    """Most values are negative, so that a zero in the place of the padding shows."""
    frames = [(whole_numbers(generator, -200, 10, 2, 96, 14, 22),) for _ in range(2)]
    overrides = {"halving": {"kernel": "direct", "shard": "height"}, "padded": {"kernel": "direct", "shard": "block"}}
    return Case(_Pools(), list(frames), overrides)

"""The copy kernel's exact case."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..kernel import Case, whole_numbers


class _Moves(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return F.interpolate(torch.cat([a, b], 1), scale_factor=2)[:, 8:]


def make_case(generator: torch.Generator) -> Case:
    """From DRAM through every sharding, and back."""
    frames = [tuple(whole_numbers(generator, -256, 256, 2, channels, 9, 7) for channels in (40, 72)) for _ in range(2)]
    shards = {"cat": "height", "upsample_nearest2d": "block", "slice": "width"}
    overrides = {name: {"shard": shard, "layout": "row_major"} for name, shard in shards.items()}
    return Case(_Moves(), list(frames), overrides)

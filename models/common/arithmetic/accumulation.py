"""How a conv sums its products, and what the rounding of its partial sums does to the result.

One instruction, a step, adds 16 products to a bfloat16 sum. It keeps three spare bits and rounds ties away from
zero, so a step adds noise and also a sixteenth of a unit in the last place to the sum's magnitude. That drift is
linear: it acts as a gain on each weight that grows with the number of steps after it.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.ops import CHANNEL_GROUP
from ..plans.rows import Row
from .numbers import BFLOAT16_BITS, TINY, binade, converted, packed, truncated

STEP = 16
# The bits of a weight and of an activation that a multiplier takes in its first phase.
WEIGHT_BITS, ACTIVATION_BITS = 5, 7

_TILE = 32
_USUAL_COLUMNS = 8
_LAST_PLACE = 2.0 ** (1 - BFLOAT16_BITS)  # of a bfloat16 in [1, 2)
_MEAN_LAST_PLACE = _LAST_PLACE / math.log(4)  # relative to the value, over a binade
# In last places, as fitted to both models' layers. Early steps have more spare bits, so a sixteenth is too much.
_STEP_DRIFT = 0.9 / 16
_PACK_DRIFT = 1.3  # of a conversion to bfloat8_b
# Later phases add smaller terms, which drift too until the sum, after about this many steps, has outgrown them.
_FINE_STEPS = 64

# Half of all activations lose their last bit.
TRUNCATION_LOSS = _MEAN_LAST_PLACE / 2


class Accumulation:
    """The sums of one conv. `weight` is dense, and only where it is zero matters."""

    def __init__(self, weight: Tensor, row: Row, has_bias: bool = True) -> None:
        self.row, self.window = row, weight.shape[1:]
        used = self.in_order(weight[:STEP]).ne(0).any(-1).float()
        self._density = float(used.sum() / used.flatten(1).amax(1).sum().clamp(min=1) / used[0].numel())
        self.blocks, self.steps = used.shape[1:]
        self._wide = row.accumulate == "fp32"
        # Otherwise each block starts from the sum of those before it.
        self._restarts = row.accumulate == "packer" and self.blocks > (1 if has_bias else 2)
        # With no bias to add afterwards, ttnn starts the last block from the sum of the others.
        self._reloads = self._restarts and not has_bias
        self._coarse_partials = row.dtype == "bfloat8_b" and not self._restarts and not self._wide

    @property
    def truncates(self) -> bool:
        """Whether activations lose their last bit. The phases that add it are too small to move a long bfloat16 sum."""
        return self.row.fidelity in ("LoFi", "HiFi2") or (not self._wide and self.steps * self._density > 8)

    def in_order(self, x: Tensor) -> Tensor:
        """[any, channels, height, width] as [any, block, step, product]."""
        count, channels = x.shape[:2]
        if self.row.shard in ("block", "width"):
            columns = int(self.row.grid.split("x")[-1]) if self.row.grid else _USUAL_COLUMNS
            width = _TILE * math.ceil(channels / _TILE / columns)
            x = F.pad(x, (0, 0, 0, 0, 0, -channels % width)).unflatten(1, (-1, width)).permute(0, 1, 3, 4, 2)
        else:
            x = F.pad(x, (0, 0, 0, 0, 0, -channels % CHANNEL_GROUP)).permute(0, 2, 3, 1)
        x = x.flatten(2)
        return F.pad(x, (0, -x.shape[2] % STEP)).view(count, x.shape[1], -1, STEP)

    def gain(self) -> Tensor:
        """The mean factor on each weight's product, [channels, height, width]."""
        if self._wide:
            return torch.ones(self.window)
        blocks_left = torch.arange(self.blocks, 0, -1)[:, None]
        steps_left = torch.arange(self.steps, 0, -1) + (0 if self._restarts else self.steps) * (blocks_left - 1)
        steps_left = steps_left + self._reloads * self.steps * (blocks_left > 1)
        drift = steps_left * self._density * _STEP_DRIFT
        if self.row.fidelity != "LoFi" and self.row.weights_dtype != "bfloat4_b":
            drift = drift * (1 + 0.5 / (1 + steps_left.max() * self._density / _FINE_STEPS))
        drift = drift + self._coarse_partials * _PACK_DRIFT * blocks_left
        places = self.in_order(torch.arange(1, self.window.numel() + 1).view(1, *self.window)).flatten()
        gain = torch.empty(self.window.numel() + 1)
        gain[places] = torch.exp(drift * _MEAN_LAST_PLACE).repeat_interleave(STEP)
        return gain[1:].view(self.window)

    def followed(self, patches: Tensor, weight: Tensor) -> Tensor:
        """The device's sums, [patch, output channel], from arguments that are `in_order`.

        Each step's rounding is worked out from the exact sum at that point, so that all steps can run at once.
        """
        patches, weight = patches.permute(1, 2, 0, 3).contiguous(), weight.permute(1, 2, 3, 0).contiguous()
        x, w = truncated(patches, ACTIVATION_BITS), truncated(weight, WEIGHT_BITS)
        terms = [x @ w]
        if self.row.fidelity != "LoFi":
            terms.append(x @ (weight - w))
        if self.row.fidelity in ("HiFi3", "HiFi4"):
            terms.append((patches - x) @ (weight if self.row.fidelity == "HiFi4" else w))
        exact = sum(terms[1:], terms[0])
        if self._wide:
            return exact.sum((0, 1))
        sums = exact.cumsum(1) if self._restarts else exact.flatten(0, 1).cumsum(0).view_as(exact)
        if self._reloads:
            sums[-1] += sums[:-1, -1].sum(0)
        place = binade(sums).mul_(_LAST_PLACE).clamp_(min=TINY).copysign_(sums)
        moves = [(term / place).mul_(8).round_().add_(4).mul_(1 / 8).floor_() for term in terms]
        totals = sum(moves[1:], moves[0]).mul_(place).sum(1).cumsum(0)
        stored = converted(totals, "bfloat16", -1)
        if self._coarse_partials:
            stored = packed(totals.flatten(0, 1), "bfloat8_b").view_as(totals)
        return totals[-1] + (stored - totals).sum(0) * (self._restarts or self._coarse_partials)

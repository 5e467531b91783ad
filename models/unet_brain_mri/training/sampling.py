"""Drawing training batches, with more of the tumour-free slices that the network gets wrong."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from ..scans.processing import Framing
from ..scans.scan import Scan
from .uses import USES, Use, framings

BLEND_SHARE = 0.25
MINING = 8  # A tumour-free slice that is always marked is drawn this many times more often than one that never is.
_MARKED_PIXELS = 50
_FORGETTING = 0.3


class Slices(nn.Module):
    """Every training slice in every use. Its state is how often each has been marked in error of late.

    Tumour-free slices have their true share. Within each kind, patients are drawn equally often, as Dice counts them.
    On a GPU no method waits for the host, so they can be part of a CUDA graph.
    """

    hardness: Tensor

    def __init__(
        self, scans: Sequence[Scan], size: tuple[int, int], device: torch.device, uses: Mapping[str, Use] = USES
    ) -> None:
        super().__init__()
        truths = [scan.upright(np.asarray(scan.truth)) for scan in scans]
        tumour = [truth.any(axis=(1, 2)) for truth in truths]
        self._masks = [mask for truth in truths for mask in truth]
        self._tumour = torch.tensor(np.concatenate(tumour), device=device)
        fellows = np.concatenate([np.where(has, has.sum(), (~has).sum()) for has in tumour])
        self._chances = 1 / torch.tensor(fellows, device=device)
        self._shares = torch.tensor([use.share for use in uses.values()], device=device)
        self.register_buffer("hardness", torch.zeros(len(self._masks), device=device))
        with ThreadPoolExecutor(torch.get_num_threads() if device.type == "cpu" else None) as pool:
            cases = list(pool.map(partial(framings, size=size, uses=uses), scans))
            # Slice `n` in use `u` is number `u * len(self._masks) + n`.
            self._places: list[tuple[Framing, int]] = [
                (case, index) for use in uses for own in cases for case in own[use] for index in range(len(case))
            ]
            # Kept, the slices take ten gigabytes. Only a GPU trains fast enough for preprocessing to hold it up.
            self._kept = None
            if device.type == "cuda":
                self._kept = torch.empty(len(self._places), 4, *size, dtype=torch.float16, device=device)
                for number, prepared in enumerate(pool.map(self._prepare, range(len(self._places)))):
                    self._kept[number] = prepared
        self._next = torch.tensor([index + 1 < len(case) for case, index in self._places], device=device).long()

    def draw(self, batch: int) -> tuple[Tensor, Tensor, Tensor]:
        """Images, their masks, and which slices they are. Some are blends of two neighbours, as thicker slices are."""
        chances = self._chances * (1 + (MINING - 1) * self.hardness)
        with_tumour, without = (
            chances * kind * kind.sum() / (chances * kind).sum().clamp(min=1e-9)
            for kind in (self._tumour, ~self._tumour)
        )
        slices = _choose(with_tumour + without, batch)
        numbers = _choose(self._shares, batch) * len(self._masks) + slices
        # Both ways, so that a tumour's first and last slice are treated alike.
        step = torch.where(torch.rand_like(chances[slices]) < 0.5, self._next[numbers], -self._next[numbers - 1])
        blended, weight = torch.rand(2, batch, 1, 1, 1, device=numbers.device)
        drawn = self._get(numbers).lerp(self._get(numbers + step), weight / 2 * (blended < BLEND_SHARE))
        return drawn[:, :3], drawn[:, 3:], slices

    def learn(self, slices: Tensor, logits: Tensor, masks: Tensor) -> None:
        """Note which of the drawn `slices` were marked although they, as augmented, held no tumour."""
        marked = ((logits > 0).sum(dim=(1, 2, 3)) / _MARKED_PIXELS).clamp(max=1)
        free = (masks.amax(dim=(1, 2, 3)) == 0) & ~self._tumour[slices]
        self.hardness[slices] = self.hardness[slices].lerp(marked, _FORGETTING * free)

    def _get(self, numbers: Tensor) -> Tensor:
        if self._kept is None:
            return torch.stack([self._prepare(number) for number in numbers.tolist()]).float()
        return self._kept[numbers].float()

    def _prepare(self, number: int) -> Tensor:
        framing, index = self._places[number]
        return torch.cat([framing.frame(index), framing.target(self._masks[number % len(self._masks)])]).half()


def _choose(chances: Tensor, count: int) -> Tensor:
    """As `torch.multinomial` with replacement, which checks its input on the host."""
    ends = chances.cumsum(0)
    return torch.searchsorted(ends, torch.rand(count, device=ends.device) * ends[-1]).clamp(max=len(ends) - 1)

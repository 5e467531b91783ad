"""Checks that a device's logits are the reference's, so that a silently wrong device is never trusted."""

from collections.abc import Iterable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..common.errors import CheckFailed
from ..common.metrics import pcc
from ..common.spot_checks import SpotChecks
from .prediction import Result, Slice
from .reference import UNet

MIN_PCC = 0.99

# PCC is blind to a wrong gain or offset, so the logits must also be near, and few may change sides where the
# reference is this sure.
_MAX_ERROR = 0.25
_SURE_LOGIT = 2.0
_MAX_FLIPPED = 0.001
# With less tumour than this share of a slice, its logits are nearly flat, and their PCC is that of rounding noise.
_LITTLE_TUMOUR = 0.005


class Agreement:
    """Compares two slices of a run with float32, and later ones as often as `SpotChecks` allows."""

    def __init__(self, unet: UNet, backend: str) -> None:
        self._unet, self._backend, self._checks = unet, backend, SpotChecks()
        self.logit_pcc: float | None = None  # Of the first slice that was compared.

    @property
    def checked(self) -> int:
        return self._checks.count

    def watch(self, results: Iterable[Result]) -> Slice:
        """Use up one case's results, and return its most telling slice. Raises if the device is wrong.

        The last slice is checked too: a device that breaks on the way may find no tumour from then on.
        """
        results = iter(results)
        telling = last = next(results)
        strongest = _signal(telling)
        for last in results:
            if (signal := _signal(last)) > strongest:
                telling, strongest = last, signal
        for one, logits in [telling] if telling is last else [telling, last]:
            if self._checks.due and not one.framing.blank:  # A blank scan's mask is empty on any device.
                found = self._checks.run(partial(check_slice, self._unet, one, logits, self._backend))
                self.logit_pcc = found if self.logit_pcc is None else self.logit_pcc
        return telling[0]


def _signal(result: Result) -> tuple[int, float]:
    """How telling a slice is to check: the most predicted tumour, and failing that the most contrast."""
    one, logits = result
    return int(np.count_nonzero((logits > 0).numpy())), float(one.frame[:, ::4, ::4].std())


@torch.no_grad()
def reference_logits(unet: UNet, one: Slice, logits: Tensor, backend: str) -> Tensor:
    """What float32 gives where `backend` gave `logits`."""
    return logits if backend == "reference" else unet(one.frame[None])[0]


def check_slice(unet: UNet, one: Slice, logits: Tensor, backend: str) -> float:
    """The PCC of `logits` against the float32 reference. Raises if the two disagree."""
    expected = reference_logits(unet, one, logits, backend)
    found = pcc(expected, logits)
    error = float((logits - expected).norm() / expected.norm())
    flipped = float(((expected.abs() > _SURE_LOGIT) & ((expected > 0) != (logits > 0))).float().mean())
    nearly_flat = float((torch.maximum(expected, logits) > 0).float().mean()) < _LITTLE_TUMOUR
    if (found < MIN_PCC and not nearly_flat) or error > _MAX_ERROR or flipped > _MAX_FLIPPED:
        raise CheckFailed(
            f"The {backend} disagrees with the float32 reference on slice {one.index + 1} of {one.scan.name}: "
            f"logit PCC {found:.4f} (needs {MIN_PCC} on a tumour), logits {error:.0%} off (allows {_MAX_ERROR:.0%}), "
            f"{flipped:.2%} of pixels clearly wrong (allows {_MAX_FLIPPED:.2%}). Its masks were not written. "
            "`ttport pcc unet` shows which layer is to blame."
        )
    return found

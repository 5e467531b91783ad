"""Running scans through a ported UNet, a slice at a time, and checking what comes back."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor

from ..common.errors import CheckFailed
from ..common.frames import Streaming, progress, run_batched
from ..common.metrics import pcc
from .lesions import Dropped, cleaned_mask, plain_mask
from .processing import Framing
from .reference import UNet
from .scan import Scan

MIN_PCC = 0.99

# PCC is blind to a wrong gain or offset, so few pixels may also change sides where the reference is this sure.
_SURE_LOGIT = 2.0
_MAX_FLIPPED = 0.001


@dataclass(frozen=True)
class Slice:
    scan: Scan
    framing: Framing
    index: int  # Among the scan's upright slices.
    frame: Tensor


Result = tuple[Slice, Tensor]  # With its logits, [1, height, width].


class Volume:
    """A scan's probabilities, gathered a slice at a time."""

    def __init__(self, scan: Scan) -> None:
        self._scan = scan
        self._probability = scan.upright(np.zeros(scan.grid, dtype=np.uint8))

    def add(self, result: Result) -> Result:
        one, logits = result
        self._probability[one.index] = one.framing.probability(logits)
        return result

    def mask(self, post_process: bool) -> tuple[np.ndarray, list[Dropped]]:
        """The mask on the scan's grid, and the lesions that post-processing dropped from it."""
        mask = np.zeros(self._scan.grid, dtype=bool)
        upright, dropped = self._scan.upright(mask), list[Dropped]()
        if post_process:
            upright[:], dropped = cleaned_mask(self._probability, self._scan.spacing())
        else:
            upright[:] = plain_mask(self._probability)
        return mask, dropped


def predict(
    net: Streaming, scans: Iterable[Scan], size: tuple[int, int], batch: int
) -> Generator[tuple[Scan, Iterator[Result]], None, None]:
    """Each scan with its slices' results, which must be used up before the next scan. Shows progress."""

    def frames() -> Iterator[tuple[Slice, Tensor]]:
        for scan in scans:
            framing = Framing.of(scan, size)
            for index in range(len(framing)):
                frame = framing.frame(index)
                yield Slice(scan, framing, index, frame), frame

    with closing(run_batched(net, frames(), batch)) as results:
        for number, (first, logits) in enumerate(results, start=1):
            count = len(first.framing)
            own = chain([(first, logits)], islice(results, count - 1))
            yield first.scan, progress(map(_finite, own), f"Segmenting case {number}", count)


def _finite(result: Result) -> Result:
    one, logits = result
    if not np.isfinite(logits.float().numpy()).all():
        raise CheckFailed(f"The network gave NaN or infinity on slice {one.index + 1} of {one.scan.name}.")
    return result


@torch.no_grad()
def reference_logits(unet: UNet, one: Slice) -> Tensor:
    return unet(one.frame[None])[0]


def signal(result: Result) -> tuple[int, float]:
    """How telling a slice is to check: the most predicted tumour, and failing that the most contrast."""
    one, logits = result
    return int((logits > 0).sum()), float(one.frame.std())


def check_slice(unet: UNet, one: Slice, logits: Tensor, backend: str) -> float:
    """The PCC of `logits` against the float32 reference. Raises if the two disagree."""
    expected = reference_logits(unet, one)
    found = pcc(expected, logits)
    flipped = float(((expected.abs() > _SURE_LOGIT) & ((expected > 0) != (logits > 0))).float().mean())
    if found < MIN_PCC or flipped > _MAX_FLIPPED:
        raise CheckFailed(
            f"The {backend} disagrees with the float32 reference on slice {one.index + 1} of {one.scan.name}: "
            f"logit PCC {found:.4f} (needs {MIN_PCC}), {flipped:.2%} of pixels clearly wrong (allows "
            f"{_MAX_FLIPPED:.2%}). Its masks were not written. `ttport pcc unet` shows which layer is to blame."
        )
    return found

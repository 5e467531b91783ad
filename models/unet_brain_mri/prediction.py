"""Running scans through a ported UNet, a slice at a time."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
from torch import Tensor

from ..common.errors import CheckFailed
from ..common.frames import Streaming, progress, run_batched
from .scans.processing import Framing
from .scans.scan import Scan


@dataclass(frozen=True)
class Slice:
    scan: Scan
    framing: Framing
    index: int  # Among the scan's upright slices.
    frame: Tensor


Result = tuple[Slice, Tensor]  # With its logits, [1, height, width].


class Volume:
    """A scan's upright probabilities in 255ths, gathered a slice at a time."""

    def __init__(self, scan: Scan) -> None:
        self.levels = np.zeros(scan.upright(scan.flair).shape, dtype=np.uint8)

    def add(self, result: Result) -> Result:
        one, logits = result
        self.levels[one.index] = one.framing.probability(logits)
        return result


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

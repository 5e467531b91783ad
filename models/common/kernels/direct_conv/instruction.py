"""One run of the direct conv."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from ...program.chip import WRITTEN, Chip, Fault
from ..bands.instruction import STRIPS, WEIGHTS, RunBands
from ..bands.streams import Stream
from .compute import Compute
from .interpret import Arithmetic


@dataclass(frozen=True, kw_only=True)
class RunDirectConv(RunBands):
    weights: Stream
    compute: Compute

    def arithmetic(self, chip: Chip) -> Callable[[np.ndarray], np.ndarray]:
        cells, (pages, page_bytes) = self.weights.bring(chip), self.buffers[WEIGHTS]
        if not self.weights.early and cells.shape[1] > pages * page_bytes:
            raise Fault("the weights are written past the end of their buffer")
        if cells.min() < WRITTEN:
            raise Fault("some of the weights never arrive")
        stream = torch.from_numpy(cells.astype(np.uint8))
        return Arithmetic(self.compute, stream, self.formats[WEIGHTS], self.buffers[STRIPS][1]).results

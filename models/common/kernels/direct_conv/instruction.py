"""One run of the direct conv."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from ...program.calls import Variable
from ...program.chip import Chip, Fault
from ..bands.instruction import STRIPS, WEIGHTS, RunBands
from .compute import Compute
from .interpret import Arithmetic


@dataclass(frozen=True, kw_only=True)
class RunDirectConv(RunBands):
    weights: Variable
    compute: Compute

    def arithmetic(self, chip: Chip) -> Callable[[np.ndarray], np.ndarray]:
        across, (pages, page_bytes) = self.grid.across, self.buffers[WEIGHTS]
        stream = torch.from_numpy(chip[self.weights]).view(torch.uint8)
        if stream.shape != (across * pages, page_bytes):
            raise Fault(f"the weights are {list(stream.shape)}, but each column of cores reads {pages} pages")
        return Arithmetic(self.compute, stream.view(across, -1), self.formats[WEIGHTS], self.buffers[STRIPS][1]).results

"""One run of the direct pool."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch

from ...machine.placement import TILE
from ...program.chip import Chip, cells, values_of
from ..bands.frame import frame_of
from ..bands.instruction import WORD, RunBands
from ..sources import constants, defines, kernel_source
from .call import PoolCall


def compute_kernel(call: PoolCall) -> str:
    sizes = {
        "columns": call.target.columns,
        "positions": frame_of(call.bands).positions,
        "planes": 1,
        "wide": 0,
        "row_tiles": call.pitch // (2 * TILE),
        "block_tiles": 1,
        "stride": call.stride // WORD,
        "taps": len(call.taps),
    }
    starts = defines({"TAP_STARTS": ", ".join(str(start // WORD) for start in call.taps)})
    return "\n".join([constants(sizes), starts, *map(kernel_source, ("bands/wormhole.cpp", "direct_pool/pool.cpp"))])


@dataclass(frozen=True, kw_only=True)
class RunDirectPool(RunBands):
    """Lengths are in bytes, as `PoolCall` gives them."""

    positions: int
    pitch: int
    stride: int
    taps: tuple[int, ...]

    def arithmetic(self, chip: Chip) -> Callable[[np.ndarray], np.ndarray]:
        return self._maxima

    def _maxima(self, gathered: np.ndarray) -> np.ndarray:
        places = (np.arange(self.positions)[:, None] * self.stride + np.arange(self.pitch)).ravel()
        values, written = zip(
            *(values_of(gathered[..., start + places], "bfloat16") for start in self.taps), strict=True
        )
        return cells(reduce(torch.maximum, values), reduce(torch.logical_and, written), "bfloat16")

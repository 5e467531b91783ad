"""The result for one case."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ...common.errors import InputError
from ..scans.processing import CERTAIN
from ..scans.scan import Scan
from .lesions import THRESHOLD, Dropped, cleaned_mask, plain_mask
from .measures import Measures, measure


@dataclass(frozen=True)
class Masking:
    """How probabilities become a mask."""

    threshold: float = THRESHOLD
    post_process: bool = True

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise InputError(f"The threshold is {self.threshold}, but must lie between 0 and 1, such as 0.5.")


@dataclass(frozen=True, eq=False)
class Segmentation:
    name: str
    backend: str
    mask: np.ndarray = field(repr=False)
    levels: np.ndarray = field(repr=False)  # The network's probabilities, in 255ths.
    affine: np.ndarray | None = field(repr=False)  # From an index into `mask` to RAS+ millimetres.
    measures: Measures
    dropped: list[Dropped]
    sources: dict[str, str]
    warnings: list[str]

    @cached_property
    def probability(self) -> np.ndarray:
        """As the network gives it, before post-processing."""
        return self.levels / np.float32(CERTAIN)


def segmentation(scan: Scan, upright_levels: np.ndarray, masking: Masking, backend: str) -> Segmentation:
    if masking.post_process:
        upright, dropped = cleaned_mask(upright_levels, scan.spacing(), masking.threshold)
    else:
        upright, dropped = plain_mask(upright_levels, masking.threshold), []
    mask, levels = scan.stored(upright), scan.stored(upright_levels)
    measures = measure(scan, mask, levels)
    return Segmentation(scan.name, backend, mask, levels, scan.affine, measures, dropped, scan.sources, scan.warnings)

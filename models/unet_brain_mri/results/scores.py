"""How well two masks agree."""

from collections.abc import Iterable
from statistics import fmean

import numpy as np

from ..scans.scan import UNLABELLED


def dice(mask: np.ndarray, truth: np.ndarray) -> float:
    """Over the labelled voxels of `truth`. Two empty masks agree perfectly."""
    found, wanted = mask & (truth != UNLABELLED), truth > 0
    total = np.count_nonzero(found) + np.count_nonzero(wanted)
    return 2 * np.count_nonzero(found & wanted) / total if total else 1.0


def mean(scores: Iterable[float | None]) -> float | None:
    """Of the scores that are known, if any is."""
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None

"""How well two masks agree."""

from collections.abc import Iterable
from statistics import fmean

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from ..scans.scan import UNLABELLED

_Count = int | np.integer


def dice(mask: np.ndarray, truth: np.ndarray) -> float:
    """Over the labelled voxels of `truth`. Two empty masks agree perfectly."""
    found, wanted = mask & (truth != UNLABELLED), truth > 0
    return dice_of(*(np.count_nonzero(voxels) for voxels in (found & wanted, found, wanted)))


def dice_of(both: _Count, found: _Count, wanted: _Count) -> float:
    return float(2 * both / (found + wanted)) if found + wanted else 1.0


def surface(mask: np.ndarray) -> np.ndarray:
    """The voxels of `mask` that share a face with a voxel outside it. A lone slice's surface is its outline."""
    faces = ndimage.generate_binary_structure(mask.ndim, 1)
    along = tuple(slice(1, 2) if side == 1 else slice(None) for side in mask.shape)
    return mask & ~ndimage.binary_erosion(mask, faces[along])


def hd95(one: np.ndarray, other: np.ndarray) -> float | None:
    """Of two surfaces, as [points, 3]: the 95th percentile of the distances from each to the other, whichever is more.

    None if either is empty.
    """
    if not len(one) or not len(other):
        return None
    # Points on a grid are spread evenly already, so balancing the tree would only cost time.
    distances = (KDTree(b, 32, balanced_tree=False).query(a)[0] for a, b in ((one, other), (other, one)))
    return max(float(np.percentile(directed, 95)) for directed in distances)


def mean(scores: Iterable[float | None]) -> float | None:
    """Of the scores that are known, if any is."""
    known = [score for score in scores if score is not None]
    return fmean(known) if known else None

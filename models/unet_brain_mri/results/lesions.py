"""From a volume's probabilities to its mask: smoothing along the stack, and dropping small and unsure lesions.

The network sees one slice at a time, so its mistakes seldom carry on into the next slice, while tumours do. Every
lesion that passes is kept: the largest is not always the right one, and a second one is a finding.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..scans.processing import CERTAIN, extent

THRESHOLD = 0.5
TOUCHING = np.ones((3, 3, 3))  # Voxels that share a corner are of one lesion.
SMOOTHING_MM = 3.5  # The standard deviation of a Gaussian.
MIN_ML = 0.5
MIN_CONFIDENCE = 0.85  # At the default threshold. It keeps its place between any other threshold and 1.
MIN_DEPTH_MM = 30  # A thinner stack, or a lone slice, shows too little of a lesion to judge it.

_MAX_SMOOTHING_SLICES = 1.5  # Converters write a spacing of 1 mm where they know none.


@dataclass(frozen=True)
class Dropped:
    """A lesion that the network marked and post-processing removed."""

    reason: str  # "small", "unsure", or "thin" if smoothing left too little of it.
    voxels: int
    confidence: float  # The mean probability of those voxels.
    first_slice: int  # From 1, as overlays are numbered.
    last_slice: int


def plain_mask(probability: np.ndarray, threshold: float = THRESHOLD) -> np.ndarray:
    return probability > int(CERTAIN * threshold)


def cleaned_mask(
    probability: np.ndarray, spacing: tuple[float, float, float], threshold: float = THRESHOLD
) -> tuple[np.ndarray, list[Dropped]]:
    """The mask of an upright volume, and what it leaves out, largest first. `spacing` is in millimetres."""
    mask = plain_mask(probability, threshold)
    if len(mask) == 1 or len(mask) * spacing[0] < MIN_DEPTH_MM or not mask.any():
        return mask, []
    # Labels take four bytes a voxel, so only the rows and columns with anything marked are looked at.
    box = (slice(None), extent(mask.any(axis=(0, 2))), extent(mask.any(axis=(0, 1))))
    probability, marked = probability[box], mask[box]
    sigma = min(SMOOTHING_MM / spacing[0], _MAX_SMOOTHING_SLICES)
    kept = plain_mask(ndimage.gaussian_filter1d(probability, sigma, axis=0, mode="nearest"), threshold)
    labels, _ = ndimage.label(marked | kept, TOUCHING)
    places = dict(enumerate(ndimage.find_objects(labels), start=1))
    sizes = {number: np.count_nonzero(kept[place] & (labels[place] == number)) for number, place in places.items()}
    largest, least = max(sizes.values()), 1000 * MIN_ML / math.prod(spacing)
    sure = 1 - (1 - MIN_CONFIDENCE) * (1 - threshold) / (1 - THRESHOLD)
    dropped = []
    for number, place in places.items():
        lesion = labels[place] == number
        own = lesion & marked[place]
        voxels = int(np.count_nonzero(own))
        confidence = float(probability[place][own].sum()) / CERTAIN / max(voxels, 1)
        if sizes[number] < least:
            reason = "small" if voxels < least else "thin"
        elif confidence < sure and sizes[number] < largest:  # A faint tumour must not vanish whole.
            reason = "unsure"
        else:
            continue
        kept[place] &= ~lesion
        if voxels:  # Else only smoothing had made it.
            slices = place[0].start + 1 + own.any(axis=(1, 2)).nonzero()[0]
            dropped.append(Dropped(reason, voxels, round(confidence, 3), int(slices[0]), int(slices[-1])))
    mask[box] = kept
    return mask, sorted(dropped, key=lambda lesion: -lesion.voxels)

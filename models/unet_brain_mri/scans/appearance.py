"""What a scan's own values say about it, for when its name and tags say nothing or are wrong."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PIL import Image
from scipy import ndimage

# These two were chosen on 100 patients of the LGG data set. docs/mri-input.md gives what they catch.
_MIN_LIKENESS = 0.3
_T1_CONTRAST = 1.08

_MIN_SLICES = 12  # Fewer may not reach above the ventricles, where a T1 is told from a FLAIR.
_MAX_LABELS = 64


def sample(volume: np.ndarray) -> np.ndarray:
    """An even grid of at most 64 voxels each way."""
    return volume[tuple(slice(None, None, -(-side // 64)) for side in volume.shape)]


def with_dark_background(volume: np.ndarray) -> np.ndarray:
    """`volume`, with its background as dark as its darkest tissue.

    Standardising a skull-stripped scan often leaves the background at 0, which is then the grey of average tissue.
    """
    values = sample(volume)
    levels, counts = np.unique(values, return_counts=True)
    background, tissue = levels[counts.argmax()], values[values != levels[counts.argmax()]]
    if counts.max() < 0.1 * values.size or np.count_nonzero(tissue < background) <= 0.1 * tissue.size:
        return volume
    darkest, bright = np.percentile(tissue.astype(np.float32), (0.02, 99))
    corners = volume[np.ix_(*([0, -1] for _ in volume.shape))]
    if np.mean(corners == background) < 0.5 or background - darkest < 0.1 * (bright - darkest):
        return volume  # That level is tissue, or what lies under it is only noise.
    return np.where(volume == background, np.float32(darkest), volume)


def seems_label_map(upright: np.ndarray) -> bool:
    """A few values, in flat patches. A label may be too small for a sample to meet, so its slice is looked for."""
    if len(np.unique(sample(upright))) > _MAX_LABELS:
        return False
    image = upright[np.count_nonzero(upright != upright.flat[0], axis=(1, 2)).argmax()]
    marked = image != upright.flat[0]
    levels = len(np.unique(image))
    flat = marked[:, 1:] & (image[:, 1:] == image[:, :-1])
    return 1 < levels <= _MAX_LABELS and (levels <= 5 or flat.sum() > 0.7 * marked.sum())


def seems_ct(volume: np.ndarray) -> bool:
    """Hounsfield units: air at -1000, most of the body near 0, and bone far above it."""
    values = sample(volume).astype(np.float32)
    body = values[values > -500]
    air = np.mean(np.abs(values + 1000) < 100)
    return bool(air > 0.05 and body.size and np.mean(np.abs(body) < 120) > 0.5 and body.max() > 300)


def seems_t1(upright: np.ndarray) -> bool:
    """White matter is brighter than the cortex in a T1, and no brighter in a FLAIR."""
    if len(upright) < _MIN_SLICES:
        return False
    values = sample(upright).astype(np.float32)
    floor = np.percentile(values, 1)
    threshold = values.mean()
    areas = np.count_nonzero(upright[:, ::4, ::4] > threshold, axis=(1, 2))
    if not areas.any():
        return False
    widest, top = areas.argmax(), np.flatnonzero(areas > 0.3 * areas.max())[-1]
    indices = np.unique(np.round(widest + (top - widest) * np.linspace(0.2, 0.7, 6)).astype(int))
    stride = max(1, max(upright.shape[1:]) // 256)
    contrasts = [
        _deep_over_cortex(upright[index, ::stride, ::stride] - floor, float(threshold - floor)) for index in indices
    ]
    return len(contrasts) > 2 and bool(np.median(contrasts) > _T1_CONTRAST)


def _deep_over_cortex(image: np.ndarray, threshold: float) -> float:
    """Tissue far from any fluid over tissue next to it, in the hemisphere where that is less: a tumour raises it."""
    head = ndimage.binary_fill_holes(ndimage.binary_closing(image > threshold, iterations=3))
    depth = ndimage.distance_transform_edt(head)
    if depth.max() < 10:
        return 1
    inner = depth > 0.25 * depth.max()
    typical = np.median(image[inner])
    tissue = inner & (image > 0.7 * typical) & (image < 1.4 * typical)
    from_fluid = ndimage.distance_transform_edt(image >= 0.6 * typical) / depth.max()
    cortex, deep = tissue & (from_fluid > 0.025) & (from_fluid < 0.06), tissue & (from_fluid > 0.1)
    left = np.arange(image.shape[1]) < head.nonzero()[1].mean()
    sides = [(image[deep & side], image[cortex & side]) for side in (left, ~left)]
    return min(float(np.median(far) / np.median(near)) if min(far.size, near.size) > 20 else 1 for far, near in sides)


def are_neighbours(slices: Sequence[np.ndarray]) -> bool:
    """Whether each slice's detail carries on into the next, as in one head. Any two heads share only their outline."""
    details = [detail for detail in map(_detail, slices) if detail.any()]
    likeness = [float(one @ other) for one, other in pairwise(details)]
    return not likeness or bool(np.median(likeness) >= _MIN_LIKENESS)


def _detail(image: np.ndarray) -> np.ndarray:
    small = np.asarray(Image.fromarray(image.astype(np.float32)).resize((64, 64), Image.Resampling.BOX))
    detail = (small - ndimage.gaussian_filter(small, 4)).ravel()
    return (detail - detail.mean()) / (np.linalg.norm(detail) + 1e-9)

"""What a mask comes to in numbers, as a whole and lesion by lesion."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ..scans.processing import CERTAIN, extent
from ..scans.scan import UNLABELLED, Scan
from .lesions import TOUCHING
from .scores import dice_of, hd95, surface


@dataclass(frozen=True)
class Lesion:
    """Slices count from 1, as overlays do. Millimetres need a header, and scores need ground truth."""

    voxels: int
    volume_ml: float | None
    confidence: float  # The mean probability.
    first_slice: int
    last_slice: int
    centre: tuple[float, ...]  # As an index into the mask.
    centre_mm: tuple[float, ...] | None  # RAS+
    dice: float | None  # Against the true lesions that it overlaps.
    hd95_mm: float | None


@dataclass(frozen=True)
class Measures:
    voxels: int
    volume_ml: float | None
    lesions: list[Lesion]  # Largest first.
    dice: float | None
    hd95_mm: float | None
    truth_ml: float | None
    missed_lesions: int | None


class _Regions:
    """The connected parts of a mask, numbered from 1, and their surfaces in millimetres."""

    def __init__(self, mask: np.ndarray, scored: np.ndarray, millimetres: np.ndarray | None) -> None:
        self.labels, self.count = ndimage.label(mask, TOUCHING)
        self.sizes = np.bincount(self.labels[mask & scored], minlength=self.count + 1)
        edge = surface(mask & scored) if millimetres is not None else np.zeros_like(mask)
        self._owners = self.labels[edge]
        self.points = np.argwhere(edge) if millimetres is None else np.argwhere(edge) @ millimetres.T

    def points_of(self, numbers: np.ndarray | int) -> np.ndarray:
        return self.points[np.isin(self._owners, numbers)]


def measure(scan: Scan, mask: np.ndarray, probability: np.ndarray) -> Measures:
    """`mask` and `probability` are on the scan's grid."""
    truth = scan.truth
    occupied = mask if truth is None else mask | (truth > 0)
    box = _box(occupied)  # Labels take four bytes a voxel, and most of a scan is empty.
    corner = np.array([side.start for side in box])
    affine = scan.affine if scan.voxel_ml else None
    millimetres = None if affine is None or truth is None else affine[:3, :3]
    scored = np.ones_like(mask[box]) if truth is None else truth[box] != UNLABELLED
    found = _Regions(mask[box], scored, millimetres)
    wanted = None if truth is None else _Regions(truth[box] > 0, scored, millimetres)
    numbers = np.arange(1, len(scan.upright(mask)) + 1)[:, None, None]
    slices = scan.stored(np.broadcast_to(numbers, scan.upright(mask).shape))[box]

    def volume(voxels: int) -> float | None:
        return round(voxels * scan.voxel_ml, 3) if scan.voxel_ml else None

    lesions = []
    for number, place in enumerate(ndimage.find_objects(found.labels), start=1):
        own = found.labels[place] == number
        voxels, spanned = int(own.sum()), slices[place][own]
        centre = corner + [side.start for side in place] + np.argwhere(own).mean(axis=0)
        score = distance = None
        if wanted is not None and found.sizes[number]:
            under = wanted.labels[place][own]
            touched = np.unique(under[under > 0])
            score = dice_of(np.count_nonzero(under), found.sizes[number], wanted.sizes[touched].sum())
            distance = hd95(found.points_of(number), wanted.points_of(touched))
        lesions.append(
            Lesion(
                voxels=voxels,
                volume_ml=volume(voxels),
                confidence=round(float(probability[box][place][own].mean()) / CERTAIN, 3),
                first_slice=int(spanned.min()),
                last_slice=int(spanned.max()),
                centre=tuple(centre.round(2).tolist()),
                centre_mm=None if affine is None else tuple((affine[:3] @ [*centre, 1]).round(2).tolist()),
                dice=score,
                hd95_mm=distance,
            )
        )
    lesions.sort(key=lambda lesion: -lesion.voxels)
    voxels = sum(lesion.voxels for lesion in lesions)
    if wanted is None:
        return Measures(voxels, volume(voxels), lesions, None, None, None, None)
    under, true_voxels = wanted.labels[mask[box]], int(wanted.sizes.sum())
    return Measures(
        voxels,
        volume(voxels),
        lesions,
        dice=dice_of(np.count_nonzero(under), found.sizes.sum(), true_voxels),
        hd95_mm=hd95(found.points, wanted.points),
        truth_ml=volume(true_voxels),
        missed_lesions=wanted.count - len(np.unique(under[under > 0])),
    )


def _box(occupied: np.ndarray) -> tuple[slice, ...]:
    """Around all that is occupied, with a voxel to spare, so that only a grid of one slice gives a box of one."""
    if not occupied.any():
        return (slice(0, 1),) * 3
    extents = (extent(occupied.any(axis=others)) for others in ((1, 2), (0, 2), (0, 1)))
    return tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in extents)

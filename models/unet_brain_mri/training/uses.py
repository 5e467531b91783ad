"""The ways in which users run the UNet. Training draws from all of them, and validation scores each."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..scans.processing import Framing
from ..scans.scan import Scan
from .skull import brain_mask


@dataclass(frozen=True)
class Use:
    share: float  # Of the training slices, and of the score that chooses a checkpoint.
    flair_alone: bool = False
    lone: bool = False  # Each slice is a case of its own.
    stripped: bool = False


USES = {
    "three_sequences": Use(0.42),
    "flair_alone": Use(0.22, flair_alone=True),
    "lone_slices": Use(0.08, lone=True),
    "lone_flair_slices": Use(0.08, flair_alone=True, lone=True),
    "skull_stripped": Use(0.12, stripped=True),
    "skull_stripped_flair": Use(0.08, flair_alone=True, stripped=True),
}
AS_GIVEN = {"as_given": Use(1)}


def framings(scan: Scan, size: tuple[int, int], uses: Mapping[str, Use]) -> dict[str, list[Framing]]:
    """For each use, the cases that `scan` makes: one volume, or one per slice."""
    whole = scan.upright(scan.voxels)
    stripped = whole
    if any(use.stripped for use in uses.values()):
        stripped = np.where(brain_mask(scan.upright(scan.flair)), whole, whole.min())
    cases = {}
    for name, use in uses.items():
        voxels = stripped if use.stripped else whole
        if use.flair_alone:
            voxels = voxels[len(voxels) // 2, None]
        parts = np.split(voxels, voxels.shape[1] if use.lone else 1, axis=1)
        cases[name] = [Framing(part, scan.pixel(), size) for part in parts]
    return cases

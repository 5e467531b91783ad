"""Scoring a UNet in training on held-out patients, in each of the ways that users run it."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from scipy.ndimage import label

from .lesions import plain_mask
from .processing import Framing
from .reference import UNet
from .scan import Scan
from .scores import dice, mean

# Whether FLAIR is used alone, and whether each slice is preprocessed alone.
USES = {
    "three_sequences": (False, False),
    "flair_alone": (True, False),
    "lone_slices": (False, True),
    "lone_flair_slices": (True, True),
}


def framer(scan: Scan, use: str, size: tuple[int, int]) -> Callable[[int], tuple[Framing, int]]:
    """A function from a slice's index to its framing and its index there."""
    flair_alone, lone = USES[use]
    voxels = scan.upright(scan.flair[None] if flair_alone else scan.voxels)
    if lone:
        return lambda index: (Framing(voxels[:, [index]], scan.pixel(), size), 0)
    whole = Framing(voxels, scan.pixel(), size)
    return lambda index: (whole, index)


class Validation:
    def __init__(self, scans: Sequence[Scan], size: tuple[int, int]) -> None:
        self._truths = {scan.name: scan.upright(np.asarray(scan.truth)) for scan in scans}
        self._slices = {
            use: {s.name: list(map(framer(s, use, size), range(len(self._truths[s.name])))) for s in scans}
            for use in USES
        }

    def __call__(self, unet: UNet) -> dict[str, Any]:
        """Per use: Dice per patient, its mean, and the share of tumour-free slices that get a mask."""
        masks = {use: {name: _predict(unet, s) for name, s in scans.items()} for use, scans in self._slices.items()}
        report = {use: self._score(masks[use]) for use in USES}
        authors = {name: _authors_dice(mask, self._truths[name]) for name, mask in masks["three_sequences"].items()}
        return {**report, "authors_protocol": {"dice": authors, "mean_dice": mean(authors.values())}}

    def _score(self, masks: dict[str, np.ndarray]) -> dict[str, Any]:
        scores = {name: dice(mask, self._truths[name]) for name, mask in masks.items()}
        marked = (
            float(found.any())
            for name, mask in masks.items()
            for found, truth in zip(mask, self._truths[name], strict=True)
            if not truth.any()
        )
        return {"dice": scores, "mean_dice": mean(scores.values()), "tumour_free_slices_marked": mean(marked)}


@torch.no_grad()
def _predict(unet: UNet, slices: Sequence[tuple[Framing, int]]) -> np.ndarray:
    frames = torch.stack([framing.frame(index) for framing, index in slices])
    logits = torch.cat([unet(chunk.to(unet.conv.weight.device)).cpu() for chunk in frames.split(4)])
    return np.stack([plain_mask(own.probability(one)) for (own, _), one in zip(slices, logits, strict=True)])


def _authors_dice(mask: np.ndarray, truth: np.ndarray) -> float:
    """Their scoring: without the first and last slice, and keeping only the largest connected component."""
    components, count = label(mask[1:-1])
    largest = 1 + np.bincount(components.ravel())[1:].argmax() if count else -1
    return dice(components == largest, truth[1:-1])

"""Scoring a UNet on held-out patients, in each of the ways that users run it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.ndimage import label
from torch import Tensor

from ...common.frames import run_batched
from ..reference import UNet
from ..results.lesions import cleaned_mask, plain_mask
from ..results.scores import dice, mean
from ..scans.processing import Framing
from ..scans.scan import Scan
from .uses import USES, Use, framings

SMALL_PIXELS = 300  # A slice's tumour is small under this area, that of a disc about 2 cm across.


class Validation:
    def __init__(self, scans: Sequence[Scan], size: tuple[int, int], uses: Mapping[str, Use] = USES) -> None:
        self._scans, self._uses = scans, uses
        self._truths = {scan.name: scan.upright(np.asarray(scan.truth)) > 0 for scan in scans}
        self._cases = {scan.name: framings(scan, size, uses) for scan in scans}

    def __call__(self, unet: UNet) -> dict[str, Any]:
        """Per use, the scores of the masks that `ttport segment` gives, and under `plain` without post-processing."""
        report: dict[str, Any] = {}
        for use in self._uses:
            cleaned, plain = self._masks(unet, use)
            report[use] = {**self._score(cleaned), "plain": self._score(plain)}
            if use == "three_sequences":
                authors = {name: _authors_dice(mask, self._truths[name]) for name, mask in plain.items()}
                report["authors_protocol"] = {"dice": authors, "mean_dice": mean(authors.values())}
        return report

    def _masks(self, unet: UNet, use: str) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        cleaned, plain = {}, {}
        for scan in self._scans:
            cases = _predict(unet, self._cases[scan.name][use])
            cleaned[scan.name] = np.concatenate([cleaned_mask(case, scan.spacing())[0] for case in cases])
            plain[scan.name] = plain_mask(np.concatenate(cases))
        return cleaned, plain

    def _score(self, masks: dict[str, np.ndarray]) -> dict[str, Any]:
        scores = {name: dice(mask, self._truths[name]) for name, mask in masks.items()}
        slices = [
            (np.count_nonzero(truth), found.any(), (found & truth).any())
            for name, mask in masks.items()
            for found, truth in zip(mask, self._truths[name], strict=True)
        ]
        return {
            "dice": scores,
            "mean_dice": mean(scores.values()),
            "recall": {name: _recall(mask, self._truths[name]) for name, mask in masks.items()},
            "tumour_free_slices_marked": mean(float(marked) for area, marked, _ in slices if not area),
            "small_tumour_slices_found": mean(float(hit) for area, _, hit in slices if 0 < area < SMALL_PIXELS),
        }


class _Streamed:
    """A UNet as `run_batched` takes one."""

    def __init__(self, unet: UNet) -> None:
        self._unet = unet

    @torch.no_grad()
    def stream(self, frames: Iterable[tuple[Tensor, ...]]) -> Iterator[Tensor]:
        for (batch,) in frames:
            yield self._unet(batch.to(self._unet.conv.weight.device)).cpu()


def _predict(unet: UNet, cases: Sequence[Framing]) -> list[np.ndarray]:
    """Each case's probabilities. The batches are of one size, since a GPU tunes its kernels anew for each."""
    frames = ((case, case.frame(index)) for case in cases for index in range(len(case)))
    results = run_batched(_Streamed(unet), frames, 16 if unet.conv.weight.is_cuda else 1)
    return np.split(np.stack([case.probability(logits) for case, logits in results]), len(cases))


def _recall(mask: np.ndarray, truth: np.ndarray) -> float | None:
    return float(mask[truth].mean()) if truth.any() else None


def _authors_dice(mask: np.ndarray, truth: np.ndarray) -> float:
    """Their scoring: without the first and last slice, and keeping only the largest connected component."""
    components, count = label(mask[1:-1])
    largest = 1 + np.bincount(components.ravel())[1:].argmax() if count else -1
    return dice(components == largest, truth[1:-1])

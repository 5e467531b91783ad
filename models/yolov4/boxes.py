"""The host's share of detection: thresholding and non-maximum suppression (NMS)."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .decode import Decoded
from .media.framing import Placement

NMS_KINDS = ("default", "greedynms", "diounms")
# NMS is quadratic, so only each scale's best candidates enter it.
MAX_CANDIDATES = 3000
_BLOCK = 64  # boxes whose overlaps are computed at once


class Detection(NamedTuple):
    category: int  # the class's number
    score: float
    bbox: tuple[float, float, float, float]  # left, top, width, height, in the photo's pixels
    label: str


@dataclass(frozen=True)
class Nms:
    """Darknet's `nms_kind` and `beta_nms`."""

    kind: str = "default"
    beta: float = 0.6

    def overlap(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """Between boxes with left, top, right and bottom along the first axis."""
        shared = (np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2])).clip(min=0).prod(0)
        iou = shared / ((a[2:] - a[:2]).prod(0) + (b[2:] - b[:2]).prod(0) - shared)
        if self.kind == "default":
            return iou
        # Despite its name, darknet's greedynms is distance-IoU too, with a fixed exponent.
        distance = np.square((a[:2] + a[2:] - b[:2] - b[2:]) / 2).sum(0)
        diagonal = np.square(np.maximum(a[2:], b[2:]) - np.minimum(a[:2], b[:2])).sum(0)
        return iou - (distance / diagonal) ** (self.beta if self.kind == "diounms" else 0.6)


@dataclass(frozen=True)
class Selection:
    """Which of a network's candidates become detections."""

    names: Sequence[str]
    threshold: float
    iou: float
    nms: Nms
    classes: Sequence[int] | None = None  # None for all

    def __call__(self, outputs: Sequence[Decoded], placement: Placement) -> list[Detection]:
        """One frame's detections, best first."""
        found = zip(*map(self._candidates, outputs), strict=True)
        corners, scores, categories = (np.concatenate(parts) for parts in found)
        if not len(scores):
            return []
        # As in darknet, NMS compares whole boxes, in fractions of the photo. They are clipped to it afterwards.
        corners = placement.to_fractions(corners)
        with np.errstate(all="ignore"):  # A box without area overlaps by NaN, which suppresses nothing.
            kept = self._survivors(np.ascontiguousarray(corners.T), scores, categories)
        kept = kept[np.argsort(-scores[kept], kind="stable")]
        boxes = corners[kept].clip(0, 1) * (placement.photo_size[::-1] * 2)
        boxes[:, 2:] -= boxes[:, :2]
        rows = zip(categories[kept].tolist(), scores[kept].tolist(), boxes.tolist(), strict=True)
        return [
            Detection(category, score, tuple(box), self.names[category])
            for category, score, box in rows
            if box[2] > 0 and box[3] > 0
        ]

    def _candidates(self, scale: Decoded) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Corners, scores and classes of what passes the threshold. numpy is much quicker than torch at such sizes."""
        anchors = len(scale[0]) // 2
        centres, sizes, scores = (x.float().numpy().reshape(anchors, len(x) // anchors, -1) for x in scale)
        passed = np.flatnonzero(scores > self.threshold)
        if self.classes is not None:
            passed = passed[np.isin(np.unravel_index(passed, scores.shape)[1], self.classes)]
        if len(passed) > MAX_CANDIDATES:
            passed = passed[np.argpartition(scores.flat[passed], -MAX_CANDIDATES)[-MAX_CANDIDATES:]]
        anchor, category, cell = np.unravel_index(passed, scores.shape)
        centre, half = centres[anchor, :, cell], sizes[anchor, :, cell] / 2
        return np.hstack([centre - half, centre + half]), scores[anchor, category, cell], category

    def _survivors(self, corners: np.ndarray, scores: np.ndarray, categories: np.ndarray) -> np.ndarray:
        """The boxes that no better survivor of their class overlaps by more than `iou`."""
        waiting = np.lexsort((-scores, categories))
        kept = []
        while len(waiting):
            block = waiting[:_BLOCK]
            rivals = waiting[categories[waiting] <= categories[block[-1]]]  # the start of `waiting`, too
            beats = self.nms.overlap(corners[:, block, None], corners[:, None, rivals]) > self.iou
            beats &= categories[block, None] == categories[rivals]
            beaten = np.zeros(len(waiting), bool)
            for row, box in enumerate(block):
                if not beaten[row]:
                    kept.append(box)
                    beaten[: len(rivals)] |= beats[row]
            waiting = waiting[_BLOCK:][~beaten[_BLOCK:]]
        return np.array(kept)

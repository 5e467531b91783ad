"""The host's share of detection: thresholding and non-maximum suppression."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from .decode import ANCHORS_PER_CELL, Decoded

# NMS is quadratic, so only each scale's best candidates enter it.
MAX_CANDIDATES = 3000


class Detection(NamedTuple):
    category: int
    score: float
    bbox: tuple[float, float, float, float]  # left, top, width, height, in the photo's pixels


def select(
    outputs: Sequence[Decoded], size: tuple[int, int], photo_size: tuple[int, int], threshold: float, iou: float
) -> list[Detection]:
    """One frame's detections, best first, with NMS within each class. Both sizes are (height, width)."""
    found = zip(*(_candidates(scale, threshold) for scale in outputs), strict=True)
    corners, scores, categories = (torch.from_numpy(np.concatenate(parts)) for parts in found)
    # Clipped to the photo only afterwards: darknet, too, compares whole boxes.
    kept = batched_nms(corners, scores, categories, iou)
    limits = torch.tensor(photo_size[::-1] * 2)
    boxes = (corners[kept] / torch.tensor(size[::-1] * 2)).clamp(0, 1) * limits
    boxes[:, 2:] -= boxes[:, :2]
    rows = zip(categories[kept].tolist(), scores[kept].tolist(), boxes.tolist(), strict=True)
    return [Detection(category, score, tuple(box)) for category, score, box in rows if box[2] > 0 and box[3] > 0]


def _candidates(scale: Decoded, threshold: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Corners, scores and classes of what passes the threshold. In numpy, which is much quicker at small gathers."""
    centres, sizes, scores = (_by_anchor(x) for x in scale)
    passed = np.flatnonzero(scores > threshold)
    if len(passed) > MAX_CANDIDATES:
        passed = passed[np.argpartition(scores.flat[passed], -MAX_CANDIDATES)[-MAX_CANDIDATES:]]
    anchor, category, cell = np.unravel_index(passed, scores.shape)
    centre, half = centres[anchor, :, cell], sizes[anchor, :, cell] / 2
    return np.hstack([centre - half, centre + half]), scores[anchor, category, cell], category


def _by_anchor(maps: Tensor) -> np.ndarray:
    return maps.float().numpy().reshape(ANCHORS_PER_CELL, len(maps) // ANCHORS_PER_CELL, -1)

"""A check that a device's output is the reference's, so that a silently wrong device is never trusted."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..common.errors import CheckFailed
from ..common.metrics import pcc
from .decode import Decoded, flatten
from .reference import Yolo

# Only plain disagreement counts: the `fast` preset on synthetic weights rightly reaches no more than PCC 0.90.
MIN_SCORE_PCC = 0.8
# A photo with nothing in it has scores that are all rounding noise, with any PCC. Its box sizes still tell.
NEGLIGIBLE_SCORE = 0.1
MAX_MEDIAN_SIZE_ERROR = 0.3


def check_frame(
    network: Yolo, frame: Tensor, outputs: Sequence[Decoded], backend: str, photo: object = "a photo"
) -> float:
    """The PCC of one frame's scores with the float32 network's. Raises `CheckFailed` if the two plainly disagree."""
    with torch.no_grad():
        expected_boxes, expected_scores = flatten(network(frame[None]))
    boxes, scores = flatten([(centres[None], sizes[None], scores[None]) for centres, sizes, scores in outputs])
    score_pcc = pcc(expected_scores, scores)
    both_empty = bool(torch.maximum(scores, expected_scores).max() < NEGLIGIBLE_SCORE)
    size_error = float((boxes[..., 2:] / expected_boxes[..., 2:] - 1).abs().median())
    # Written so that NaN fails.
    if (score_pcc >= MIN_SCORE_PCC or both_empty) and size_error <= MAX_MEDIAN_SIZE_ERROR:
        return score_pcc
    raise CheckFailed(
        f"The {backend} backend disagrees with the float32 reference on {photo}: score PCC {score_pcc:.3f}, "
        f"box sizes off by a median of {size_error:.0%}. `ttport pcc {network.cfg or network.name}` finds the layer."
    )

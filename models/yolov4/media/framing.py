"""From a photo's pixels to the network's input, as darknet does it, and from the input's coordinates back."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

_LUMA = torch.tensor([0.299, 0.587, 0.114])  # BT.601
_BORDER = 0.5


class Placement(NamedTuple):
    """Where a photo lies in the network's input. Each size is (height, width)."""

    photo_size: tuple[int, int]
    fitted_size: tuple[int, int]
    input_size: tuple[int, int]

    def to_fractions(self, corners: np.ndarray) -> np.ndarray:
        """Rows of left, top, right and bottom, from input pixels to fractions of the photo."""
        fitted, whole = (np.array(size[::-1] * 2, np.float32) for size in (self.fitted_size, self.input_size))
        # Darknet keeps the half pixel of an odd border here, though it places the photo on a whole one.
        return (corners - (whole - fitted) / 2) / fitted


@dataclass(frozen=True)
class Framing:
    size: tuple[int, int]
    channels: int = 3
    letter_box: bool = False  # keep the photo's proportions, and fill the rest with grey

    def placement(self, pixels: np.ndarray) -> Placement:
        (height, width), (rows, columns) = pixels.shape[:2], self.size
        if self.letter_box and columns * height < rows * width:
            rows = max(1, height * columns // width)
        elif self.letter_box:
            columns = max(1, width * rows // height)
        return Placement((height, width), (rows, columns), self.size)

    def frame(self, pixels: np.ndarray) -> Tensor:
        """[H, W, 3] bytes to [channels, H, W] in [0, 1]. The resize is bilinear, corner to corner and unsmoothed."""
        fitted = self.placement(pixels).fitted_size
        image = torch.from_numpy(np.require(pixels, requirements=["C", "W"])).permute(2, 0, 1)
        if image.shape[1:] != fitted:
            image = interpolate(image[None], fitted, mode="bilinear", align_corners=True)[0]
        # numpy reorders, converts and scales in one pass, where torch takes three.
        frame = torch.from_numpy(np.divide(image.numpy(), 255, dtype=np.float32, order="C"))
        if self.channels == 1:
            frame = torch.tensordot(_LUMA, frame, 1)[None]
        if fitted == self.size:
            return frame
        rows, columns = (whole - part for whole, part in zip(self.size, fitted, strict=True))
        return pad(frame, (columns // 2, columns - columns // 2, rows // 2, rows - rows // 2), value=_BORDER)

"""From a scan's slices to the network's input, and from its logits back to the slices' own pixels."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from ..reference import SIZE
from .scan import Scan

BACKGROUND = 0.1
PERCENTILES = (10, 99)
CERTAIN = 255

_SAMPLES = 100_000  # Intensity statistics come from an even grid of about this many voxels.
_PEAK_LIMIT = 3  # Times the 99.9th percentile. Brighter voxels are artefacts, and must not set the scale.


class Framing:
    """The authors' preprocessing of one volume, applied a slice at a time.

    Each sequence is first brought to 0..1, as in the training data. Then: zero the background, crop to the head,
    pad square, resize to 256, clip to the percentiles and standardise each channel. A larger `size` is filled with
    background, since the network knows heads at one scale only.
    """

    def __init__(self, voxels: np.ndarray, pixel: tuple[float, float] = (1, 1), size: tuple[int, int] = SIZE) -> None:
        """`voxels` is [1 or 3 sequences, slices, rows, columns]; `pixel` is a pixel's height and width."""
        self._voxels, self._size = voxels, size
        stride = max(1, round(math.sqrt(voxels[0].size / _SAMPLES)))
        brightest = voxels.max(axis=1).astype(np.float32)
        sample = voxels[..., ::stride, ::stride].reshape(len(voxels), -1).astype(np.float32)
        floor, bright = np.percentile(sample, (1, 99.9), axis=1).astype(np.float32)
        span = brightest.max(axis=(1, 2)) - floor
        span = np.where(bright > floor, np.minimum(span, _PEAK_LIMIT * (bright - floor)), span)
        self._floor = floor[:, None, None]
        self._gain = (1 / np.where(span > 0, span, np.float32(np.inf)))[:, None, None]

        head = self._cleaned(brightest).any(dim=0).numpy()
        self.blank = not head.any()
        self._crop = (..., extent(head.any(axis=1)), extent(head.any(axis=0)))
        millimetres = np.multiply(head[self._crop].shape, pixel)
        side = min(*size, *SIZE)
        height, width = (max(1, round(side * length / millimetres.max())) for length in millimetres)
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        self._fitted = (height, width)
        self._window = (..., slice(top, top + height), slice(left, left + width))
        self._padding = (left, size[1] - width - left, top, size[0] - height - top)

        cropped = voxels[self._crop][..., ::stride, ::stride]
        values = self._cleaned(cropped.reshape(len(voxels), 1, -1)).flatten(1)
        values = pad(values, (0, round(values.shape[1] * (side**2 / (height * width) - 1))))
        self._low, self._high = map(float, np.percentile(values.numpy(), PERCENTILES))
        deviation, mean = torch.std_mean(values.clamp(self._low, self._high), dim=1)
        self._mean, self._deviation = mean[:, None, None], deviation.clamp(min=1e-3)[:, None, None]

    @classmethod
    def of(cls, scan: Scan, size: tuple[int, int]) -> "Framing":
        return cls(scan.upright(scan.voxels), scan.pixel(), size)

    def __len__(self) -> int:
        return self._voxels.shape[1]

    def frame(self, index: int) -> Tensor:
        """Slice `index` as the network's input, [3, height, width]. FLAIR stands in for missing sequences."""
        image = self._fit(self._cleaned(self._voxels[:, index][self._crop]))
        return image.clamp_(self._low, self._high).sub_(self._mean).div_(self._deviation).expand(3, -1, -1)

    def target(self, mask: np.ndarray) -> Tensor:
        """A slice's true mask in the network's frame, [1, height, width], for training."""
        return self._fit(torch.from_numpy(mask[None][self._crop].astype(np.float32)))

    def probability(self, logits: Tensor) -> np.ndarray:
        """Logits [1, height, width] as probabilities over the slice's own pixels, in 255ths to take one byte each."""
        levels = np.zeros(self._voxels.shape[2:], dtype=np.uint8)
        if not self.blank:
            fitted = _resize(logits[self._window].float(), levels[self._crop].shape)[0]
            levels[self._crop] = fitted.sigmoid().mul_(CERTAIN).round_().numpy()
        return levels

    def picture(self, index: int) -> np.ndarray:
        """Slice `index` of the FLAIR sequence for display, in 0..1."""
        flair = len(self._voxels) // 2
        scaled = (self._voxels[flair, index].astype(np.float32) - self._floor[flair]) * self._gain[flair]
        return np.clip(scaled / min(1, 1.25 * self._high or 1), 0, 1)

    def _cleaned(self, images: np.ndarray) -> Tensor:
        scaled = (images.astype(np.float32, order="C") - self._floor) * self._gain
        # The margin keeps rounding from deciding for an integer grey level that is exactly a tenth of the peak.
        return torch.threshold_(torch.from_numpy(scaled), BACKGROUND - 1e-5, 0)

    def _fit(self, image: Tensor) -> Tensor:
        return pad(_resize(image, self._fitted), self._padding)


def _resize(image: Tensor, shape: tuple[int, ...]) -> Tensor:
    shrinks = max(old / new for old, new in zip(image.shape[1:], shape, strict=True)) > 1.5
    return interpolate(image[None], shape, mode="bilinear", antialias=shrinks)[0]


def extent(occupied: np.ndarray) -> slice:
    """From the first true element to the last; everything if there is none."""
    return slice(int(occupied.argmax()), len(occupied) - int(occupied[::-1].argmax()))

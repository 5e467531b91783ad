"""Pictures of a slice with its outlines."""

import numpy as np
from PIL import Image

# Overlays are palette images, which are quick to compress: greys, then the two outlines.
_GREYS = 128
_TRUTH, _FOUND = _GREYS, _GREYS + 1
_PALETTE = bytes([2 * grey for grey in range(_GREYS) for _ in "RGB"] + [0, 200, 255] + [255, 60, 30])


def overlay(
    picture: np.ndarray, found: np.ndarray, truth: np.ndarray | None, pixel: tuple[float, float]
) -> Image.Image:
    """`picture` is in 0..1, and `pixel` is the height and width of its pixels, which are made square."""
    pixels = (picture * (_GREYS - 1)).astype(np.uint8)
    for mask, colour in ((truth, _TRUTH), (found, _FOUND)):
        if mask is not None and mask.any():
            padded = np.pad(mask, 1)
            inner = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
            pixels[mask & ~inner] = colour
    image = Image.fromarray(pixels)
    image.putpalette(_PALETTE)
    height, width = np.minimum(np.divide(pixel, min(pixel)), 16)
    return image.resize((round(image.width * width), round(image.height * height)), Image.Resampling.NEAREST)

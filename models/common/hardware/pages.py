"""Images as the device holds them: a row for each pixel. numpy has no bfloat16, so uint16 holds its bits."""

import numpy as np

DRAM_PAGE, TABLE_PAGE = 2048, 1024  # bytes. A short table has shorter pages.


def bfloat16_bits(values: np.ndarray) -> np.ndarray:
    """Rounded to the nearest, and ties to even."""
    if values.dtype == np.uint16:
        return values
    bits = np.where(np.isnan(values), np.float32("nan"), values).astype(np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16)


def as_float32(values: np.ndarray) -> np.ndarray:
    return (values.astype(np.uint32) << 16).view(np.float32) if values.dtype == np.uint16 else values


def laid_out(image: np.ndarray, columns: int, size: int) -> np.ndarray:
    """An NCHW array as `size` values: a row of `columns` for each pixel, with zeros for the rest."""
    n, c, h, w = image.shape
    pages = np.zeros(size, image.dtype)
    pixels = pages[: n * h * w * columns].reshape(n, h, w, columns)
    if c <= 4:  # numpy is several times quicker over whole planes than over so short a last axis
        for channel in range(c):
            pixels[..., channel] = image[:, channel]
    else:
        pixels[..., :c] = image.transpose(0, 2, 3, 1)
    return pages


def as_image(rows: np.ndarray, shape: tuple[int, ...], columns: int) -> np.ndarray:
    """The reverse, as a view."""
    n, c, h, w = shape
    return rows.reshape(-1)[: n * h * w * columns].reshape(n, h, w, columns)[..., :c].transpose(0, 3, 1, 2)

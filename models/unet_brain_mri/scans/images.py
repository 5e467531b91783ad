"""Slices held as image files: 8 or 16 bit or float, grey or three channels, one page or many."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from PIL import Image, ImageOps

from ...common.errors import InputError
from .appearance import are_neighbours
from .scan import MAX_SIDE, Reject, Scan, check_shape, check_values, reading, skipping
from .sources import split_number

# Formats for pictures, which come as collections far more often than as volumes. Other files need more evidence.
_PICTURES = (".jpg", ".jpeg", ".webp")
_MIN_COLLECTION = 8
_JUDGED = 9

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # `reading` reports damage, once.


def read_pages(path: Path) -> np.ndarray:
    """An image file as [channels, pages, height, width], with one channel or three. Alpha is dropped."""
    with reading(path, "image"):
        with path.open("rb") as file:
            is_tiff = file.read(2) in (b"II", b"MM")
        pages = _tiff(path) if is_tiff else np.atleast_3d(_picture(path))[None]
    channels = 3 if pages.shape[-1] >= 3 else 1
    return check_values(path, np.moveaxis(pages[..., :channels], -1, 0))


def read_images(name: str, files: Sequence[Path], reject: Reject, check_neighbours: bool = True) -> Iterator[Scan]:
    """Files of one size and depth stack into a volume, in the order given, unless they show unrelated slices.

    A multi-page file is its own volume.
    """
    if check_neighbours and _are_unrelated(files):
        for path in files:
            yield from read_images(f"{name}/{path.stem}", [path], reject)
        return
    stacks: dict[object, list[tuple[Path, np.ndarray]]] = defaultdict(list)
    for path in files:
        with skipping(reject):
            pages = read_pages(path)
            if pages.shape[1] > 1:
                yield Scan(_part(name, path, len(files)), pages, [path], pages={path: list(range(pages.shape[1]))})
                continue
            stacks[pages.shape[2:], pages.dtype].append((path, pages))
        for stack in stacks.values():
            check_shape(path.parent, (len(stack), *np.delete(stack[0][1].shape, 1)))
    for stack in stacks.values():
        paths, slices = zip(*stack, strict=True)
        shape = max(pages.shape for pages in slices)
        voxels = np.concatenate([np.broadcast_to(pages, shape) for pages in slices], axis=1)
        places = {path: [index] for index, path in enumerate(paths)}
        yield Scan(_part(name, paths[0], len(stacks)), voxels, list(paths), pages=places, warnings=_gaps(paths))


def _are_unrelated(files: Sequence[Path]) -> bool:
    """Judged on a few from the middle, where a head's slices have most detail."""
    if len(files) < (2 if files[0].suffix.lower() in _PICTURES else _MIN_COLLECTION):
        return False
    start, slices = max(0, (len(files) - _JUDGED) // 2), []
    for path in files[start : start + _JUDGED]:
        with suppress(InputError):  # It is reported when it is read for good.
            pages = read_pages(path)
            slices.append(pages[len(pages) // 2, 0].copy())
    return not are_neighbours(slices)


def _part(name: str, first: Path, parts: int) -> str:
    return name if parts == 1 else f"{name}/{first.stem}"


def _gaps(paths: Sequence[Path]) -> list[str]:
    """A warning if the files' numbers skip some. Every second or tenth number is no gap."""
    steps = np.diff([split_number(path)[1] or 0 for path in paths]).tolist()
    skips = [path.name for path, step in zip(paths, steps, strict=False) if step > min(steps)]
    return [f"The slices' numbers have {len(skips)} gaps, the first after {skips[0]}."] if skips else []


def _picture(path: Path) -> np.ndarray:
    try:
        image = Image.open(path)
    except Image.DecompressionBombError:
        raise InputError(f"{path} is too large. The limit is {MAX_SIDE} pixels along an axis.") from None
    with image:
        check_shape(path, image.size)
        if image.format == "PNG" and image.mode in ("RGB", "RGBA"):  # Pillow would drop the low byte of 16 bits.
            return imagecodecs.png_decode(path.read_bytes())
        upright = ImageOps.exif_transpose(image)
        return np.asarray(upright if upright.mode in ("L", "I", "I;16") else upright.convert("RGB"))


def _tiff(path: Path) -> np.ndarray:
    """[pages, height, width, channels]. Pages that were appended one by one are each a series of their own."""
    with tifffile.TiffFile(path) as tiff:
        series = [part for part in tiff.series if not part.keyframe.is_reduced]
        if len({part.shape for part in series}) > 1:
            raise InputError(f"{path} has pages of different sizes. Save each volume in a file of its own.")
        check_shape(path, (len(series), *series[0].shape))
        pages = np.stack([part.asarray(maxworkers=1) for part in series])  # Threads cost more than a slice's strips.
        axes, first = "Q" + series[0].axes, tiff.pages.first
        if _announces_more(tiff):
            raise EOFError
        if first.photometric == tifffile.PHOTOMETRIC.PALETTE:
            pages, axes = np.asarray(first.colormap).T[pages], axes + "S"
        elif first.photometric == tifffile.PHOTOMETRIC.MINISWHITE:
            pages = ~pages
    channel = max(axes.find("S"), axes.find("C"))
    if channel < 0 and pages.ndim == 5 and pages.shape[2] == 3:
        channel = 2
    pages = pages[..., None] if channel < 0 else np.moveaxis(pages, channel, -1)
    if pages.shape[-1] not in (1, 3) and not first.extrasamples:
        raise InputError(f"{path} has {pages.shape[-1]} channels: expected FLAIR, or pre-contrast, FLAIR and post.")
    return pages.reshape(-1, *pages.shape[-3:])


def _announces_more(tiff: tifffile.TiffFile) -> bool:
    """Whether the last page points to another: tifffile reads a truncated stack as a shorter one."""
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    return tiff.filehandle.read(tiff.tiff.offsetsize) != bytes(tiff.tiff.offsetsize)

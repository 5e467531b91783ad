"""Writing masks and overlays, laid out like the inputs, without replacing anything of the user's."""

from collections.abc import Sequence
from pathlib import Path

import nibabel
import numpy as np
import tifffile
from PIL import Image

from ...common.errors import InputError
from ...common.files import atomic, write_text
from ..scans.discovery import OUTPUT_FOLDERS, OUTPUT_MARKER, common_folder, stem
from ..scans.nifti import mask_image
from ..scans.processing import Framing
from ..scans.scan import Scan

# Overlays are palette images, which are quick to compress: greys, then the two outlines.
_GREYS = 128
_TRUTH, _FOUND = _GREYS, _GREYS + 1
_PALETTE = bytes([2 * grey for grey in range(_GREYS) for _ in "RGB"] + [0, 200, 255] + [255, 60, 30])


class Outputs:
    def __init__(self, out: Path, inputs: Sequence[Path]) -> None:
        """Refuses a folder where results could replace an input, a ground-truth mask or any file not ours."""
        self.summary = out / "summary.json"
        self._marker = out / OUTPUT_MARKER
        self._masks, self._overlays = (out / name for name in OUTPUT_FOLDERS)
        self._root = common_folder(inputs)
        self._taken: set[str] = set()
        if out.exists() and not out.is_dir():
            raise InputError(f"--out {out} is a file, not a folder.")
        for ours in (self._masks, self._overlays, self.summary):
            for path in inputs:
                if path.resolve().is_relative_to(ours.resolve()):
                    raise InputError(f"The input {path} lies where results go, in {ours}. Choose another --out.")
            if not self._marker.exists() and (ours.is_file() or any(ours.glob("*"))):
                raise InputError(f"{ours} exists and was not written by ttport segment. Choose another --out.")

    def write(self, scan: Scan, framing: Framing, mask: np.ndarray) -> Path:
        """Write `mask`, which is on the scan's grid, and return the overlay with the most tumour."""
        if not self._taken:
            write_text(self._marker, "ttport segment may replace files in masks/ and overlays/ here.\n")
            self.summary.unlink(missing_ok=True)  # If this run is cut short, an older summary must not describe it.
        names = {file: self._name(file) for file in scan.files}
        self._write_masks(scan, mask, names)
        found = scan.upright(mask)
        truth = None if scan.truth is None else scan.upright(scan.truth)
        paths = [self._overlays / f"{name}.png" for name in _slice_names(scan, names)]
        for index, path in enumerate(paths):
            picture = _overlay(framing.picture(index), found[index], None if truth is None else truth[index] > 0)
            _save_png(_square_pixels(picture, scan.pixel()), path)
        return paths[found.sum(axis=(1, 2)).argmax() if found.any() else len(paths) // 2]

    def _write_masks(self, scan: Scan, mask: np.ndarray, names: dict[Path, str]) -> None:
        first = names[scan.files[0]]
        if scan.nifti is not None:
            suffix = scan.files[0].name.removeprefix(stem(scan.files[0])).lower()
            self._write_nifti(scan, mask, first + suffix)
            return
        for file, indices in scan.pages().items():
            pages = mask[indices].astype(np.uint8) * 255
            if len(pages) == 1:
                _save_png(Image.fromarray(pages[0]), self._masks / f"{names[file]}.png")
            else:
                with atomic(self._masks / f"{names[file]}.tif") as scratch:
                    tifffile.imwrite(scratch, pages, photometric="minisblack", compression="zlib")
        if scan.voxel_ml and len(mask) > 1:  # A PNG cannot say where a DICOM slice lies.
            self._write_nifti(scan, mask, f"{self._name(scan.files[0].with_name('series.nii.gz'))}.nii.gz")

    def _write_nifti(self, scan: Scan, mask: np.ndarray, name: str) -> None:
        with atomic(self._masks / name) as scratch:
            nibabel.save(mask_image(scan, mask), scratch)

    def _name(self, file: Path) -> str:
        """The input's path from the inputs' common folder, without its suffix unless another input has that stem."""
        path = file.relative_to(self._root) if file.is_absolute() else file
        name = str(path.with_name(stem(path)))
        while name.casefold() in self._taken:
            name += path.suffix or "_"
        self._taken.add(name.casefold())
        return name


def _slice_names(scan: Scan, names: dict[Path, str]) -> list[str]:
    """A slice with a file of its own takes its name. Others are numbered, in a folder named after the first file."""
    indices = scan.upright(np.broadcast_to(np.arange(scan.grid[0])[:, None, None], scan.grid))
    if len(names) == scan.grid[0] == len(indices) and indices[0].min() == indices[0].max() and scan.nifti is None:
        return [names[scan.files[index]] for index in indices[:, 0, 0]]
    return [f"{names[scan.files[0]]}/{number:04}" for number in range(1, len(indices) + 1)]


def _overlay(picture: np.ndarray, found: np.ndarray, truth: np.ndarray | None) -> Image.Image:
    pixels = (picture * (_GREYS - 1)).astype(np.uint8)
    for mask, colour in ((truth, _TRUTH), (found, _FOUND)):
        if mask is not None and mask.any():
            padded = np.pad(mask, 1)
            inner = padded[:-2, 1:-1] & padded[2:, 1:-1] & padded[1:-1, :-2] & padded[1:-1, 2:]
            pixels[mask & ~inner] = colour
    image = Image.fromarray(pixels)
    image.putpalette(_PALETTE)
    return image


def _square_pixels(image: Image.Image, pixel: tuple[float, float]) -> Image.Image:
    height, width = np.minimum(np.divide(pixel, min(pixel)), 16)
    return image.resize((round(image.width * width), round(image.height * height)), Image.Resampling.NEAREST)


def _save_png(image: Image.Image, path: Path) -> None:
    with atomic(path) as scratch:
        image.save(scratch, compress_level=1)

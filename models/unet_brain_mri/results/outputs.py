"""Writing a run's results, laid out like its inputs."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from ..scans.processing import CERTAIN, Framing
from ..scans.scan import Scan
from ..scans.sources import common_folder, stem
from ..scans.volumes import result_suffix, write_volume
from .dicom_seg import NoSeg, dicom_seg
from .folder import CASES, LESIONS, PAGE, SUMMARY, Folder
from .overlays import overlay
from .page import Slides, cohort_page
from .segmentation import Segmentation
from .summary import CaseSummary, Summary, cases_csv, lesions_csv


class Outputs:
    def __init__(self, folder: Folder, inputs: Sequence[Path], probabilities: bool, seg: bool) -> None:
        self._folder, self._root = folder, common_folder(inputs)
        self._probabilities, self._seg = probabilities, seg
        self._taken: set[str] = set()
        self._slides: list[Slides] = []

    def write_case(self, scan: Scan, framing: Framing, result: Segmentation) -> CaseSummary:
        names = {file: self._name(file) for file in scan.files}
        # A PNG cannot say where a DICOM slice lies, so the series is also written whole.
        series = self._name(scan.files[0].with_name("series.dcm")) if scan.format == "dicom" else ""
        with self._folder.case():
            self._write_map("masks", scan, result.mask.view(np.uint8), 1, names, series)
            if self._probabilities:
                self._write_map("probabilities", scan, result.levels, CERTAIN, names, series)
            if self._seg and series:
                self._write_seg(scan, result, series)
            slides = self._write_overlays(scan, framing, result.mask, names)
        self._slides.append(slides)
        return CaseSummary.of(result, len(framing), scan.sequences, str(self._folder.path / slides.best))

    def write_reports(self, summary: Summary) -> None:
        self._folder.write_text(CASES, cases_csv(summary.cases))
        self._folder.write_text(LESIONS, lesions_csv(summary.cases))
        self._folder.write_text(PAGE, cohort_page(summary, self._slides))
        self._folder.write_text(SUMMARY, json.dumps(asdict(summary), indent=2) + "\n")

    def _write_map(
        self, kind: str, scan: Scan, values: np.ndarray, top: int, names: dict[Path, str], series: str
    ) -> None:
        """Write `values`, from 0 to `top`, in the input's format: from 0 to 1 in a volume, and to 255 in an image."""
        whole = names[scan.files[0]] + result_suffix(scan.files[0]) if scan.format == "volume" else None
        if series and scan.voxel_ml and len(values) > 1:
            whole = f"{series}.nii.gz"
        if whole:
            with self._folder.writing(f"{kind}/{whole}") as scratch:
                write_volume(scan, values, scratch, 1 / top)
        for file, indices in scan.pages.items():
            pages = values[indices] * (255 // top)
            if len(pages) == 1:
                self._write_png(Image.fromarray(pages[0]), f"{kind}/{names[file]}.png")
            else:
                with self._folder.writing(f"{kind}/{names[file]}.tif") as scratch:
                    tifffile.imwrite(scratch, pages, photometric="minisblack", compression="zlib")

    def _write_seg(self, scan: Scan, result: Segmentation, series: str) -> None:
        try:
            content = dicom_seg(scan, result.mask)
        except NoSeg as reason:
            result.warnings.append(f"No DICOM SEG was written: {reason}")
        else:
            with self._folder.writing(f"seg/{series}.dcm") as scratch:
                scratch.write_bytes(content)

    def _write_overlays(self, scan: Scan, framing: Framing, mask: np.ndarray, names: dict[Path, str]) -> Slides:
        found, pixel = scan.upright(mask), scan.pixel()
        truth = None if scan.truth is None else scan.upright(scan.truth)
        paths = [f"overlays/{name}.png" for name in _slice_names(scan, names)]
        for index, path in enumerate(paths):
            wanted = None if truth is None else truth[index] > 0
            self._write_png(overlay(framing.picture(index), found[index], wanted, pixel), path)
        areas = [np.count_nonzero(one) for one in found]
        return Slides.of(paths, int(np.argmax(areas)) if any(areas) else len(paths) // 2)

    def _write_png(self, image: Image.Image, name: str) -> None:
        with self._folder.writing(name) as scratch:
            image.save(scratch, compress_level=1)

    def _name(self, file: Path) -> str:
        """The input's path from the inputs' common folder, without its suffix unless another input has that stem."""
        path = file.relative_to(self._root) if file.is_absolute() else file
        name = first = path.with_name(stem(path) or path.name).as_posix()
        number = 1
        while name.casefold() in self._taken:
            name = first + path.suffix if number == 1 and path.name != "series.dcm" else f"{first}-{number}"
            number += 1
        self._taken.add(name.casefold())
        return name


def _slice_names(scan: Scan, names: dict[Path, str]) -> list[str]:
    """A slice with a file of its own takes its name. Others are numbered, in a folder named after the first file."""
    indices = scan.upright(np.broadcast_to(np.arange(scan.grid[0])[:, None, None], scan.grid))
    own = {pages[0]: names[file] for file, pages in scan.pages.items() if len(pages) == 1}
    if indices[0].min() != indices[0].max():  # The files hold other slices than the axial ones.
        own = {}
    folder = names[scan.files[0]]
    return [own.get(int(index), f"{folder}/{number:04}") for number, index in enumerate(indices[:, 0, 0], start=1)]

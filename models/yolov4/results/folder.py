"""The output folder of one run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ...common.errors import InputError
from ...common.files import atomic
from ..boxes import Detection
from ..datasets.coco import read_coco
from ..detector import Detector
from ..media.recording import recording
from ..media.sources import Source
from ..media.video import Picture
from ..weights import SYNTHETIC
from .coco import CocoResults
from .drawing import draw
from .labels import LabelFiles
from .lists import json_lines, json_list, record
from .naming import drawing_name, short_names

FORMATS = ("coco", "yolo")

Write = Callable[[Picture, np.ndarray, Sequence[Detection]], None]


@dataclass(frozen=True)
class Wanted:
    """What to write, and where."""

    out: Path
    draw: bool = True
    formats: Sequence[str] = ()
    annotations: Path | None = None  # whose ids the COCO results take

    def __post_init__(self) -> None:
        for name in set(self.formats).difference(FORMATS):
            raise InputError(f"Unknown format '{name}'. Choose from: {', '.join(FORMATS)}.")


class ResultFolder:
    """Names that clash are refused here, before anything runs. Each file appears whole or not at all."""

    def __init__(self, wanted: Wanted, sources: Sequence[Source], detector: Detector) -> None:
        self._out, self._names = wanted.out, short_names(sources)
        self.drawings = {
            source: wanted.out / drawing_name(source, name) for source, name in self._names.items() if wanted.draw
        }
        synthetic = detector.network.origin == SYNTHETIC
        self._notice = f"Weights: {detector.weights}" if synthetic else None
        self._marks = {"weights": SYNTHETIC} if synthetic else {}
        self._coco = self._labels = None
        if "coco" in wanted.formats or wanted.annotations:
            annotations = read_coco(wanted.annotations) if wanted.annotations else None
            self._coco = CocoResults(self._names, detector.selection, annotations)
        self._check_inputs(wanted.annotations)
        if "yolo" in wanted.formats:
            self._labels = LabelFiles(wanted.out / "yolo", self._names, detector.names)

    def _check_inputs(self, annotations: Path | None) -> None:
        inputs = {source.path.resolve() for source in self._names if not source.is_live}
        for source, drawing in self.drawings.items():
            if drawing.resolve() in inputs:
                raise InputError(f"The drawing of {source} would replace the input {drawing}. Choose another --out.")
        if annotations and annotations.resolve() == (self._out / "coco_results.json").resolve():
            raise InputError(f"The COCO results would replace the input {annotations}. Choose another --out.")

    @contextmanager
    def opened(self) -> Iterator[None]:
        with ExitStack() as files:
            self._append = files.enter_context(json_list(self._out / "detections.json"))
            if self._coco:
                self._append_coco = files.enter_context(json_list(self._out / "coco_results.json"))
            yield

    @contextmanager
    def writer(self, source: Source) -> Iterator[Write]:
        """Yield a function that takes the source's pictures, one by one."""
        if source.kind == "photo":
            yield self._write_photo
            return
        with ExitStack() as files:
            name = self._names[source]
            append = files.enter_context(json_lines(self._out / name.with_name(f"{name.name}.jsonl")))
            add_frame = files.enter_context(recording(self.drawings[source])) if self.drawings else None

            def write(picture: Picture, pixels: np.ndarray, detections: Sequence[Detection]) -> None:
                assert picture.frame
                when = {"frame": picture.frame.number, "time": round(picture.frame.time, 6)}
                records = self._write_lists(picture, pixels, detections, when)
                append([{**when, "detections": records, **self._marks}])
                if add_frame:
                    add_frame(picture.frame, partial(self._drawn_pixels, pixels, detections))

            yield write

    def _write_photo(self, picture: Picture, pixels: np.ndarray, detections: Sequence[Detection]) -> None:
        self._write_lists(picture, pixels, detections, {})
        if self.drawings:
            with atomic(self.drawings[picture.source]) as scratch:
                self._drawn(pixels, detections).save(scratch, quality=90, compress_level=1)

    def _write_lists(
        self, picture: Picture, pixels: np.ndarray, detections: Sequence[Detection], when: dict[str, Any]
    ) -> list[dict[str, Any]]:
        records, file = list(map(record, detections)), str(picture.source)
        self._append({"file": file, **when, **each, **self._marks} for each in records)
        if self._coco:
            self._append_coco(self._coco.records(picture, detections))
        if self._labels:
            self._labels.write(picture, pixels.shape, detections)
        return records

    def _drawn(self, pixels: np.ndarray, detections: Sequence[Detection]) -> Image.Image:
        draw(photo := Image.fromarray(pixels), detections, self._notice)
        return photo

    def _drawn_pixels(self, pixels: np.ndarray, detections: Sequence[Detection]) -> np.ndarray:
        return np.asarray(self._drawn(pixels, detections))

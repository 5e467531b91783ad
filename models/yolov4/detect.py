"""Photos in, drawn photos and `detections.json` out."""

import json
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from PIL import Image
from typer import format_filename

from ..common.errors import InputError
from ..common.files import atomic, write_text
from ..common.frames import progress, run_batched
from ..common.settings import Settings
from ..common.spot_checks import SpotChecks
from .agreement import check_frame
from .boxes import Detection, select
from .darknet.names import class_names
from .device import TtYolov4
from .media.drawing import draw
from .media.photos import SUFFIXES, find_photos, read_photo, to_frame
from .reference import Yolo, check_size
from .weights import SYNTHETIC, describe, load_yolo

_LISTED = 10  # Up to this many photos have their detections printed.


@dataclass(frozen=True)
class Job:
    model: str
    weights: str | None
    cfg: Path | None
    names: Path | None
    size: tuple[int, int] | None
    batch: int
    threshold: float
    iou: float
    draw: bool
    out: Path


@dataclass
class Summary:
    """What `summary.json` holds."""

    model: str
    weights: str
    backend: str = ""
    score_pcc: float | None = None  # of the first photo, against the reference
    checked: int = 0  # photos that were compared with the reference
    photos: int = 0
    detections: int = 0
    errors: list[str] = field(default_factory=list)

    def refuse(self, error: InputError) -> None:
        self.errors.append(str(error))
        print(f"ttport: {error}", file=sys.stderr)


def detect(inputs: Sequence[Path], job: Job, settings: Settings) -> Summary:
    """Detect in every photo that can be read. The others are reported, and listed in the summary."""
    if job.size:
        check_size(job.size)
    summary = Summary(job.model, describe(job.weights))
    paths = find_photos(inputs, job.out, summary.refuse)
    drawings = _drawing_paths(paths, job.out) if job.draw else {}
    photos = _readable(paths, summary)
    # Loading weights and opening a device take a while, so find out first whether there is anything to do.
    if (first := next(photos, None)) is None:
        return summary
    network = load_yolo(job.model, job.weights, job.cfg)
    names = class_names(job.names, network.classes)
    results = _run(network, chain([first], photos), job, settings, summary)
    with closing(results), _json_list(job.out / "detections.json") as write:
        for path, photo, found in progress(results, "Detecting", len(paths)):
            records = [_record(path, detection, names, job.weights) for detection in found]
            write(records)
            if len(paths) <= _LISTED:
                print(_listing(path, records))
            if job.draw:
                draw(photo, found, names, f"Weights: {summary.weights}" if job.weights == SYNTHETIC else None)
                _save(photo, drawings[path])
            summary.photos += 1
            summary.detections += len(found)
    write_text(job.out / "summary.json", json.dumps(asdict(summary), indent=2) + "\n")
    return summary


def _readable(paths: Iterable[Path], summary: Summary) -> Iterator[tuple[Path, Image.Image]]:
    for path in paths:
        try:
            yield path, read_photo(path)
        except InputError as error:
            summary.refuse(error)


def _run(
    network: Yolo, photos: Iterable[tuple[Path, Image.Image]], job: Job, settings: Settings, summary: Summary
) -> Generator[tuple[Path, Image.Image, list[Detection]], None, None]:
    size = job.size or network.SIZE
    frames = (((path, photo), to_frame(photo, size)) for path, photo in photos)
    with (
        TtYolov4(network, size=size, batch=job.batch, settings=settings) as net,
        closing(run_batched(net, frames, job.batch)) as results,
    ):
        summary.backend = net.backend
        checks = SpotChecks()
        for (path, photo), outputs in results:
            if net.backend != "reference" and checks.due:
                found = checks.run(partial(check_frame, network, to_frame(photo, size), outputs, net.backend, path))
                summary.score_pcc = found if summary.score_pcc is None else summary.score_pcc
                summary.checked = checks.count
            yield path, photo, select(outputs, size, (photo.height, photo.width), job.threshold, job.iou)


def _drawing_paths(paths: Sequence[Path], out: Path) -> dict[Path, Path]:
    """`a/b.jpg` is drawn as `a/b_detected.jpg`, with as much of its path as tells it from the other photos."""
    absolute = {path: Path(os.path.normpath(path.absolute())) for path in paths if path.is_file()}
    if not absolute:
        return {}
    common = os.path.commonpath([path.parent for path in absolute.values()])
    inputs = {path.resolve() for path in absolute}
    drawings = {}
    for path, full in absolute.items():
        suffix = path.suffix if path.suffix.lower() in SUFFIXES else f"{path.suffix}.jpg"
        drawings[path] = out / full.relative_to(common).with_name(f"{path.stem}_detected{suffix}")
        if drawings[path].resolve() in inputs:
            raise InputError(f"The drawing of {path} would replace the input {drawings[path]}. Choose another --out.")
    return drawings


def _save(photo: Image.Image, path: Path) -> None:
    photo.info.clear()  # A colour profile or transparent colour from before the conversion to RGB no longer holds.
    with atomic(path) as scratch:
        photo.save(scratch, quality=90, compress_level=1)


@contextmanager
def _json_list(path: Path) -> Iterator[Callable[[Iterable[object]], None]]:
    """Yield a function that appends to a JSON list on disk, so that a long run holds no results in memory."""
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        separators = chain(["\n"], repeat(",\n"))
        file.write("[")
        yield lambda items: file.writelines(next(separators) + json.dumps(item) for item in items)
        file.write("\n]\n")


def _record(path: Path, detection: Detection, names: Sequence[str], weights: str | None) -> dict[str, Any]:
    return {
        "file": str(path),
        "label": names[detection.category],
        "score": round(detection.score, 4),
        "bbox": [round(value, 1) for value in detection.bbox],
        **({"weights": SYNTHETIC} if weights == SYNTHETIC else {}),
    }


def _listing(path: Path, records: Sequence[dict[str, Any]]) -> str:
    best = ", ".join(f"{record['label']} {record['score']:.2f}" for record in records[:_LISTED])
    more = f" and {len(records) - _LISTED} more" if len(records) > _LISTED else ""
    return f"{format_filename(path)}: {best or 'nothing found'}{more}"

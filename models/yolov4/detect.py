"""`ttport detect`: photos, videos and cameras in, a folder of results out."""

import json
import signal
import sys
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, field
from itertools import chain, groupby, islice
from pathlib import Path
from typing import TypeVar

import numpy as np
from typer import format_filename

from ..common.errors import DeviceError, InputError, TtportError
from ..common.files import write_text
from ..common.frames import progress
from ..common.notices import tell
from ..common.settings import Settings
from .boxes import Detection
from .detector import Detector, Options
from .media.photos import to_pixels
from .media.sources import Source, find_sources
from .media.video import Picture, count_frames, read_video
from .results.folder import ResultFolder, Wanted

T = TypeVar("T")

_LISTED = 10  # Up to this many sources have their detections printed.


@dataclass
class Summary:
    """What `summary.json` holds."""

    model: str = ""
    cfg: str | None = None
    weights: str = ""
    backend: str = ""
    score_pcc: float | None = None  # of the first picture, against the reference
    checked: int = 0  # photos and frames that were compared with the reference
    photos: int = 0
    videos: int = 0
    frames: int = 0  # of all videos
    detections: int = 0
    interrupted: bool = False
    errors: list[str] = field(default_factory=list)

    def refuse(self, error: TtportError) -> None:
        self.errors.append(str(error))
        print(f"ttport: {error}", file=sys.stderr)


def detect(
    inputs: Sequence[str | Path], options: Options, wanted: Wanted, settings: Settings, most_frames: int | None = None
) -> Summary:
    """Detect in all that can be read. The rest is reported, and listed in the summary."""
    summary = Summary()
    sources = find_sources(inputs, wanted.out, summary.refuse)
    faults: list[DeviceError] = []
    with closing(_read(sources, most_frames, summary)) as unread:
        # Loading weights and opening a device take a while, so find out first whether there is anything to do.
        # A camera's frames would grow old meanwhile.
        is_live = any(source.is_live for source in sources)
        if not (ahead := [] if is_live else list(islice(unread, 1))) and not is_live:
            return summary
        detector = Detector(options, settings)
        folder = ResultFolder(wanted, sources, detector)
        with detector, _stopping_gently(summary), closing(detector.run(chain(ahead, unread))) as run:
            results = _until_fault(run, faults, summary)
            if first := list(islice(results, 1)):
                total = _count(sources, most_frames)
                _write(progress(chain(first, results), "Detecting", total), folder, len(sources) <= _LISTED, summary)
    if first:
        network = detector.network
        summary.model, summary.cfg = network.name, str(network.cfg) if network.cfg else None
        summary.weights, summary.backend = detector.weights, detector.backend
        summary.score_pcc, summary.checked = detector.score_pcc, detector.checks.count
        summary.errors += map(str, faults)
        write_text(wanted.out / "summary.json", json.dumps(asdict(summary), indent=2) + "\n")
    if faults:
        raise faults[0]
    return summary


def _read(
    sources: Sequence[Source], most_frames: int | None, summary: Summary
) -> Generator[tuple[Picture, np.ndarray], None, None]:
    for source in sources:
        try:
            with closing(_pictures(source)) as pictures:
                for picture in islice(pictures, most_frames):
                    if summary.interrupted:
                        return
                    yield picture
        except InputError as error:
            summary.refuse(error)


def _pictures(source: Source) -> Generator[tuple[Picture, np.ndarray], None, None]:
    if source.kind == "photo":
        yield Picture(source), to_pixels(source.path)
        return
    if source.is_live:
        tell(f"Reading {source}. Ctrl-C ends the run and keeps its results.")
    with closing(read_video(source)) as frames:
        yield from ((Picture(source, frame), frame.pixels) for frame in frames)


def _count(sources: Sequence[Source], most_frames: int | None) -> int | None:
    """The pictures to come, if that is known."""
    total = 0
    for source in sources:
        own = 1 if source.kind == "photo" else None if source.is_live else count_frames(source)
        if not (bounds := [bound for bound in (own, most_frames) if bound]):
            return None
        total += min(bounds)
    return total


@contextmanager
def _stopping_gently(summary: Summary) -> Iterator[None]:
    """Ctrl-C and SIGTERM only end the reading, so that the frames under way reach every file. A second one stops."""
    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

    def stop(*_: object) -> None:
        if summary.interrupted:
            raise KeyboardInterrupt
        summary.interrupted = True

    before = {number: signal.signal(number, stop) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _until_fault(results: Iterable[T], faults: list[DeviceError], summary: Summary) -> Iterator[T]:
    """A device that fails or hangs after hours of a camera's frames must not take their results with it."""
    try:
        yield from results
    except DeviceError as error:
        faults.append(error)
    except KeyboardInterrupt:
        summary.interrupted = True


def _write(
    results: Iterable[tuple[Picture, np.ndarray, list[Detection]]], folder: ResultFolder, listed: bool, summary: Summary
) -> None:
    with folder.opened():
        for source, own in groupby(results, lambda result: result[0].source):
            pictures = detections = 0
            with folder.writer(source) as write:
                for picture, pixels, found in own:
                    write(picture, pixels, found)
                    pictures, detections = pictures + 1, detections + len(found)
            summary.detections += detections
            if source.kind == "photo":
                summary.photos += 1
                outcome = _best(found)
            else:
                summary.videos += 1
                summary.frames += pictures
                outcome = f"{pictures} frames, {detections} detections"
            if listed:
                print(f"{format_filename(str(source))}: {outcome}")


def _best(found: Sequence[Detection]) -> str:
    best = ", ".join(f"{detection.label} {detection.score:.2f}" for detection in found[:_LISTED])
    more = f" and {len(found) - _LISTED} more" if len(found) > _LISTED else ""
    return f"{best or 'nothing found'}{more}"

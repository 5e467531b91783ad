"""`ttport.detector`: photos and video in, labelled boxes out."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from torch import Tensor

from ..common.errors import InputError
from ..common.frames import prefetch, run_batched
from ..common.settings import Settings
from ..common.spot_checks import SpotChecks
from .agreement import check_frame
from .boxes import NMS_KINDS, Detection, Selection
from .darknet.names import choose_classes, class_names
from .decode import Decoded
from .device import TtYolov4
from .media.photos import Photo, to_pixels
from .media.sources import Source
from .media.video import Picture, read_video
from .weights import PathLike, describe, load_yolo

T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    """Which model to run, and which of its boxes to keep."""

    model: PathLike | None = None
    weights: PathLike | None = None
    cfg: PathLike | None = None
    names: PathLike | None = None
    size: tuple[int, int] | None = None
    batch: int = 1
    threshold: float = 0.25
    iou: float = 0.45
    nms: str | None = None
    classes: Sequence[str | int] | None = None

    def __post_init__(self) -> None:
        for name, value in (("threshold", self.threshold), ("iou", self.iou)):
            if not 0 <= value <= 1:
                raise InputError(f"{name} is {value}, but must lie between 0 and 1.")
        if self.batch < 1:
            raise InputError(f"batch is {self.batch}, but must be at least 1.")
        if self.nms not in (None, *NMS_KINDS):
            raise InputError(f"Unknown kind of NMS '{self.nms}'. Choose from: {', '.join(NMS_KINDS)}.")


@dataclass(frozen=True)
class Pass(Generic[T]):
    """One picture's way through the network."""

    tag: T
    pixels: np.ndarray
    frame: Tensor
    outputs: Sequence[Decoded]


class DetectedFrame(NamedTuple):
    number: int
    time: float  # seconds since the first frame
    pixels: np.ndarray  # [H, W, 3] RGB bytes, upright
    detections: list[Detection]


class Detector:
    def __init__(self, options: Options, settings: Settings) -> None:
        self.network = network = load_yolo(options.model, options.weights, options.cfg)
        self.weights = describe(options.weights)
        self.framing = network.framing(options.size)
        self.names = class_names(network, Path(options.names).expanduser() if options.names else None)
        classes = None if options.classes is None else choose_classes(options.classes, self.names)
        nms = replace(network.nms, kind=options.nms or network.nms.kind)
        self.selection = Selection(self.names, options.threshold, options.iou, nms, classes)
        self.checks = SpotChecks()
        self.score_pcc: float | None = None  # of the first picture, against the float32 network
        self._batch = options.batch
        self._ported = TtYolov4(network, size=self.framing.size, batch=options.batch, settings=settings)
        self.backend = self._ported.backend

    def __enter__(self) -> "Detector":
        self._ported.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._ported.close()

    def __call__(self, photo: Photo) -> list[Detection]:
        """The detections in a path, a PIL image or an array of RGB bytes, best first."""
        (found,) = self.stream([photo])
        return found

    def stream(self, photos: Iterable[Photo]) -> Iterator[list[Detection]]:
        """Each photo's detections. The next ones are read while the device runs."""
        pictures = ((photo if isinstance(photo, str | Path) else "a photo", to_pixels(photo)) for photo in photos)
        with closing(self.run(pictures)) as results:
            yield from (found for _, _, found in results)

    def video(self, address: PathLike) -> Iterator[DetectedFrame]:
        """Each frame of a video file, a camera such as /dev/video0, or a stream's URL."""
        with (
            closing(read_video(source := Source.named(address))) as frames,
            closing(self.run((Picture(source, frame), frame.pixels) for frame in frames)) as results,
        ):
            for (_, frame), pixels, found in results:
                assert frame
                yield DetectedFrame(frame.number, frame.time, pixels, found)

    def run(
        self, pictures: Iterable[tuple[T, np.ndarray]]
    ) -> Generator[tuple[T, np.ndarray, list[Detection]], None, None]:
        """Adds its detections to each picture. Some are compared with float32, and a tag names one that disagrees."""
        with closing(self.passes(pictures)) as passes:
            for done in passes:
                if self.backend != "reference" and self.checks.due:
                    check = partial(check_frame, self.network, done.frame, done.outputs, self.backend, done.tag)
                    found = self.checks.run(check)
                    self.score_pcc = found if self.score_pcc is None else self.score_pcc
                yield done.tag, done.pixels, self.select(done.outputs, done.pixels)

    def passes(self, pictures: Iterable[tuple[T, np.ndarray]]) -> Generator[Pass[T], None, None]:
        """The network's raw outputs. If a picture cannot be read, all those before it still come first."""
        unread: list[InputError] = []

        def frames() -> Iterator[tuple[tuple[T, np.ndarray, Tensor], Tensor]]:
            try:
                for tag, pixels in read:
                    frame = self.framing.frame(pixels)
                    yield (tag, pixels, frame), frame
            except InputError as error:
                unread.append(error)

        # Decoding takes longer than resizing, so each has a thread.
        read = prefetch(iter(pictures), depth=2)
        with closing(read), closing(run_batched(self._ported, frames(), self._batch)) as results:
            yield from (Pass(*given, outputs) for given, outputs in results)
        if unread:
            raise unread[0]

    def select(self, outputs: Sequence[Decoded], pixels: np.ndarray) -> list[Detection]:
        return self.selection(outputs, self.framing.placement(pixels))


def detector(
    model: PathLike | None = None,
    weights: PathLike | None = None,
    backend: str = "auto",
    *,
    cfg: PathLike | None = None,
    names: PathLike | None = None,
    size: int | tuple[int, int] | None = None,
    batch: int = 1,
    threshold: float = Options.threshold,
    iou: float = Options.iou,
    nms: str | None = None,
    classes: str | int | Sequence[str | int] | None = None,
    plan: PathLike | None = None,
    **settings: Any,
) -> Detector:
    """A detector with the options of `ttport detect`. `settings` are those of `port()`, such as `preset`."""
    size = (size, size) if isinstance(size, int) else size and (size[0], size[1])
    classes = [classes] if isinstance(classes, str | int) else classes
    options = Options(model, weights, cfg, names, size, batch, threshold, iou, nms, classes)
    return Detector(options, Settings(backend, plan=Path(plan) if plan else None, **settings))

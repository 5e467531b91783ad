"""Darknet's text labels, which labelling tools and training read."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ...common.files import write_text
from ..boxes import Detection
from ..media.sources import Source
from ..media.video import Picture
from .naming import check_distinct


class LabelFiles:
    """`NAME.txt` for a photo, `NAME/000000.txt` for each frame of a video, and `classes.txt`."""

    def __init__(self, folder: Path, names: Mapping[Source, Path], classes: Sequence[str]) -> None:
        self._places = {
            source: folder / name.with_suffix(".txt" if source.kind == "photo" else "")
            for source, name in names.items()
        }
        listing = folder / "classes.txt"
        check_distinct({Source("photo", "The list of classes"): listing, **self._places}, "the labels")
        write_text(listing, "".join(f"{name}\n" for name in classes))

    def write(self, picture: Picture, size: tuple[int, ...], detections: Sequence[Detection]) -> None:
        """`size` starts with the picture's height and width."""
        path = self._places[picture.source]
        if picture.frame:
            if picture.frame.number == 0:
                # An earlier, longer run's frames would pass for this one's.
                for earlier in path.glob(f"{'[0-9]' * 6}.txt"):
                    earlier.unlink()
            path /= f"{picture.frame.number:06}.txt"
        write_text(path, "".join(_line(detection, *size[:2]) for detection in detections))


def _line(detection: Detection, rows: int, columns: int) -> str:
    left, top, width, height = detection.bbox
    fractions = ((left + width / 2) / columns, (top + height / 2) / rows, width / columns, height / rows)
    return f"{detection.category} {' '.join(f'{value:.6f}' for value in fractions)}\n"

"""What each source's results are called."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...common.errors import InputError
from ..media import photos, recording
from ..media.sources import Source


def short_names(sources: Sequence[Source]) -> dict[Source, Path]:
    """As much of each file's path as tells it from the others. A camera is named for its address."""
    files = {
        source: Path(os.path.normpath(source.path.absolute()))
        for source in sources
        if not source.is_live and source.path.is_file()
    }
    common = os.path.commonpath([path.parent for path in files.values()]) if files else ""
    names = {source: path.relative_to(common) for source, path in files.items()}
    for source in (source for source in sources if source.is_live):
        stem = source.path.name if source.kind == "camera" else re.sub(r"\W+", "_", str(source))[:100].strip("_")
        name, copies = Path(f"{stem}.mp4"), 1
        while name in names.values():  # Cameras of one recorder may differ only in the query, which is left out.
            copies += 1
            name = Path(f"{stem}_{copies}.mp4")
        names[source] = name
    return names


def drawing_name(source: Source, name: Path) -> Path:
    """`a/b.jpg` is drawn as `a/b_detected.jpg`. A format that cannot be written keeps its suffix, and gains one."""
    own, usual = (photos.SUFFIXES, ".jpg") if source.kind == "photo" else (recording.SUFFIXES, ".mp4")
    suffix = name.suffix if name.suffix.lower() in own else name.suffix + usual
    return name.with_name(f"{name.stem}_detected{suffix}")


def check_distinct(given: Mapping[Source, object], what: str) -> None:
    """`given` is what each source is called in some format."""
    seen: dict[object, Source] = {}
    for source, value in given.items():
        if seen.setdefault(value, source) != source:
            raise InputError(f"{seen[value]} and {source} would share {what} {value}. Rename one.")

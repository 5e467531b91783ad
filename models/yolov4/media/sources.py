"""What the user names as input: photos, videos, cameras and folders."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ...common.errors import InputError
from ...common.notices import tell
from .photos import SUFFIXES

# A phone's HEIC files are photos too. Pillow cannot read them, and saying so is better than passing over them.
PHOTO_SUFFIXES = SUFFIXES | {".heic", ".heif"}
VIDEO_SUFFIXES = {".3gp", ".asf", ".avi", ".dav", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mjpeg", ".mjpg"}
VIDEO_SUFFIXES |= {".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv", ".y4m"}

# A camera's password stands before an @, or in the query.
_URL = re.compile(r"(?P<scheme>[a-zA-Z][a-zA-Z0-9+.-]+://)(?:[^?]*@)?(?P<place>[^?]*).*", re.DOTALL)

Refuse = Callable[[InputError], None]


@dataclass(frozen=True)
class Source:
    kind: Literal["photo", "video", "camera", "stream"]
    address: str  # a path, or a stream's URL

    @classmethod
    def named(cls, address: str | os.PathLike[str]) -> "Source":
        if isinstance(address, str) and _URL.fullmatch(address):
            return cls("stream", address)
        if (path := Path(address)).is_char_device():
            return cls("camera", str(path))
        return cls("video" if path.suffix.lower() in VIDEO_SUFFIXES else "photo", str(path))

    @property
    def is_live(self) -> bool:
        return self.kind in ("camera", "stream")

    @property
    def path(self) -> Path:
        return Path(self.address)

    def __str__(self) -> str:
        """For messages and results, so without a password."""
        return _URL.sub(r"\g<scheme>\g<place>", self.address) if self.kind == "stream" else self.address


def find_sources(inputs: Iterable[str | Path], skip: Path, refuse: Refuse) -> list[Source]:
    """Each source that is named, and those at any depth in each named folder, but for its subfolder `skip`."""
    sources: dict[str, Source] = {}
    for named in map(Source.named, inputs):
        is_folder = not named.is_live and named.path.is_dir()
        for source in _in_folder(named.path, skip, refuse) if is_folder else [named]:
            sources.setdefault(source.address if source.is_live else os.path.normpath(source.path.absolute()), source)
    return list(sources.values())


def _in_folder(folder: Path, skip: Path, refuse: Refuse) -> list[Source]:
    """Its photos, or else its videos. A video among photos, as phones leave them, can take longer than all of those."""
    files = list(walk(folder, refuse, skip))
    photos = [Source("photo", str(file)) for file in files if file.suffix.lower() in PHOTO_SUFFIXES]
    videos = [Source("video", str(file)) for file in files if file.suffix.lower() in VIDEO_SUFFIXES]
    if photos and videos:
        tell(f"{folder} has photos, so its {len(videos)} video(s) are passed over. Name those to detect in them.")
    if not photos and not videos:
        refuse(InputError(f"{folder} has no photos in it, and no videos."))
    return photos or videos


def walk(root: Path, refuse: Refuse, skip: Path | None = None) -> Iterator[Path]:
    """The files at any depth that are not hidden, in order."""
    skipped = skip.resolve() if skip else None

    def unreadable(error: OSError) -> None:
        refuse(InputError(f"Cannot read {error.filename}: {error.strerror}."))

    for parent, folders, names in os.walk(root, onerror=unreadable):
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() != skipped)
        yield from (Path(parent, name) for name in sorted(names) if name[0] != ".")

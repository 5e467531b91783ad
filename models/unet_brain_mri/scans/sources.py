"""A source is one sequence or label map on disk: a file, a channel of one, a stack of slices or a DICOM series."""

import json
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from .conventions import Identity, Role, identify_name, subject_of
from .scan import Format, reading

SUFFIXES: dict[Format, tuple[str, ...]] = {
    "image": (".tif", ".tiff", ".png", ".jpg", ".jpeg", ".bmp", ".webp"),
    "volume": (".nii.gz", ".nii", ".nrrd", ".nhdr", ".mha", ".mhd"),
    "dicom": (".dcm", ".dicom", ".ima"),
}

_SLICE_NUMBER = re.compile(r"((?<!\d)(?!(?<=[tT])[12](?!\d))\d+)")  # Any number but the one in T1 or T2.


@dataclass(frozen=True)
class LabelValues:
    """The values of a label map, other than 0, that do not mean tumour."""

    other: frozenset[int] = frozenset()
    unlabelled: int | None = None


@dataclass(frozen=True, eq=False)
class Source:
    format: Format
    files: list[Path]
    identity: Identity
    # Sources that agree in these three belong to one patient at one time.
    place: Path
    subject: tuple[str, ...]
    study: str = ""
    # A case of this source is named after these. Without a name, the folder's will do.
    folder: Path = field(kw_only=True)
    name: str = field(kw_only=True)
    patient: str = ""  # The same for all visits, where the layout tells.
    number: str = ""  # Of a DICOM series or a data set's channel.
    description: str = ""
    channel: int | None = None  # Along the fourth axis of its file.
    rank: tuple[int, ...] = ()  # Of two sources in one role, the higher is preferred.
    values: LabelValues = LabelValues()

    @property
    def role(self) -> Role:
        return self.identity.role

    @property
    def label(self) -> str:
        """What results call it. A DICOM description can name a patient, so it is left out."""
        if self.format == "dicom":
            return f"series {self.number}"
        if self.channel is not None:
            return f"channel {self.channel} of {self.files[0].name}"
        return listed(self.files)


def listed(files: list[Path]) -> str:
    return files[0].name + (f" and {len(files) - 1} more" if len(files) > 1 else "")


def format_of(path: Path) -> Format | None:
    return next((format for format, suffixes in SUFFIXES.items() if path.name.lower().endswith(suffixes)), None)


def stem(path: Path) -> str:
    """The name without a suffix that we know: a DICOM file is often named by a dotted number alone."""
    suffix = next((s for suffixes in SUFFIXES.values() for s in suffixes if path.name.lower().endswith(s)), "")
    return path.name[: len(path.name) - len(suffix)]


def absolute(path: Path) -> Path:
    """Without `..`, but with links left as the user named them."""
    return Path(os.path.normpath(path.absolute()))


def common_folder(inputs: Iterable[Path]) -> Path:
    """Case names and output paths are relative to this folder."""
    present = [absolute(path) for path in inputs if path.exists()] or [Path.cwd()]
    return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in present]))


def by_number(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]


def split_number(path: Path) -> tuple[str, int | None, str]:
    """A slice's name around its last number."""
    parts = _SLICE_NUMBER.split(path.stem)
    return ("".join(parts[:-2]), int(parts[-2]), parts[-1]) if len(parts) > 1 else (path.stem, None, "")


def place_of(folder: Path) -> Path:
    """Folders such as flair/, labels/ and anat/ name no patient, so their files belong to the folder above."""
    while folder.name and not subject_of(folder.name):
        folder = folder.parent
    return folder


def identify_folder(folder: Path) -> Identity:
    """Only a folder that is named for nothing else counts: t1/ does, and my_t1_study/ does not."""
    return Identity() if subject_of(folder.name) else identify_name(folder.name, "its folder's name")


def read_json(path: Path) -> Any:
    with reading(path, "JSON file"):
        try:
            return json.loads(path.read_bytes())
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is not valid JSON, at line {error.lineno}: {error.msg}.") from None

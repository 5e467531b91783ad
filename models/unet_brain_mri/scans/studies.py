"""Sorting DICOM files into studies and series by their headers, wherever an export has put them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from pydicom.dataset import Dataset
from pydicom.tag import BaseTag, Tag

from ...common.errors import InputError
from .conventions import Identity, Role, identify_name, identify_tags
from .dicom import AXIAL, frame_numbers, read_header
from .scan import Reject, reading, skipping
from .sources import Source, identify_folder, place_of, stem

MANUFACTURER = "ttport"  # Of the SEG files that ttport writes.

# Whose a file is, its series, and what tells it from the series' other images.
_KEYS = tuple(
    map(
        Tag,
        (
            "PatientID",
            "StudyInstanceUID",
            "SeriesInstanceUID",
            "SeriesNumber",
            "SOPInstanceUID",
            "InstanceNumber",
            "ImagePositionPatient",
        ),
    )
)
_WORDS = (
    "Modality",
    "ImageType",
    "BodyPartExamined",
    "StudyDescription",
    "SeriesDescription",
    "ProtocolName",
    "AcquisitionContrast",
    "ScanningSequence",
    "ContrastBolusAgent",
    "ContrastBolusIngredient",
)


@dataclass
class _Part:
    """The files of one series that lie in one folder."""

    folder: Path
    patient: str
    series: object
    number: str
    description: str
    identity: Identity
    preference: tuple[bool, bool]
    files: dict[int, Path] = field(default_factory=dict)  # By what tells images apart, so that a copy counts once.


def dicom_sources(files: Sequence[Path], reject: Reject) -> Iterator[Source]:
    """The image series among `files`. Reports, indexes and other objects without pixels are left out."""
    studies: dict[object, dict[tuple[Path, object], _Part]] = defaultdict(dict)
    others = 0
    for path in files:
        with skipping(reject), reading(path, "DICOM file"):
            header = read_header(path)
            if "Rows" in header:
                patient, study, series, number, *image = (_raw(header, tag) for tag in _KEYS)
                parts = studies[patient, study or place_of(path.parent)]
                if (key := (path.parent, series or number)) not in parts:
                    parts[key] = _part(path, key[1], header)
                parts[key].files.setdefault(hash(tuple(image)), path)
            elif "Image Storage" in header.file_meta.MediaStorageSOPClassUID.name:
                raise InputError(f"{path} is not a readable DICOM image: it ends, or was stripped, before its pixels.")
            else:
                others += 1
    if files and others == len(files):
        reject(InputError(f"{files[0]} is DICOM, but holds no image."))
    for parts in studies.values():
        for copy in _copies(list(parts.values())):
            yield from _series(copy)


def _raw(header: Dataset, tag: BaseTag) -> object:
    """An attribute's bytes, which serve to compare files. Decoding them would double the time to list a study."""
    value = getattr(header.get_item(tag), "value", None)
    return value.rstrip(b" \0") if isinstance(value, bytes) else str(value or "")


def indexed_files(index: Path, below: Iterable[Path], reject: Reject) -> list[Path]:
    """The files that a DICOMDIR lists, among those `below` its folder. A mounted disc may show names in lower case."""
    with reading(index, "DICOMDIR"):
        names = [record.get("ReferencedFileID") for record in read_header(index).DirectoryRecordSequence]
        listed = [(name if isinstance(name, str) else "/".join(name)).upper() for name in names if name]
    present = {path.relative_to(index.parent).as_posix().upper(): path for path in below}
    if missing := [name for name in listed if name not in present]:
        reject(InputError(f"{index} lists {len(missing)} files that are not there, starting with {missing[0]}."))
    return [present[name] for name in listed if name in present]


def _part(path: Path, series: object, header: Dataset) -> _Part:
    tags: dict[str, Any] = {word: header.get(word) for word in _WORDS}
    numbers = frame_numbers(header)
    for word in ("RepetitionTime", "EchoTime", "InversionTime"):
        tags[word] = None if (time := numbers(word)) is None else float(time.flat[0])
    if tags["Modality"] != "SEG":
        identity = identify_tags(tags, Identity(), "its DICOM tags")
    elif header.get("Manufacturer") == MANUFACTURER:
        identity = Identity(Role.OTHER, "an earlier result of ttport", "its DICOM tags")
    else:
        identity = Identity(Role.TRUTH, "a label map", "its DICOM tags")
    for named in (identify_folder(path.parent), identify_name(stem(path))):
        # Names are the last resort, but for the word "post", which a folder may have and the tags lack.
        unknown = identity.role is Role.UNKNOWN and named.role is not Role.TRUTH
        if unknown or (identity.role, named.role) == (Role.PRE, Role.POST):
            identity = named
    orientation = numbers("ImageOrientationPatient")
    normal = np.cross(*(AXIAL if orientation is None else orientation).reshape(2, 3))
    preference = ("DERIVED" not in str(tags["ImageType"]), bool(np.abs(normal).argmax() == 2))
    number, description = str(header.get("SeriesNumber") or "0"), str(tags["SeriesDescription"] or "")
    return _Part(path.parent, str(header.get("PatientID") or ""), series, number, description, identity, preference)


def _shared_folder(parts: Sequence[_Part]) -> Path:
    return Path(os.path.commonpath([part.folder for part in parts]))


def _copies(parts: list[_Part]) -> Iterator[list[_Part]]:
    """A study whose images come twice was copied, or had its UIDs reused. Each folder's is then a study of its own."""
    images = [(part.series, image) for part in parts for image in part.files]
    if len(set(images)) == len(images):
        yield parts
        return
    folders, shared = defaultdict(list), _shared_folder(parts)
    for part in parts:
        folders[part.folder.relative_to(shared).parts[:1]].append(part)
    for inside in folders.values():
        yield from _copies(inside)


def _series(parts: list[_Part]) -> Iterator[Source]:
    folder, study = _shared_folder(parts), str(next(iter(parts[0].files.values())))
    series = defaultdict(list)
    for part in sorted(parts, key=lambda part: part.number.zfill(12)):
        series[part.series].append(part)
    for own in series.values():
        first, files = own[0], [path for part in own for path in part.files.values()]
        name = stem(files[0]) if len(files) == len(parts) == 1 else ""
        yield Source(
            "dicom", files, first.identity, place_of(folder), (), study,
            folder=folder, name=name, patient=first.patient, number=first.number, description=first.description,
            rank=first.preference,
        )  # fmt: skip

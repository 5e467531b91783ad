"""Volumes held as DICOM series, one slice per file or enhanced multi-frame."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataset import Dataset

from ...common.errors import InputError
from .scan import Reject, Scan, check_affine, check_shape, check_values, reading, skipping

SUFFIXES = (".dcm", ".dicom", ".ima")

_LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
_AXIAL = (1, 0, 0, 0, 1, 0)


@dataclass(frozen=True)
class Series:
    number: str
    description: str
    files: list[Path]

    def __str__(self) -> str:
        return f"  {self.number}: {self.description or 'no description'} ({len(self.files)} files)"


@dataclass(frozen=True)
class _Slice:
    file: Path
    pixels: np.ndarray  # [channels, rows, columns]
    instance: int
    position: Any
    orientation: Any
    spacing: Any
    thickness: float


def list_series(files: Sequence[Path], reject: Reject) -> list[Series]:
    """The image series among `files`. Reports, indexes and other objects without pixels are left out."""
    found: dict[str, Series] = {}
    others = 0
    for path in files:
        with skipping(reject), reading(path, "DICOM file"):
            header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
            if "Rows" in header:
                series = Series(str(header.get("SeriesNumber") or "0"), str(header.get("SeriesDescription", "")), [])
                found.setdefault(str(header.get("SeriesInstanceUID")), series).files.append(path)
            elif "Image Storage" in header.file_meta.MediaStorageSOPClassUID.name:
                raise EOFError
            else:
                others += 1
    if others == len(files):
        raise InputError(f"{files[0]} is DICOM, but holds no image.")
    return sorted(found.values(), key=lambda series: series.number.zfill(12))


def identify(path: Path) -> tuple[str, str]:
    """The UIDs of a file's study and series. Empty where unknown: damage is reported when the file is read."""
    with suppress(InputError), reading(path, "DICOM file"):
        header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        return str(header.get("StudyInstanceUID", "")), str(header.get("SeriesInstanceUID", ""))
    return "", ""


def choose_series(folder: Path, series: Sequence[Series], choice: str) -> Series:
    """The series with the number or description `choice`, else the one whose description contains it."""
    text = choice.casefold()
    exact = [one for one in series if text and text in (one.number, one.description.casefold())]
    matches = exact or [one for one in series if not text.isdigit() and text in one.description.casefold()]
    if len(matches) == 1:
        return matches[0]
    matching = f", of which {len(matches)} match '{choice}'" if choice else ""
    raise InputError(
        f"{folder} holds {len(series)} DICOM series{matching}. Choose the FLAIR by number or description with "
        "--flair, and add --pre and --post if you have them.\n" + "\n".join(map(str, series))
    )


def read_series(name: str, series: Series, reject: Reject) -> Scan | None:
    """Slices in order of position, else of instance number. None if every file was rejected."""
    slices: list[_Slice] = []
    folder = series.files[0].parent
    for path in series.files:
        with skipping(reject):
            slices += _read_slices(path)
        if slices:
            check_shape(folder, (len(slices), *slices[0].pixels.shape))
    if not slices:
        return None
    first = slices[0]
    if any(s.pixels.shape != first.pixels.shape or not np.allclose(s.orientation, first.orientation, atol=1e-2)
           for s in slices):  # fmt: skip
        raise InputError(f"{folder}: the slices of series {series.number} differ in size or orientation.")
    across, down = first.orientation.reshape(2, 3)
    normal = np.cross(across, down)
    located = all(s.position is not None for s in slices)
    slices.sort(key=lambda s: s.position @ normal if located else s.instance)
    step, even = normal * (first.thickness or 1), bool(first.thickness)
    if located and len(slices) > 1:
        steps = np.diff([s.position for s in slices], axis=0)
        if (steps @ normal).min() < 1e-3:
            raise InputError(
                f"{folder}: series {series.number} has several slices at one position. "
                "Keep one echo, time point or copy of each."
            )
        step = steps.mean(axis=0)
        even = np.allclose(steps, step, atol=0.1 * float(np.linalg.norm(step)))
    height, width = (1, 1) if first.spacing is None else first.spacing
    lps = np.eye(4)
    lps[:3] = np.column_stack([step, down * height, across * width, slices[0].position if located else np.zeros(3)])
    affine = check_affine(first.file, _LPS_TO_RAS @ lps)
    voxel_ml = abs(np.linalg.det(affine)) / 1000 if even and first.spacing is not None else None
    return Scan(name, np.stack([s.pixels for s in slices], axis=1), [s.file for s in slices], affine, voxel_ml)


def _read_slices(path: Path) -> list[_Slice]:
    with reading(path, "DICOM image"):
        data = pydicom.dcmread(path, force=True)
        data.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
        if data.get("Modality", "MR") not in ("MR", "OT", "SC"):
            raise InputError(f"{path} is not an MR image.")
        shape = (int(data.get("NumberOfFrames") or 1), data.Rows, data.Columns, data.get("SamplesPerPixel", 1))
        check_shape(path, shape)
        frames = check_values(path, np.moveaxis(data.pixel_array.reshape(shape), -1, 1))
        return [_slice(path, data, index, pixels) for index, pixels in enumerate(frames)]


def _slice(path: Path, data: Dataset, index: int, pixels: np.ndarray) -> _Slice:
    groups = [*data.get("PerFrameFunctionalGroupsSequence", [])[index : index + 1]]
    groups += data.get("SharedFunctionalGroupsSequence", [])
    sources = [item for group in groups for element in group if element.VR == "SQ" for item in element.value]

    def field(keyword: str, default: Any = None) -> Any:
        """An enhanced file keeps these in the frame's own group or the shared one; a classic file at the top."""
        values = (source.get(keyword) for source in (*sources, data))
        value = next((value for value in values if value not in (None, "")), default)
        return None if value is None else np.array(value, dtype=float)

    scaled = pixels.astype(np.float32) * float(field("RescaleSlope", 1)) + float(field("RescaleIntercept", 0))
    stacked = int(data.get("NumberOfFrames") or 1) > 1 and not groups  # Its one position is only the first frame's.
    return _Slice(
        path,
        -scaled if data.get("PhotometricInterpretation") == "MONOCHROME1" else scaled,
        int(field("InstanceNumber", 0)),
        None if stacked else field("ImagePositionPatient"),
        field("ImageOrientationPatient", _AXIAL),
        field("PixelSpacing"),
        abs(float(field("SpacingBetweenSlices", field("SliceThickness", 0)))),
    )

"""Reading a DICOM series as a volume: one slice per file, enhanced multi-frame, or a Siemens mosaic.

The geometry is worked out here and not by SimpleITK, whose series reader spreads the slices evenly when some are
missing and leaves a mosaic as one picture.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pydicom
from pydicom.dataset import Dataset
from pydicom.tag import Tag

from ...common.errors import InputError
from . import dicom_codecs
from .scan import LPS_TO_RAS, Reject, Scan, check_affine, check_shape, check_values, reading, skipping, volume_of_voxel

AXIAL = np.array([1.0, 0, 0, 0, 1, 0])

_JITTER = 0.2  # Of the spacing. Headers round their positions.
_SLICES_IN_MOSAIC = (0x0019, 0x100A)

_tag = cache(Tag)  # Looking up a keyword takes longer than reading its value.


@dataclass(frozen=True)
class Frame:
    file: Path
    index: int  # Within its file.
    pixels: np.ndarray  # [channels, rows, columns]
    instance: int
    position: np.ndarray | None
    orientation: np.ndarray
    spacing: np.ndarray | None
    thickness: float

    @property
    def normal(self) -> np.ndarray:
        return np.cross(*self.orientation.reshape(2, 3))

    def affine(self, step: np.ndarray) -> np.ndarray:
        """From [slice, row, column] to RAS+ millimetres, for slices that start with this one and lie `step` apart."""
        across, down = self.orientation.reshape(2, 3)
        height, width = (1, 1) if self.spacing is None else self.spacing
        origin = np.zeros(3) if self.position is None else self.position
        lps = np.vstack([np.column_stack([step, down * height, across * width, origin]), [0, 0, 0, 1]])
        return check_affine(self.file, LPS_TO_RAS @ lps)


def read_header(path: Path) -> Dataset:
    return pydicom.dcmread(path, stop_before_pixels=True, force=True)


def frame_numbers(data: Dataset, frame: int = 0) -> Callable[[str], np.ndarray | None]:
    """Looks up a frame's numeric attributes by keyword.

    An enhanced file keeps them in the frame's own group or the shared one, and a classic file at the top.
    """
    groups = [*data.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]]
    groups += data.get("SharedFunctionalGroupsSequence", [])
    items = [item for group in groups for element in group if element.VR == "SQ" for item in element.value]

    def numbers(keyword: str) -> np.ndarray | None:
        tag = _tag(keyword)
        values = (item[tag].value for item in (*items, data) if tag in item)
        return next((np.array(value, dtype=float) for value in values if value not in (None, "")), None)

    return numbers


def read_series(name: str, files: Sequence[Path], reject: Reject) -> Scan | None:
    """Slices in order of position, else of instance number. None if every file was rejected."""
    frames: list[Frame] = []
    folder = files[0].parent
    for path in files:
        with skipping(reject):
            frames += read_frames(path)
        if frames:
            check_shape(folder, (len(frames), *frames[0].pixels.shape))
    if not frames:
        return None
    first = frames[0]
    for frame in frames:
        if frame.pixels.shape != first.pixels.shape or np.abs(frame.orientation - first.orientation).max() > 1e-2:
            raise InputError(f"{folder}: the slices of {first.file.name}'s series differ in size or orientation.")
    places, warnings = np.arange(len(frames), dtype=float), list[str]()
    if len(frames) > 1 and all(frame.position is not None for frame in frames):
        frames.sort(key=lambda frame: float(np.asarray(frame.position) @ first.normal))
        positions = np.array([frame.position for frame in frames])
        places, warnings = _places(folder, positions @ first.normal)
        step, measured = (positions[-1] - positions[0]) / places[-1], True
    else:
        frames.sort(key=lambda frame: frame.instance)
        step, measured = first.normal * (first.thickness or 1), bool(first.thickness)
    check_shape(folder, (round(places[-1]) + 1, *first.pixels.shape))
    affine = frames[0].affine(step)
    voxel_ml = volume_of_voxel(affine) if measured and first.spacing is not None else None
    pages: dict[Path, list[int]] = {frame.file: [] for frame in frames}
    for frame, place in sorted(zip(frames, places, strict=True), key=lambda pair: pair[0].index):
        pages[frame.file].append(round(place))
    voxels = np.stack(list(_evenly_spaced(frames, places)), axis=1)
    return Scan(name, voxels, list(pages), affine, voxel_ml, format="dicom", pages=pages, warnings=warnings)


def _places(folder: Path, depths: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Where slices at these depths lie on an evenly spaced grid, and a warning if they do not fill it."""
    gaps = np.diff(depths)
    if gaps.min() < 1e-3:
        raise InputError(
            f"{folder}: a series has several slices at one position. Keep one echo, time point or copy of each."
        )
    spacing = float(np.median(gaps[gaps < 1.5 * gaps.min()]))
    steps = (gaps / spacing).round()
    if np.abs(gaps / spacing - steps).max() <= _JITTER and spacing >= np.median(gaps) / 4:
        missing = int(steps.sum()) - len(steps)
        warning = (
            f"{missing} of {missing + len(depths)} slices are missing, and were interpolated from their neighbours. "
            f"The widest gap is {gaps.max():.1f} mm, where slices are {spacing:.1f} mm apart."
        )
        return np.concatenate([[0], steps.cumsum()]), [warning] if missing else []
    extent = depths[-1] - depths[0]
    count = round(extent / max(spacing, float(np.median(gaps)) / 4))
    warning = (
        f"Slices are unevenly spaced, {gaps.min():.1f} to {gaps.max():.1f} mm apart, and were resampled to "
        f"{extent / count:.1f} mm."
    )
    return (depths - depths[0]) / extent * count, [warning]


def _evenly_spaced(frames: Sequence[Frame], places: np.ndarray) -> Iterator[np.ndarray]:
    for between in np.interp(np.arange(round(places[-1]) + 1), places, np.arange(len(frames))):
        below, share = int(between), np.float32(between % 1)
        pixels = frames[below].pixels
        yield pixels + share * (frames[below + 1].pixels - pixels) if share else pixels


def read_frames(path: Path) -> list[Frame]:
    dicom_codecs.register()
    with reading(path, "DICOM image"):
        data = pydicom.dcmread(path, force=True)
        data.file_meta.setdefault("TransferSyntaxUID", pydicom.uid.ImplicitVRLittleEndian)
        shape = (int(data.get("NumberOfFrames") or 1), data.Rows, data.Columns, data.get("SamplesPerPixel", 1))
        check_shape(path, shape)
        try:
            pydicom.pixels.get_decoder(syntax := data.file_meta.TransferSyntaxUID)
        except NotImplementedError:
            raise InputError(f"{path} is compressed as {syntax.name}, which cannot be decoded.") from None
        stored = check_values(path, np.moveaxis(pydicom.pixels.pixel_array(data).reshape(shape), -1, 1))
        if "MOSAIC" in data.get("ImageType", ()):
            return _tiles(_frame(path, data, 0, stored[0]), data)
        return [_frame(path, data, index, pixels) for index, pixels in enumerate(stored)]


def _frame(path: Path, data: Dataset, index: int, pixels: np.ndarray) -> Frame:
    numbers = frame_numbers(data, index)

    def number(keyword: str, default: float) -> float:
        return default if (value := numbers(keyword)) is None else float(value)

    scaled = pixels.astype(np.float32) * number("RescaleSlope", 1) + number("RescaleIntercept", 0)
    # Without functional groups, a file's one position is only its first frame's.
    stacked = int(data.get("NumberOfFrames") or 1) > 1 and "PerFrameFunctionalGroupsSequence" not in data
    orientation = numbers("ImageOrientationPatient")
    spacing = numbers("PixelSpacing")
    position = None if stacked and index else numbers("ImagePositionPatient")
    return Frame(
        path,
        index,
        -scaled if data.get("PhotometricInterpretation") == "MONOCHROME1" else scaled,
        int(number("InstanceNumber", 0)),
        None if position is None else position.reshape(3),
        AXIAL if orientation is None else orientation.reshape(6),
        None if spacing is None else spacing.reshape(2),
        abs(number("SpacingBetweenSlices", number("SliceThickness", 0))),
    )


def _tiles(whole: Frame, data: Dataset) -> list[Frame]:
    """The slices of a mosaic, which nibabel knows how to place."""
    from nibabel.nicom import csareader, dicomwrappers  # Its import warns, so it is done inside `reading`.

    private = csareader.get_csa_header(data)
    count = csareader.get_n_mosaic(private) if private else None
    if not count and _SLICES_IN_MOSAIC in data:
        value = data[_SLICES_IN_MOSAIC].value
        count = int.from_bytes(value, "little") if isinstance(value, bytes) else int(value)
    if not count:
        raise InputError(f"{whole.file} is a Siemens mosaic without the private tags that count its slices.")
    mosaic = dicomwrappers.MosaicWrapper(data, private, count)
    rows, columns, _ = mosaic.image_shape
    normal = mosaic.slice_normal if private else whole.normal  # Only the private header can turn the order around.
    frames = []
    for index in range(count):
        row, column = divmod(index, mosaic.mosaic_size)
        pixels = whole.pixels[:, row * rows : (row + 1) * rows, column * columns : (column + 1) * columns]
        position = mosaic.image_position + index * whole.thickness * normal
        frames.append(replace(whole, index=index, pixels=pixels, position=position))
    return frames

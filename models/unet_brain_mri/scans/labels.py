"""Reading ground truth onto a scan's grid, as 1, 0 or UNLABELLED."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from scipy.ndimage import affine_transform

from ...common.errors import InputError
from . import dicom, images
from .appearance import sample
from .conventions import is_tumour_label
from .grids import coverage, on_grid
from .scan import UNLABELLED, Scan, reading
from .sources import SUFFIXES, LabelValues, Source, split_number, stem
from .volumes import read_volume

_BRAIN_SHARE = 0.35  # Of the head. The brain takes more, and a tumour less.


def read_truth(source: Source, scan: Scan, in_order: bool) -> np.ndarray | None:
    """Slices' labels are matched by their numbers. With `in_order`, failing that, by their order."""
    path = source.files[0]
    if source.format == "image":
        numbered = {split_number(file)[1]: file for file in source.files}
        files = {file: numbered[number] for file in scan.files if (number := split_number(file)[1]) in numbered}
        if in_order and len(files) < len(scan.files) == len(source.files):
            files = dict(zip(scan.files, source.files, strict=True))
        return _slice_truth(scan, files, source.values)
    if source.format == "dicom":
        return _segmentation(path, scan)
    labels = read_volume("", path)
    if len(labels.voxels) > 1:
        raise InputError(f"{path} holds {len(labels.voxels)} volumes: expected one label map.")
    labels.voxels = _as_truth(labels.voxels, source.values)
    if not coverage(labels, scan):
        raise InputError(f"{path} does not cover {scan.files[0]}, going by their headers. Register them.")
    return on_grid(labels, scan, order=0).astype(np.int8)


def masks_beside(scan: Scan) -> np.ndarray | None:
    """From the `NAME_mask` image beside each of the scan's files."""
    files = {}
    for file in scan.pages:
        suffixes = (file.name[len(stem(file)) :], *SUFFIXES["image"]) if scan.format == "image" else SUFFIXES["image"]
        candidates = (file.with_name(f"{stem(file)}_mask{suffix}") for suffix in suffixes)
        if mask := next(filter(Path.is_file, candidates), None):
            files[file] = mask
    return _slice_truth(scan, files, LabelValues())


def covers_the_brain(truth: np.ndarray, scan: Scan) -> bool:
    flair = sample(scan.flair)
    return bool(np.mean(sample(truth)[flair >= flair.mean()] > 0) > _BRAIN_SHARE)


def _as_truth(labels: np.ndarray, values: LabelValues) -> np.ndarray:
    # A label map that was interpolated, or scaled as it was saved, is not exactly 0 outside.
    truth = (labels > (0.5 if labels.dtype.kind == "f" else 0)).astype(np.int8)
    for value in values.other:
        truth[labels == value] = 0
    if values.unlabelled is not None:
        truth[labels == values.unlabelled] = UNLABELLED
    return truth


def _slice_truth(scan: Scan, files: Mapping[Path, Path], values: LabelValues) -> np.ndarray | None:
    if not files:
        return None
    truth = np.full(scan.grid, UNLABELLED, dtype=np.int8)
    for file, path in files.items():
        indices, pages = scan.pages.get(file, slice(None)), images.read_pages(path).max(axis=0)
        if pages.shape != truth[indices].shape:
            raise InputError(f"{path} has shape {pages.shape}, but {file.name} has {truth[indices].shape}.")
        truth[indices] = _as_truth(pages > 127 if path.suffix.lower() in (".jpg", ".jpeg") else pages, values)
    return truth


def _segmentation(path: Path, scan: Scan) -> np.ndarray:
    """A DICOM SEG file's tumour segments. It leaves out empty frames, so each frame is placed by its own position."""
    with reading(path, "DICOM SEG file"):
        header = dicom.read_header(path)
        segments = [item for item in header.SegmentSequence if is_tumour_label(str(item.get("SegmentLabel", "")))]
        tumour = [item.SegmentNumber for item in segments if item.SegmentNumber]
        frames = dicom.read_frames(path)
        numbers = [dicom.frame_numbers(header, frame.index)("ReferencedSegmentNumber") for frame in frames]
    truth = np.zeros(scan.grid, dtype=np.int8)
    for frame, number in zip(frames, numbers, strict=True):
        if header.get("SegmentationType") == "LABELMAP":
            marked = np.isin(frame.pixels[0], tumour)
        else:
            marked = (frame.pixels[0] > header.get("MaximumFractionalValue", 1) / 2) & (number in tumour)
        if marked.any():
            _paint(truth, scan, frame, marked)
    return truth


def _paint(truth: np.ndarray, scan: Scan, frame: dicom.Frame, marked: np.ndarray) -> None:
    misplaced = InputError(f"{frame.file} was not drawn on the slices of {scan.files[0]}. Give the labels as NIfTI.")
    if scan.affine is None or frame.position is None:
        raise misplaced
    to_grid = np.linalg.inv(scan.affine) @ frame.affine(frame.normal)
    axis = int(np.abs(to_grid[:3, 1:3]).sum(axis=1).argmin())  # The grid's axis that the frame lies across.
    index, others = round(to_grid[axis, 3]), [other for other in range(3) if other != axis]
    if np.abs(to_grid[axis, 1:3]).max() > 1e-2 or not 0 <= index < scan.grid[axis]:
        raise misplaced
    plane = np.moveaxis(truth, axis, 0)[index]
    to_frame = np.linalg.inv(to_grid[np.ix_([*others, 3], [1, 2, 3])])
    plane |= affine_transform(marked.astype(np.int8), to_frame, output_shape=plane.shape, order=0, mode="grid-constant")

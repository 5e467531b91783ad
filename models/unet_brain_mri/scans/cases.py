"""Reading cases into scans: the sequences on one grid, with the ground truth if there is any."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from scipy.ndimage import affine_transform

from ...common.errors import InputError
from . import images, nifti
from .dicom import choose_series, list_series, read_series
from .discovery import Case, common_folder, find_cases, stem
from .scan import MIN_SIDE, UNLABELLED, Reject, Scan, skipping


@dataclass(frozen=True)
class Sequences:
    """The user's choices. Each is a file or folder, or the number or description of a case's DICOM series."""

    flair: Path | str | None = None
    pre: Path | str | None = None
    post: Path | str | None = None


def refuse(error: InputError) -> None:
    """A `Reject` for callers that cannot go on without every input."""
    raise error


def read_scans(cases: Iterable[Case], reject: Reject = refuse, chosen: Sequences | None = None) -> Iterator[Scan]:
    """One scan at a time, so that memory holds no more than the largest."""
    chosen = chosen or Sequences()
    for case in cases:
        with skipping(reject):
            for scan in _read(case, chosen.flair, reject):
                with skipping(reject):
                    yield _complete(scan, case, chosen, reject)


def _read(case: Case, series: Path | str | None, reject: Reject) -> Iterator[Scan]:
    if case.kind == "dicom":
        if found := list_series(case.files, reject):
            chosen = choose_series(common_folder(case.files), found, str(series or ""))
            yield from filter(None, [read_series(case.name, chosen, reject)])
    elif series:
        raise InputError(f"{series}: no such file or folder, and {case.files[0]} is not DICOM, so it has no series.")
    elif case.kind == "nifti":
        yield nifti.read_nifti(case.name, case.files[0])
    else:
        yield from images.read_images(case.name, case.files, reject)


def _complete(scan: Scan, case: Case, chosen: Sequences, reject: Reject) -> Scan:
    if min(scan.upright(scan.flair).shape[1:]) < MIN_SIDE:
        raise InputError(f"{scan.files[0]} is too small: a slice needs at least {MIN_SIDE} pixels each way.")
    others = (chosen.pre or case.pre, chosen.post or case.post)
    if any(others):
        pre, post = (_on_grid(_sequence(case, other), scan, order=1) if other else scan.flair for other in others)
        scan = replace(scan, voxels=np.stack([pre, scan.flair, post]))
    with skipping(reject):
        scan.truth = _nifti_truth(scan, case.truth) if scan.nifti else _slice_truth(scan)
    return scan


def _sequence(case: Case, choice: Path | str) -> Scan:
    if isinstance(choice, Path):
        scans = [scan for other in find_cases([choice], refuse) for scan in _read(other, None, refuse)]
    else:
        scans = list(_read(case, choice, refuse))
    if len(scans) != 1 or (scans[0].voxels != scans[0].flair).any():
        raise InputError(f"{choice}: expected one volume of one sequence.")
    return scans[0]


def _on_grid(other: Scan, scan: Scan, order: int) -> np.ndarray:
    """The values of `other` at the voxels of `scan`, by their affines where both have one."""
    if other.affine is None or scan.affine is None:
        if other.grid != scan.grid:
            raise InputError(f"{other.files[0]} has shape {other.grid}, but {scan.files[0]} has {scan.grid}.")
        return other.flair
    mapping = (np.linalg.inv(other.affine) @ scan.affine).round(4)
    if other.grid == scan.grid and (mapping == np.eye(4)).all():
        return other.flair
    centre = mapping[:3] @ (*(np.subtract(scan.grid, 1) / 2), 1)
    if (centre < -1).any() or (centre > other.grid).any():
        raise InputError(f"{other.files[0]} does not cover {scan.files[0]}, going by their headers. Register them.")
    values = other.flair.astype(np.float32)
    return affine_transform(values, mapping, output_shape=scan.grid, order=order, mode="grid-constant")


def _mask_beside(path: Path, suffixes: Iterable[str]) -> Path | None:
    own = path.name[len(stem(path)) :]
    candidates = (path.with_name(f"{stem(path)}_mask{suffix}") for suffix in (own, *suffixes))
    return next((candidate for candidate in candidates if candidate.is_file()), None)


def _nifti_truth(scan: Scan, named: Path | None) -> np.ndarray | None:
    path = _mask_beside(scan.files[0], nifti.SUFFIXES) or named
    return None if path is None else (_on_grid(nifti.read_nifti("", path), scan, order=0) > 0).astype(np.int8)


def _slice_truth(scan: Scan) -> np.ndarray | None:
    truth = np.full(scan.grid, UNLABELLED, dtype=np.int8)
    for file, indices in scan.pages().items():
        if path := _mask_beside(file, images.SUFFIXES):
            pages = images.read_pages(path).max(axis=0)
            if pages.shape != truth[indices].shape:
                raise InputError(f"{path} has shape {pages.shape}, but {file.name} has {truth[indices].shape}.")
            truth[indices] = pages > (127 if path.suffix.lower() in (".jpg", ".jpeg") else 0)
    return truth if (truth != UNLABELLED).any() else None

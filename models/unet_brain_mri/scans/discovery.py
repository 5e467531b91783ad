"""Which of the user's files are scans, which belong together, and which are ground truth."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydicom.misc import is_dicom

from ...common.errors import InputError
from . import dicom, images, nifti
from .scan import Reject, reading, skipping

OUTPUT_MARKER = ".ttport-segment"
OUTPUT_FOLDERS = ("masks", "overlays")

_KINDS = {"image": images.SUFFIXES, "nifti": nifti.SUFFIXES, "dicom": dicom.SUFFIXES}
_ROLES = {
    "flair": r"(?:t2[-_]?)?flair|t2f",
    "post": r"t1w?[-_]?(?:post|ce|gd|c)|post(?:[-_]?contrast)?",
    "pre": r"t1w?[-_]?pre|t1[wn]?|pre(?:[-_]?contrast)?",
    "truth": r"mask|seg|labels?|gold",
    "unused": r"t2w?",
}
_SLICE_NUMBER = re.compile(r"((?<!\d)(?!(?<=[tT])[12](?!\d))\d+)")  # Any number but the one in T1 or T2.
_ROLE = re.compile(
    r"(?P<before>.*?)(?<![a-z])(?:" + "|".join(f"(?P<{role}>{words})" for role, words in _ROLES.items()) + r")"
    r"(?![a-z0-9])(?P<after>.*)"
)


@dataclass(frozen=True)
class Case:
    """Files that are read together. NIfTI files can bring the companions that their names point to."""

    name: str
    kind: str
    files: list[Path]
    pre: Path | None = None
    post: Path | None = None
    truth: Path | None = None


def stem(path: Path) -> str:
    """The name without a suffix that we know: a DICOM file is often named by a dotted number alone."""
    suffix = next((s for suffixes in _KINDS.values() for s in suffixes if path.name.lower().endswith(s)), "")
    return path.name[: len(path.name) - len(suffix)]


def absolute(path: Path) -> Path:
    """Without `..`, but with links left as the user named them."""
    return Path(os.path.normpath(path.absolute()))


def common_folder(inputs: Sequence[Path]) -> Path:
    """Case names and output paths are relative to this folder."""
    present = [absolute(path) for path in inputs if path.exists()] or [Path.cwd()]
    return Path(os.path.commonpath([path if path.is_dir() else path.parent for path in present]))


def find_cases(inputs: Sequence[Path], reject: Reject) -> list[Case]:
    """The cases among files and folders. Names decide: only DICOM files and unknown suffixes are looked into."""
    groups: dict[tuple[Path, str], dict[Path, None]] = defaultdict(dict)
    for given in inputs:
        with skipping(reject):
            scans = _scans_in(given, reject)
            studies = _study_folders([path for path, kind in scans if kind == "dicom"])
            for path, kind in scans:
                folder = studies.get(path.parent, path.parent) if kind == "dicom" else path.parent
                groups[folder, kind][path] = None
    root = common_folder(inputs)
    cases = []
    for (folder, kind), paths in groups.items():
        files = sorted(paths, key=_by_number)
        found = {"image": _slice_cases, "nifti": _nifti_cases, "dicom": _dicom_cases}[kind](files)
        inside = folder.relative_to(root)
        for case in found:
            whole_folder = len(found) == 1 and (len(case.files) > 1 or not case.name)
            name = (inside if inside.name else Path(root.name)) if whole_folder else inside / (case.name or "scan")
            cases.append(replace(case, name=name.as_posix()))
    if groups and not cases:
        reject(InputError(f"{inputs[0]}: only ground-truth masks found. Give the scans that they lie beside."))
    return cases


def _scans_in(given: Path, reject: Reject) -> list[tuple[Path, str]]:
    if not given.exists():
        raise InputError(f"{given}: no such file or folder.")
    found = []
    for path in _walk(absolute(given), reject, set()) if given.is_dir() else [absolute(given)]:
        with skipping(reject):
            if kind := _kind(path):
                found.append((path, kind))
    if not found:
        raise InputError(f"{given}: no TIFF, PNG, JPEG, NIfTI or DICOM scan found.")
    return found


def _study_folders(files: Sequence[Path]) -> dict[Path, Path]:
    """Archives give each DICOM series a folder. For such folders of one study, side by side, the folder above."""
    studies: dict[tuple[Path, str], dict[Path, str]] = defaultdict(dict)
    for folder, file in {path.parent: path for path in files}.items():
        study, series = dicom.identify(file)
        if study:
            studies[folder.parent, study][folder] = series
    shared = Counter(parent for parent, _ in studies)
    return {
        folder: parent
        for (parent, _), folders in studies.items()
        if shared[parent] == 1 and len(set(folders.values())) == len(folders) > 1
        for folder in folders
    }


def _walk(folder: Path, reject: Reject, seen: set[Path]) -> Iterator[Path]:
    """Files in `folder` and below, through links, without hidden ones and without our own earlier results."""
    seen.add(folder.resolve())
    try:
        entries = sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=_by_number)
    except OSError as error:
        reject(InputError(f"Cannot read {folder}: {error.strerror}."))
        return
    for path in entries:
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen and not (path.name in OUTPUT_FOLDERS and (folder / OUTPUT_MARKER).exists()):
            yield from _walk(path, reject, seen)


def _kind(path: Path) -> str | None:
    for kind, suffixes in _KINDS.items():
        if path.name.lower().endswith(suffixes):
            return kind
    if path.name == "DICOMDIR" or not path.is_file() or not path.stat().st_size:
        return None
    with reading(path, "file"):
        return "dicom" if is_dicom(path) else None


def _by_number(path: Path) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", path.name))]


def _is_mask(path: Path) -> bool:
    return stem(path).lower().endswith("_mask")


def _dicom_cases(files: list[Path]) -> list[Case]:
    return [Case(stem(files[0]) if len(files) == 1 else "", "dicom", files)]


def _slice_cases(files: list[Path]) -> list[Case]:
    """Slices of one volume have names that differ only in their last number."""
    volumes: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for path in files:
        if not _is_mask(path):
            parts = _SLICE_NUMBER.split(path.stem)
            before, after = "".join(parts[:-2]), parts[-1]
            volumes[before, after, path.suffix.lower()].append(path)
    return [
        Case(paths[0].stem if len(paths) == 1 else "".join(key[:-1]).strip("_-.() "), "image", paths)
        for key, paths in volumes.items()
    ]


def _nifti_cases(files: list[Path]) -> list[Case]:
    """A file named as FLAIR takes along those that differ from it only in that word. Any other is a case alone."""
    patients: dict[tuple[str, str], dict[str, Path]] = defaultdict(dict)
    alone = []
    for path in files:
        if match := _ROLE.fullmatch(stem(path).lower()):
            role = next(role for role in _ROLES if match[role])
            if patients[match["before"], match["after"]].setdefault(role, path) == path:
                continue
        alone.append(path)
    cases = []
    for roles in patients.values():
        if (flair := roles.get("flair")) and not _is_mask(flair):
            cases.append(Case(stem(flair), "nifti", [flair], roles.get("pre"), roles.get("post"), roles.get("truth")))
        else:
            alone += [path for role, path in roles.items() if role != "truth"]
    return cases + [Case(stem(path), "nifti", [path]) for path in alone if not _is_mask(path)]

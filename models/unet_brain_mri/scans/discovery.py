"""Finding the sources among the user's files and folders. Only headers and JSON files are opened."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pydicom.misc import is_dicom

from ...common.errors import InputError
from .conventions import Role, identify_name, label_rank, subject_of
from .datasets import data_set_of, labels_folder
from .scan import Format, Reject, reading, skipping
from .sidecars import derivatives_of, named_volume
from .sources import Source, absolute, by_number, format_of, identify_folder, place_of, split_number
from .studies import dicom_sources, indexed_files

OUTPUT_MARKER = ".ttport-segment"
OUTPUT_FOLDERS = ("masks", "overlays", "probabilities", "seg")


@dataclass(frozen=True)
class Found:
    asked: list[Source]  # Those that the user gave.
    beside: list[Source]  # Those that lie where the asked ones' other sequences and labels would.


def find_sources(inputs: Sequence[Path], reject: Reject) -> Found:
    asked: dict[Path, Format] = {}
    for given in inputs:
        with skipping(reject):
            asked |= _scans_in(given, reject)
    found = Found(list(dicom_sources([path for path in asked if asked[path] == "dicom"], reject)), [])

    def reject_if_asked(path: Path) -> Reject:
        return reject if path in asked else lambda _: None

    for (folder, format), files in _with_neighbours(asked).items():
        with skipping(reject if any(path in asked for path in files) else lambda _: None):
            data_set, sources = data_set_of(folder, files), list[Source]()
            if format == "image" and not data_set:
                sources += _stacks(folder, [path for path in files if path in asked])
            else:
                for path in files:
                    with skipping(reject_if_asked(path)):
                        sources += data_set.sources(path, format) if data_set else [named_volume(path)]
            for source in sources:
                (found.asked if source.files[0] in asked else found.beside).append(source)
    return found


def _with_neighbours(asked: dict[Path, Format]) -> dict[tuple[Path, Format], list[Path]]:
    """The files of each folder and format, with the others of those folders and of their label folders."""
    files = {path: format for path, format in asked.items() if format != "dicom"}
    folders = {path.parent: path for path in files}
    near = [path for folder in folders for path in _entries(folder)]
    for folder, first in folders.items():
        for labels in filter(None, (labels_folder(folder), *derivatives_of(first))):
            near += _walk(labels, lambda _: None, set())
    for path in near:
        if (format := format_of(path)) and format != "dicom" and path.is_file():
            files.setdefault(path, format)
    groups = defaultdict(list)
    for path, format in files.items():
        groups[path.parent, format].append(path)
    return {key: sorted(paths, key=by_number) for key, paths in groups.items()}


def _scans_in(given: Path, reject: Reject) -> dict[Path, Format]:
    if not given.exists():
        raise InputError(f"{given}: no such file or folder.")
    files: Iterable[Path] = [absolute(given)]
    if given.is_dir():
        files = _walk(absolute(given), reject, set())
    elif given.name.upper() == "DICOMDIR":
        files = indexed_files(absolute(given), _walk(absolute(given).parent, reject, set()), reject)
    found = {}
    for path in files:
        with skipping(reject):
            if format := _format(path):
                found[path] = format
    if not found:
        raise InputError(f"{given}: no TIFF, PNG, JPEG, NIfTI, NRRD, MHA or DICOM scan found.")
    return found


def _entries(folder: Path, reject: Reject = lambda _: None) -> list[Path]:
    try:
        return sorted((path for path in folder.iterdir() if not path.name.startswith(".")), key=by_number)
    except OSError as error:
        reject(InputError(f"Cannot read {folder}: {error.strerror}."))
        return []


def _walk(folder: Path, reject: Reject, seen: set[Path]) -> Iterator[Path]:
    """Files in `folder` and below, through links, without hidden ones and without our own earlier results."""
    seen.add(folder.resolve())
    for path in _entries(folder, reject):
        if not path.is_dir():
            yield path
        elif path.resolve() not in seen and not (path.name in OUTPUT_FOLDERS and (folder / OUTPUT_MARKER).exists()):
            yield from _walk(path, reject, seen)


def _format(path: Path) -> Format | None:
    if format := format_of(path):
        return format
    if path.name.upper() == "DICOMDIR" or not path.is_file() or not path.stat().st_size:
        return None
    with reading(path, "file"):
        return "dicom" if is_dicom(path) else None


def _stacks(folder: Path, files: Iterable[Path]) -> Iterator[Source]:
    """Slices of one volume have names that differ only in their last number."""
    stacks: dict[tuple[str, str, str], list[Path]] = defaultdict(list)
    for path in files:
        before, _, after = split_number(path)
        stacks[before, after, path.suffix.lower()].append(path)
    for (before, after, _), paths in stacks.items():
        words = f"{before} {after}"
        identity = identify_name(words)
        if identity.role is Role.UNKNOWN:
            identity = identify_folder(folder)
        name = paths[0].stem if len(paths) == 1 else (before + after).strip("_-.() ")
        rank = label_rank(words) if identity.role is Role.TRUTH else ()
        yield Source(
            "image", paths, identity, place_of(folder), subject_of(words),
            folder=folder, name=name, description=name, rank=rank,
        )  # fmt: skip

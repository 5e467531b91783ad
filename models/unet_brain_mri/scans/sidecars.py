"""Volumes that are known by their name and JSON sidecar: BIDS, the output of dcm2niix, BraTS and their kin."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from .conventions import Role, identify_name, identify_tags, label_rank, other_label_values, patient_in, subject_of
from .sources import LabelValues, Source, identify_folder, place_of, read_json, stem

_BIDS_NAME = re.compile(r"sub-[a-zA-Z0-9]+(?:_[a-zA-Z]+-[a-zA-Z0-9+]+)*_[a-zA-Z0-9]+")
_OWN_SPACES = ("orig", "T1w", "FLAIR")
_NO_CONTRAST = ("none", "no", "pre", "native")


def named_volume(path: Path) -> Source:
    name, rank = stem(path), tuple[int, ...]()
    if _BIDS_NAME.fullmatch(name):
        entities, suffix = _entities(name)
        place, words = _bids_root(path), _bids_words(entities, suffix)
        space = entities.get("space", "orig")
        subject: tuple[str, ...] = (entities["sub"], entities.get("ses", ""), "" if space in _OWN_SPACES else space)
        tags = _tags(_inherited_sidecars(path))
        rank = (not path.is_relative_to(place / "derivatives"),)
    else:
        place, words = place_of(path.parent), name
        tags = _tags(iter([path.with_name(f"{name}.json")]))
        subject = subject_of(_without_series(name, tags))
    identity = identify_name(words)
    if identity.role is Role.UNKNOWN:
        identity = identify_folder(path.parent)
    if identity.role is Role.TRUTH:
        rank = label_rank(words)
    elif tags:
        identity = identify_tags(tags, identity, "its sidecar")
    values = LabelValues(other_label_values(name))
    return Source(
        "volume", [path], identity, place, subject,
        folder=path.parent, name=name, patient=patient_in(name), description=name, rank=rank, values=values,
    )  # fmt: skip


def derivatives_of(path: Path) -> list[Path]:
    """The folders where a BIDS data set may keep this file's labels."""
    if not _BIDS_NAME.fullmatch(stem(path)):
        return []
    subject, derivatives = path.name.split("_")[0], _bids_root(path) / "derivatives"
    return [folder for folder in (derivatives / subject, *derivatives.glob(f"*/{subject}")) if folder.is_dir()]


def _entities(name: str) -> tuple[dict[str, str], str]:
    *pairs, suffix = name.split("_")
    return {key: value for key, _, value in (pair.partition("-") for pair in pairs)}, suffix


def _bids_words(entities: dict[str, str], suffix: str) -> str:
    """The parts of a BIDS name that say what it holds. Others mislead: ses-post, or space-T1w on a FLAIR."""
    if entities.get("part", "mag") != "mag":
        return "phase"
    if identify_name(suffix).role is Role.TRUTH:
        marked = ("lesion" if entities.get(key) == "L" else entities.get(key, "") for key in ("desc", "label"))
        return " ".join([*marked, suffix])
    return suffix if entities.get("ce", "none").lower() in _NO_CONTRAST else f"{suffix} contrast"


def _bids_root(path: Path) -> Path:
    subject = path.name.split("_")[0]
    root = next((folder.parent for folder in path.parents if folder.name == subject), None)
    if root is None:
        return place_of(path.parent)
    return next((folder.parent for folder in (root, root.parent) if folder.name == "derivatives"), root)


def _inherited_sidecars(path: Path) -> Iterator[Path]:
    """From the data set's top down, each sidecar with this file's suffix and none but its entities."""
    (entities, suffix), root = _entities(stem(path)), _bids_root(path)
    for folder in reversed([folder for folder in path.parents if folder.is_relative_to(root)]):
        for sidecar in sorted(folder.glob(f"*{suffix}.json"), key=lambda sidecar: len(sidecar.name)):
            own, own_suffix = _entities(sidecar.stem)
            if own_suffix == suffix and own.items() <= entities.items():
                yield sidecar


def _tags(sidecars: Iterator[Path]) -> dict[str, Any]:
    """Later sidecars win. BIDS gives times in seconds, and DICOM in milliseconds."""
    tags: dict[str, Any] = {}
    for sidecar in filter(Path.is_file, sidecars):
        if isinstance(fields := read_json(sidecar), dict):
            tags |= fields
            for key in fields.keys() & {"RepetitionTime", "EchoTime", "InversionTime"}:
                time = fields[key]
                if not isinstance(time, int | float | list | None):
                    raise InputError(f"{sidecar}: {key} must be a number of seconds, not {time!r}.")
                tags[key] = 1000 * time if isinstance(time, int | float) else None
    return tags


def _without_series(name: str, tags: dict[str, Any]) -> str:
    """dcm2niix names a file after its series' description and number, which differ within a patient."""
    if "SeriesNumber" not in tags:
        return name
    for key in ("SeriesDescription", "ProtocolName"):
        if words := re.findall(r"[a-zA-Z0-9]+", str(tags.get(key, ""))):
            name, found = re.subn(r"[\W_]*".join(words), " ", name, count=1)
            if found:
                number = re.escape(str(tags["SeriesNumber"]))
                return re.sub(rf"(?<=[ _])0*{number}$|^0*{number}(?=_? )", "", name)
    return name

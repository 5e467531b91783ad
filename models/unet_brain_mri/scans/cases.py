"""Reading cases into scans: the sequences on one grid, with the ground truth if there is any."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from ...common.errors import InputError
from . import appearance
from .conventions import Role, may_be_brain_mask
from .dicom import read_series
from .grids import coverage, on_grid
from .grouping import Case, not_a_flair
from .images import read_images
from .labels import covers_the_brain, masks_beside, read_truth
from .scan import MIN_SIDE, Reject, Scan, refuse, skipping
from .sources import Source, listed, split_number
from .volumes import read_volume

# Of the head. Where a T1 ends, the network sees a black channel that it was never trained on.
_MIN_COVERAGE = 0.75
_MIN_CHOSEN_COVERAGE = 0.25

_ReadVolume = Callable[[Path], Scan]


def read_scans(cases: Iterable[Case], reject: Reject = refuse) -> Iterator[Scan]:
    """One scan at a time, so that memory holds no more than the largest."""
    names: set[str] = set()
    for case in cases:
        try:
            for scan in _scans_of(case, reject):
                name, number = scan.name, 1
                while scan.name in names:
                    number += 1
                    scan.name = f"{name} ({number})"
                names.add(scan.name)
                yield scan
        except InputError as error:
            reject(error)
        except (ArithmeticError, MemoryError, ValueError) as error:  # Such as a header whose geometry has no inverse.
            reject(InputError(f"{case.flair.files[0]}: this case could not be read ({type(error).__name__})."))


def _scans_of(case: Case, reject: Reject) -> Iterator[Scan]:
    volume = cache(partial(read_volume, case.name))  # The channels of a 4-D file are read together.
    for scan in _read(case.flair, case.name, volume, reject):
        with skipping(reject):
            check_flair(scan, case.flair.role is Role.FLAIR, Role.FLAIR in case.chosen)
            scan.warnings += case.warnings
            scan.sources[Role.FLAIR.value] = case.flair.label if scan.format != "image" else listed(scan.files)
            _add_sequences(scan, case, volume, reject)
            with skipping(reject):
                _add_truth(scan, case)
            volume.cache_clear()
            if case.unused:
                scan.sources["not used"] = ", ".join(f"{one.label} ({one.identity.what})" for one in case.unused)
            yield scan


def _read(source: Source, name: str, volume: _ReadVolume, reject: Reject) -> Iterator[Scan]:
    if source.format == "image":
        yield from read_images(name, source.files, reject)
    elif source.format == "dicom":
        yield from filter(None, [read_series(name, source.files, reject)])
    else:
        scan = replace(volume(source.files[0]), sources={}, warnings=[])
        if (channel := source.channel) is not None:
            if channel >= len(scan.voxels):
                raise InputError(f"{scan.files[0]} holds {len(scan.voxels)} volumes, but dataset.json names more.")
            scan.voxels = scan.voxels[channel, None]
        yield scan


def check_flair(scan: Scan, named: bool, chosen: bool) -> None:
    """Refuse what the network cannot take or what is plainly no FLAIR, and undo standardisation's grey background.

    `named` says that its name or tags call it a FLAIR, and `chosen` that the user does, which settles it.
    """
    path, flair = scan.files[0], scan.upright(scan.flair)
    if len(scan.voxels) not in (1, 3):
        raise InputError(
            f"{path} holds {len(scan.voxels)} volumes: expected FLAIR alone, or pre-contrast, FLAIR and post-contrast, "
            "or a dataset.json that names them."
        )
    if min(flair.shape[1:]) < MIN_SIDE:
        raise InputError(f"{path} is too small: a slice needs at least {MIN_SIDE} pixels each way.")
    if not chosen and appearance.seems_label_map(flair):
        raise not_a_flair(str(path), "a label map", "its few values")
    if not chosen and appearance.seems_ct(flair):
        raise not_a_flair(str(path), "a CT", "its values")
    sequences = [appearance.with_dark_background(sequence) for sequence in scan.voxels]
    if any(not np.may_share_memory(sequence, scan.voxels) for sequence in sequences):
        scan.voxels = np.stack(sequences)
    if not chosen and not named and scan.sequences == 1:
        if appearance.seems_t1(scan.upright(scan.flair)):
            raise not_a_flair(str(path), "a T1", "its bright white matter")
        scan.warnings.append("Nothing says which sequence this is. It was taken for a FLAIR.")


def _add_sequences(scan: Scan, case: Case, volume: _ReadVolume, reject: Reject) -> None:
    found = {}
    for role in (Role.PRE, Role.POST):
        if (source := case.companions.get(role)) is None:
            continue
        chosen = role in case.chosen
        with skipping(refuse if chosen else reject):  # Without a T1 that we only found, the FLAIR is still of use.
            other = _sequence(source, scan, volume, refuse if chosen else reject)
            if (share := coverage(other, scan)) >= (_MIN_CHOSEN_COVERAGE if chosen else _MIN_COVERAGE):
                found[role] = on_grid(other, scan, order=1)
                scan.sources[role.value] = source.label
                scan.warnings += [f"In the {role.value}: {warning}" for warning in other.warnings]
            elif chosen:
                raise InputError(
                    f"{other.files[0]} does not cover {scan.files[0]}, going by their headers. Register them."
                )
            else:
                scan.warnings.append(f"{source.label} covers {share:.0%} of the head by its header, so is not used.")
    if found:
        own = scan.voxels if len(scan.voxels) == 3 else [scan.flair] * 3
        sequences = [found.get(Role.PRE, own[0]), scan.flair, found.get(Role.POST, own[2])]
        # Upright slices are made contiguous, since the network reads them one by one.
        upright = np.array([scan.upright(sequence) for sequence in sequences])
        scan.voxels = scan.stored(upright)


def _sequence(source: Source, scan: Scan, volume: _ReadVolume, reject: Reject) -> Scan:
    if source.format == "image":
        numbered = {split_number(file)[1]: file for file in source.files}
        same = [numbered.get(split_number(file)[1]) for file in scan.files]
        files = source.files if None in same or scan.format != "image" else list(filter(None, same))
        others = list(read_images("", files, refuse, check_neighbours=False))
    else:
        others = list(_read(source, "", volume, reject))
    if len(others) != 1 or others[0].sequences != 1:
        raise InputError(f"{source.files[0]}: expected one volume of one sequence.")
    return replace(others[0], voxels=appearance.with_dark_background(others[0].flair)[None])


def _add_truth(scan: Scan, case: Case) -> None:
    source, chosen = case.companions.get(Role.TRUTH), Role.TRUTH in case.chosen
    if source is not None:
        truth, label = read_truth(source, scan, in_order=chosen or bool(case.flair.number)), source.label
        if truth is None and chosen:
            raise InputError(f"{source.files[0]} has no labels for the slices of {scan.files[0]}.")
        doubtful = not chosen and source.format == "volume" and not source.study and may_be_brain_mask(source.name)
        if truth is not None and doubtful and covers_the_brain(truth, scan):
            scan.warnings.append(f"Not scored, since {label} seems to be a brain mask. If not, give it with --truth.")
            return
    else:
        truth, label = None if chosen else masks_beside(scan), "_mask files"
    if truth is not None:
        scan.truth, scan.sources[Role.TRUTH.value] = truth, label

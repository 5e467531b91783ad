"""Which patients to train on, and which to hold out."""

import random

from ...common.errors import InputError
from ..cohort import Cohort, say
from ..scans.cases import read_scans
from ..scans.grouping import find_cases, patient_of
from ..scans.scan import UNLABELLED, Scan

# The authors' validation patients. Published scores are measured on them, so training never reads their slices.
RESERVED = (
    "CS_4944",
    "CS_6667",
    "CS_6668",
    "DU_5851",
    "DU_6404",
    "DU_6408",
    "DU_7014",
    "HT_7616",
    "HT_7692",
    "HT_7879",
)
HELD_OUT = 15


def split_patients(
    cohort: Cohort, held_out: int | None, seed: int, fine_tuning: bool = False
) -> tuple[list[Scan], list[Scan]]:
    """The scans to train on, and those to choose the checkpoint on. A patient's scans stay together."""
    patients = _labelled_patients(cohort)
    held_out = held_out or (min(HELD_OUT, max(1, len(patients) // 5)) if fine_tuning else HELD_OUT)
    if len(patients) <= held_out:
        raise InputError(
            f"{cohort.inputs[0]} has {len(patients)} labelled patients: too few to hold out {held_out}. "
            "`ttport segment --dry-run` shows how its files were understood."
        )
    random.Random(seed).shuffle(patients)
    training, kept = ([scan for own in part for scan in own] for part in (patients[held_out:], patients[:held_out]))
    return training, sorted(kept, key=lambda scan: scan.name)


def _labelled_patients(cohort: Cohort) -> list[list[Scan]]:
    found = find_cases(cohort.inputs, cohort.reject, cohort.choices)
    cases = [case for case in found if not any(patient in str(case.flair.files[0]).upper() for patient in RESERVED)]
    if len(cases) < len(found):
        print(f"Leaving out {len(found) - len(cases)} of the authors' validation patients.")
    owners = {file: case for case in cases for file in case.flair.files}
    patients: dict[object, list[Scan]] = {}
    unlabelled = []
    for scan in read_scans(cases, cohort.reject):
        for warning in scan.warnings:
            say(f"{scan.name}: {warning}")
        if scan.truth is None:
            unlabelled.append(scan.name)
        elif (scan.truth == UNLABELLED).any():
            raise InputError(f"{scan.files[0]}: training needs a _mask file or label for every part of this patient.")
        else:
            patients.setdefault(patient_of(owners[scan.files[0]]) or scan.name, []).append(scan)
    if unlabelled:
        print(f"Leaving out {len(unlabelled)} cases without ground truth, starting with {unlabelled[0]}.")
    return list(patients.values())

"""What a run found, as `summary.json` and as tables."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from .lesions import Dropped
from .measures import Lesion
from .segmentation import Segmentation

FORMAT = 2  # Of summary.json and the tables. Format 1 had no such field, and its keys are all still here.

_CASE_COLUMNS = ("slices", "sequences", "tumour_voxels", "tumour_ml", "truth_ml", "dice", "hd95_mm", "missed_lesions")
_LESION_COLUMNS = ("voxels", "volume_ml", "confidence", "first_slice", "last_slice", "dice", "hd95_mm")
_CENTRE_COLUMNS = ("centre_i", "centre_j", "centre_k", "centre_right_mm", "centre_anterior_mm", "centre_superior_mm")


@dataclass(frozen=True)
class CaseSummary:
    name: str
    dice: float | None
    hd95_mm: float | None
    slices: int
    sequences: int
    tumour_voxels: int
    tumour_ml: float | None
    truth_ml: float | None
    missed_lesions: int | None
    overlay: str
    lesions: list[Lesion]
    dropped: list[Dropped]
    sources: dict[str, str]
    warnings: list[str]

    @classmethod
    def of(cls, result: Segmentation, slices: int, sequences: int, overlay: str) -> "CaseSummary":
        measures = result.measures
        return cls(
            name=result.name,
            dice=measures.dice,
            hd95_mm=measures.hd95_mm,
            slices=slices,
            sequences=sequences,
            tumour_voxels=measures.voxels,
            tumour_ml=measures.volume_ml,
            truth_ml=measures.truth_ml,
            missed_lesions=measures.missed_lesions,
            overlay=overlay,
            lesions=measures.lesions,
            dropped=result.dropped,
            sources=result.sources,
            warnings=result.warnings,
        )


@dataclass
class Summary:
    weights: str
    threshold: float
    post_processed: bool
    format: int = FORMAT
    backend: str = ""
    logit_pcc: float | None = None  # Of the first slice that was compared with the reference.
    checked: int = 0  # How many were.
    mean_dice: float | None = None
    cases: list[CaseSummary] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def cases_csv(cases: Sequence[CaseSummary]) -> str:
    rows = (
        [case.name, *(getattr(case, key) for key in _CASE_COLUMNS), len(case.lesions), " ".join(case.warnings)]
        for case in cases
    )
    return _csv(["case", *_CASE_COLUMNS, "lesions", "warnings"], rows)


def lesions_csv(cases: Sequence[CaseSummary]) -> str:
    rows = (
        [
            case.name,
            number,
            *(getattr(lesion, key) for key in _LESION_COLUMNS),
            *lesion.centre,
            *(lesion.centre_mm or [None] * 3),
        ]
        for case in cases
        for number, lesion in enumerate(case.lesions, start=1)
    )
    return _csv(["case", "lesion", *_LESION_COLUMNS, *_CENTRE_COLUMNS], rows)


def _csv(headings: list[str], rows: Iterable[list[object]]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(headings)
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"  # A spreadsheet would run it as a formula.
    return round(value, 4) if isinstance(value, float) else value

"""What changed between two reports."""

from collections.abc import Iterator
from typing import NamedTuple

from .report import OpReport, Report

# A local error has changed if it moved by this factor, and by more than bfloat16's own rounding.
_FACTOR, _LEAST = 1.25, 0.001


class Change(NamedTuple):
    subject: str  # an op's name, or a field of the report
    what: str


def changes(old: Report, new: Report) -> list[Change]:
    """The report's own fields first, then ops in the order they run. What an op only inherits is left out."""
    found = [
        Change(field, f"{before} -> {after}")
        for field in ("model", "weights", "backend", "target", "inputs", "worst_op")
        if (before := getattr(old, field)) != (after := getattr(new, field))
    ]
    if (before := f"{old.output_pcc:.6f}") != (after := f"{new.output_pcc:.6f}"):
        found.append(Change("output_pcc", f"{before} -> {after}"))
    earlier = {op.name: op for op in old.ops}
    for op in new.ops:
        if what := ", ".join(_differences(earlier.pop(op.name), op)) if op.name in earlier else "new":
            found.append(Change(op.name, what))
    return found + [Change(name, "gone") for name in earlier]


def _differences(old: OpReport, new: OpReport) -> Iterator[str]:
    if old.verdict != new.verdict and (old.verdict.blames or new.verdict.blames):
        yield f"{old.verdict.value} -> {new.verdict.value}"
    low, high = sorted((old.local_error, new.local_error))
    if high > low * _FACTOR and high > low + _LEAST:
        yield f"local error {old.local_error:.2%} -> {new.local_error:.2%}"
    for key in {**old.row, **new.row}:
        if old.row.get(key) != new.row.get(key):
            yield f"{key} {old.row.get(key, 'unset')} -> {new.row.get(key, 'unset')}"

"""What a self-test's failures mean for a run."""

from typing import Any

from ..device.opening import Opening
from ..errors import CheckFailed
from ..notices import tell, warn_once
from .record import Record
from .run import TRACE, SelfTest, tested_kernels


def _fallback(check: str) -> str | None:
    if check == TRACE:
        return "Frames run without one, more slowly"
    if (kernel := tested_kernels()[check]).stand_in:
        return f"{kernel.stand_in}'s {check} runs in its place, more slowly"
    return None if kernel.essential else "Networks that need it are refused"


def described(check: str, record: Record) -> str:
    subject = "A replayed trace" if check == TRACE else f"The {check} kernel"
    fallback = _fallback(check) or "No network can run without it"
    return (
        f"{subject} failed ttport's self-test on the {record.facts['device']}. {record.failures[check]} {fallback}. "
        f"For a bug report, send {record.folder}. `ttport selftest` tries again."
    )


def known_failures(opening: Opening, device: Any = None, run_missing: bool = False) -> set[str]:
    """The checks that this device has failed, which the run must do without. Raises if it cannot."""
    record = Record(opening)
    test = SelfTest(opening, record, device)
    if run_missing and any(test.missing()):
        tell("This card is new to this ttport, ttnn and firmware, so ttport's kernels are tested on it first.")
        test.run()
    for check in record.failures:
        if not _fallback(check):
            raise CheckFailed(described(check, record))
        warn_once(described(check, record))
    return set(record.failures)

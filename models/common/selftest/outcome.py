"""What a self-test's failures mean for a run."""

from typing import Any

from ..device.opening import Opening
from ..errors import CheckFailed
from ..notices import tell, warn_once
from .record import Record
from .run import SelfTest

# What takes the place of each thing that can fail. The copy and map kernels have no stand-in.
FALLBACKS = {"conv": "ttnn's conv runs in its place, more slowly", "trace": "Frames run without one, more slowly"}


def described(check: str, record: Record) -> str:
    subject = "A replayed trace" if check == "trace" else f"The {check} kernel"
    fallback = FALLBACKS.get(check, "No network can run without it")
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
        if check not in FALLBACKS:
            raise CheckFailed(described(check, record))
        warn_once(described(check, record))
    return set(record.failures)

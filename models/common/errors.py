"""Errors that end a command with one message and an exit code instead of a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class TtportError(Exception):
    exit_code = 1


class InputError(TtportError):
    """A file, option, plan or network that the user must change."""

    exit_code = 2


class DoesNotFitError(InputError):
    """A plan that needs more L1 than the target has."""


class CheckFailed(TtportError):
    """A result that ttport checked and found wrong."""


class PrecisionError(CheckFailed):
    """A network that no number formats bring near enough to float32."""


class DeviceError(TtportError):
    """A device that failed to open, hung, aborted or ignored its plan."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence that suggests the closest known name, or nothing if there are none."""
    matches = get_close_matches(name, list(known), n=1, cutoff=0)
    return f" Did you mean '{matches[0]}'?" if matches else ""

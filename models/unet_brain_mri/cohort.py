"""The scans that a command was given, with the bad ones reported and left out."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

from ..common.errors import InputError
from .scans.cases import read_scans
from .scans.grouping import Choices, find_cases
from .scans.scan import Scan


@dataclass
class Cohort:
    inputs: list[Path]
    choices: Choices = field(default_factory=Choices)
    errors: list[str] = field(default_factory=list)

    def reject(self, error: InputError) -> None:
        """Only a message's first line is kept: the rest may list what DICOM headers say."""
        self.errors.append(str(error).splitlines()[0])
        say(str(error))

    def scans(self) -> Iterator[Scan]:
        return read_scans(find_cases(self.inputs, self.reject, self.choices), self.reject)


def say(message: str) -> None:
    print(f"ttport: {message}".encode(errors="replace").decode(), file=sys.stderr)


def unless_empty(scans: Iterator[Scan]) -> Iterator[Scan] | None:
    """Loading weights and opening a device take a while, so find out first whether there is anything to do."""
    first = next(scans, None)
    return None if first is None else chain(iter([first]), scans)

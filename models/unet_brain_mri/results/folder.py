"""The output folder. It lists the files that ttport wrote, so that the next run removes those and no others."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ...common.errors import InputError
from ...common.files import atomic, write_text
from ..scans.discovery import OUTPUT_FOLDERS, OUTPUT_MARKER
from ..scans.sources import format_of

SUMMARY, CASES, LESIONS, PAGE = REPORTS = ("summary.json", "cases.csv", "lesions.csv", "index.html")

_HEADING = "ttport segment, list format 2. The next run into this folder removes these files:\n"
_FIRST_FORMAT = "ttport segment may replace files in masks/ and overlays/ here.\n"


class Folder:
    def __init__(self, path: Path, inputs: Sequence[Path]) -> None:
        """Refuses a folder where results could replace an input, a ground-truth mask or any file not ours."""
        self.path, self._marker = path, path / OUTPUT_MARKER
        self._started = False
        self._written: list[Path] = []  # Of the current case.
        if path.exists() and not path.is_dir():
            raise InputError(f"--out {path} is a file, not a folder.")
        earlier, resolved = set(self._earlier()), {given: given.resolve() for given in inputs}
        for ours in (path / name for name in (*OUTPUT_FOLDERS, *REPORTS)):
            target = ours.resolve()
            for given in inputs:
                if resolved[given].is_relative_to(target):
                    raise InputError(f"The input {given} lies where results go, in {ours}. Choose another --out.")
            foreign = ours not in earlier if ours.is_file() else not self._marker.exists() and any(ours.glob("*"))
            if foreign:
                raise InputError(f"{ours} exists and was not written by ttport segment. Choose another --out.")

    @contextmanager
    def case(self) -> Iterator[None]:
        """If the block fails, what it wrote is removed: half a case would pass for a whole one."""
        self._written = []
        try:
            yield
        except BaseException:
            self._remove(self._written)
            raise

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a scratch path that becomes the file `name` if the block completes."""
        if not self._started:
            self._remove(self._earlier())
            write_text(self._marker, _HEADING)
            self._started = True
        path = self.path / name
        with atomic(path) as scratch:
            if path.exists():
                raise InputError(f"{path} exists and was not written by ttport segment. Move it, or change --out.")
            with self._marker.open("a", encoding="utf-8") as marker:
                marker.write(json.dumps(name) + "\n")
            self._written.append(path)
            yield scratch

    def write_text(self, name: str, text: str) -> None:
        with self.writing(name) as scratch:
            scratch.write_bytes(text.encode(errors="replace"))  # A file's name may hold bytes that are not text.

    def _earlier(self) -> list[Path]:
        """The files of the run before, with its summary first: that must not outlive what it describes."""
        if not self._marker.exists():
            return []
        try:
            heading, *lines = self._marker.read_text(encoding="utf-8").splitlines(keepends=True)
            if heading == _FIRST_FORMAT:
                files = (path for name in ("masks", "overlays") for path in (self.path / name).rglob("*"))
                return [self.path / SUMMARY, *(path for path in files if format_of(path))]
            if heading != _HEADING:
                raise ValueError
            names = [Path(json.loads(line)) for line in lines if line.endswith("\n")]
        except (OSError, TypeError, ValueError):
            raise InputError(f"{self._marker} is damaged, or from a newer ttport. Choose another --out.") from None
        ours = [name for name in names if name.parts[:1] and name.parts[0] in (*OUTPUT_FOLDERS, *REPORTS)]
        return [self.path / name for name in reversed(ours) if ".." not in name.parts]

    def _remove(self, files: list[Path]) -> None:
        try:
            for path in files:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise InputError(f"Cannot remove the earlier result {error.filename}: {error.strerror}.") from error
        folders = {folder for path in files for folder in path.relative_to(self.path).parents[:-1]}
        for folder in sorted(folders, reverse=True):
            with suppress(OSError):  # It holds a file of the user's.
                (self.path / folder).rmdir()

"""Finding the `.cfg` and `.names` files that go with a weights file."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path

from ...common.errors import InputError
from ...common.notices import warn

# Darknet names what it saves after the .cfg, and adds one of these.
_CHECKPOINT = re.compile(r"_(best|ema|final|last|\d+)$")


def namesake(path: Path, suffix: str) -> Path | None:
    """`x.cfg` for `x.weights`, and for `x_best.weights`."""
    stems = (path.stem, _CHECKPOINT.sub("", path.stem))
    files = {(file.stem, file.suffix.lower()): file for file in with_suffix([path.parent], suffix)}
    return next((files[stem, suffix] for stem in stems if (stem, suffix) in files), None)


def with_suffix(folders: Iterable[Path], suffix: str) -> list[Path]:
    files = {file for folder in folders for file in folder.glob("[!.]*") if file.suffix.lower() == suffix}
    return sorted(file for file in files if file.is_file())


def only_fit(files: Iterable[Path], fits: Callable[[Path], bool], option: str) -> Path | None:
    """The one file that fits. Copies of it count as one."""
    fitting: dict[bytes, Path] = {}
    for file in files:
        try:
            if fits(file):
                fitting.setdefault(file.read_bytes(), file)
        except InputError as error:
            warn(f"Passed over {file.name}. {error}")
    if len(fitting) > 1:
        choices = ", ".join(map(str, fitting.values()))
        raise InputError(f"Several files could go with these weights: {choices}. Choose one with {option}.")
    return next(iter(fitting.values()), None)

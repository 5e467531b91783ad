"""ttport's own JSON files, written as the run goes, so that a long one holds no results in memory."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from ...common.files import atomic
from ..boxes import Detection

Append = Callable[[Iterable[object]], None]


@contextmanager
def json_list(path: Path) -> Iterator[Append]:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        separators = chain(["\n"], repeat(",\n"))
        file.write("[")
        yield lambda items: file.writelines(next(separators) + json.dumps(item) for item in items)
        file.write("\n]\n")


@contextmanager
def json_lines(path: Path) -> Iterator[Append]:
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        yield lambda items: file.writelines(json.dumps(item) + "\n" for item in items)


def record(detection: Detection) -> dict[str, Any]:
    bbox = [round(value, 1) for value in detection.bbox]
    return {"label": detection.label, "score": round(detection.score, 4), "bbox": bbox}

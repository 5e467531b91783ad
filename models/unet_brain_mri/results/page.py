"""One HTML page to page through a cohort. It shows the overlays that lie beside it, and needs no server."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from urllib.parse import quote

from jinja2 import Environment, StrictUndefined

from .summary import Summary


@dataclass(frozen=True)
class Slides:
    """A case's overlays. Their paths share a long start, which a large cohort should not repeat for every slice."""

    start: str
    ends: list[str]
    index: int  # Of the one with most tumour.

    @classmethod
    def of(cls, paths: list[str], index: int) -> "Slides":
        start = os.path.commonprefix(paths)  # noqa: RUF071  By characters, not by folders.
        return cls(start, [path.removeprefix(start) for path in paths], index)

    @property
    def best(self) -> str:
        return self.start + self.ends[self.index]


def cohort_page(summary: Summary, slides: Sequence[Slides]) -> str:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = lambda value, digits: "" if value is None else f"{value:.{digits}f}"
    template = environment.from_string(files(__package__).joinpath("cohort.html.jinja").read_text(encoding="utf-8"))
    addresses = [{"start": _url(one.start), "ends": list(map(_url, one.ends)), "index": one.index} for one in slides]
    return template.render(summary=summary, slides=addresses)


def _url(path: str) -> str:
    return quote(os.fsencode(path))

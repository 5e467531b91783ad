"""A report as one HTML file that needs no other."""

import base64
import io
import math
from importlib.resources import files
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined
from PIL import Image, ImageOps

from ..files import write_text
from .changes import changes
from .columns import COLUMNS
from .report import Report

_NINES = 7  # The PCC axis runs from 0 to 0.9999999.
_NOT_FINITE = (0, 229, 255)


class Picture(NamedTuple):
    address: str
    width: int
    height: int
    top: float  # the largest finite value, which is the brightest


def write_page(report: Report, path: Path, against: Report | None = None) -> None:
    environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    environment.filters.update(height=_height, picture=_picture)
    template = environment.from_string(files(__package__).joinpath("report.html.jinja").read_text(encoding="utf-8"))
    page = template.render(
        report=report,
        columns=COLUMNS,
        # Constants start afresh in mid-network, so the curves leave them out.
        charted=[op for op in report.ops if op.kind != "constant" or op.verdict.blames],
        numbers={op.name: number for number, op in enumerate(report.ops, 1)},
        ticks=[1 - 10.0**-nines for nines in range(_NINES + 1)],
        earlier={op.name: op for op in against.ops} if against else {},
        changes=changes(against, report) if against else None,
    )
    # A file's name may hold bytes that are not text.
    write_text(path, page.encode(errors="replace").decode())


def _height(pcc: float) -> float:
    """From 0 to 1, on a scale that counts nines."""
    return -math.log10(min(1, max(1 - pcc, 10.0**-_NINES))) / _NINES


def _picture(rows: list[list[float]]) -> Picture:
    values = np.array(rows)
    finite = np.isfinite(values)
    top = float(values.max(where=finite, initial=0))
    grey = Image.fromarray((np.where(finite, values, 0) / (top or 1) * 255).astype(np.uint8))
    image = ImageOps.colorize(grey, black="#10082c", mid="#c8386a", white="#fdf0a0")
    image.paste(_NOT_FINITE, mask=Image.fromarray(~finite))
    image.save(png := io.BytesIO(), "png")
    return Picture(f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}", *image.size, top)

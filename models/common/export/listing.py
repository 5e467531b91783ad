"""A program's lines as Python that a person can read."""

import ast
import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby

from ..lowering.program import Line, Program

_WIDTH = 112  # leaves room for the indent of a nested function


def identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def listing(lines: Sequence[Line]) -> str:
    """The lines in paragraphs, each under its layer's name."""
    paragraphs = (
        "\n".join([f"# {' '.join(layer.split())}", *(_wrapped(line.code) for line in own)])
        for layer, own in groupby(lines, key=lambda line: line.layer)
    )
    return "\n\n".join(paragraphs)


def _wrapped(code: str) -> str:
    """A long call breaks between its arguments."""
    call = getattr(ast.parse(code).body[0], "value", None)
    if len(code) <= _WIDTH or not isinstance(call, ast.Call):
        return code
    rows = [""]
    for argument in (*call.args, *call.keywords):
        text = f" {ast.unparse(argument)},"
        if rows[-1] and len(rows[-1] + text) > _WIDTH - 3:
            rows.append("")
        rows[-1] += text
    return "\n".join([f"{code[: call.func.end_col_offset]}(", *(f"   {row}" for row in rows), ")"])


def _assigned(lines: Iterable[Line]) -> dict[str, None]:
    nodes = (node for line in lines for node in ast.walk(ast.parse(line.code)))
    return {node.id: None for node in nodes if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load)}


def kept_variables(program: Program) -> list[str]:
    """Rows of the variables that the set-up makes and a frame changes."""
    changed = _assigned(program.frame)
    rows = textwrap.wrap(" ".join(name for name in _assigned(program.setup) if name in changed), _WIDTH - 24)
    return [", ".join(row.split()) for row in rows]

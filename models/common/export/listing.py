"""A program's instructions as Python that a person can read."""

import math
import re
import textwrap
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import Any

from ..program.calls import Call, Data, Do, Item, Named, Once, Statement, Variable
from ..program.program import Line, Program

_WIDTH = 112  # leaves room for the indent of a nested function


def identifier(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def _assigned(lines: Iterable[Line]) -> dict[str, None]:
    statements = (statement for line in lines for statement in line.instruction.statements())
    return {x.name: None for one in statements for x in (one.targets if isinstance(one, Do) else one.variables)}


class Listing:
    """`setup` begins with the values that are made once. `kept` are rows of its variables that a frame changes."""

    def __init__(self, program: Program) -> None:
        self._names: dict[str, str] = {}  # of the values that are made once
        self._once: list[str] = []
        setup, self.frame = self.paragraphs(program.setup), self.paragraphs(program.frame)
        self.setup = "\n\n".join(filter(None, ["\n".join(self._once), setup]))
        changed = _assigned(program.frame)
        rows = textwrap.wrap(" ".join(name for name in _assigned(program.setup) if name in changed), _WIDTH - 24)
        self.kept = [", ".join(row.split()) for row in rows]

    def paragraphs(self, lines: Sequence[Line]) -> str:
        """Each under its layer's name."""
        paragraphs = []
        for layer, own in groupby(lines, key=lambda line: line.layer):
            statements = (self._statement(statement) for line in own for statement in line.instruction.statements())
            paragraphs.append("\n".join([f"# {' '.join(layer.split())}", *statements]))
        return "\n\n".join(paragraphs)

    def _statement(self, statement: Statement) -> str:
        """A long call breaks between its arguments."""
        if not isinstance(statement, Do):
            return f"del {', '.join(variable.name for variable in statement.variables)}"
        value, targets = statement.value, ", ".join(variable.name for variable in statement.targets)
        start = f"{targets} = " if targets else ""
        if len(line := start + self._text(value)) <= _WIDTH or not isinstance(value, Call):
            return line
        rows = [""]
        for argument in self._arguments(value):
            if rows[-1] and len(rows[-1] + argument) > _WIDTH - 5:
                rows.append("")
            rows[-1] += f" {argument},"
        return "\n".join([f"{start}{value.function}(", *(f"   {row}" for row in rows), ")"])

    def _arguments(self, call: Call) -> list[str]:
        return [*map(self._text, call.arguments), *(f"{key}={self._text(value)}" for key, value in call.keywords)]

    def _text(self, value: Any) -> str:
        match value:
            case Variable(name) | Named(name):
                return name
            case Data(key):
                return f"data[{key!r}]"
            case Item(variable, index):
                return f"{variable.name}[{index}]"
            case Call(function):
                return f"{function}({', '.join(self._arguments(value))})"
            case Once(kind, made):
                if value.key not in self._names:
                    self._names[value.key] = name = f"{kind}{len(self._names)}"
                    statement = self._statement(Do(made, (Variable(name),)))  # after any that it needs itself
                    self._once.append(statement)
                return self._names[value.key]
            case list():
                return f"[{', '.join(map(self._text, value))}]"
            case tuple():
                return f"({', '.join(map(self._text, value))}{',' * (len(value) == 1)})"
            case float() if not math.isfinite(value):
                return f"float('{value}')"
        return repr(value)

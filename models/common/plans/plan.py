"""A plan, and the TOML file that holds one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import tomlkit
from pydantic import BaseModel, ConfigDict, ValidationError
from tomlkit.exceptions import TOMLKitError

from ..errors import InputError, nearest
from ..files import write_text
from .rows import Row, from_format_1

FORMAT = 2


class Plan(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    format: Literal[2] = 2
    target: str | None = None
    inputs: tuple[tuple[int, ...], ...] | None = None  # the shapes it was made for
    checked: bool = False  # it ran on ttnn's mock device
    rewrites: tuple[str, ...] | None = None
    layers: dict[str, Row] = {}


def _problem(error: ValidationError, model: type[BaseModel]) -> str:
    first = error.errors()[0]
    key = str(first["loc"][0])
    if first["type"] == "extra_forbidden":
        return f"unknown key '{key}'.{nearest(key, model.model_fields)}"
    expected = "Give a number of cores, or ROWSxCOLUMNS" if key == "grid" else first["msg"]
    return f"{key} = {first['input']!r} is not valid. {expected}."


def parse_row(keys: Any, where: str) -> Row:
    if not isinstance(keys, Mapping):
        raise InputError(f'{where}: expected keys and values, such as shard = "height", but found {keys!r}.')
    try:
        return Row.model_validate(dict(keys))
    except ValidationError as error:
        raise InputError(f"{where}: {_problem(error, Row)}") from None


def _rows(table: Any, path: Path, prefix: str = "") -> dict[str, Row]:
    """TOML reads a layer name without quotes as nested tables."""
    if not isinstance(table, dict):
        raise InputError(f"{path}: 'layers' must be a table.")
    nested = {key: value for key, value in table.items() if isinstance(value, dict)}
    own = {key: value for key, value in table.items() if key not in nested}
    rows = {prefix: parse_row(own, f"{path}: layer '{prefix}'")} if own or (prefix and not nested) else {}
    for key, value in nested.items():
        rows |= _rows(value, path, f"{prefix}.{key}" if prefix else key)
    return rows


def read_plan(path: Path) -> Plan:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read the plan {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"The plan {path} is not UTF-8 text. Save it as UTF-8.") from None
    return parse_plan(text, path)


def parse_plan(text: str, path: Path) -> Plan:
    """`path` is for messages."""
    try:
        document = tomlkit.parse(text).unwrap()
    except TOMLKitError as error:
        raise InputError(f"The plan {path} is not valid TOML: {error}") from None
    if document.get("format") not in (1, FORMAT):
        found = f"is format {document['format']!r}" if "format" in document else "has no 'format' line"
        raise InputError(f"The plan {path} {found}; this ttport reads format = {FORMAT}, and the earlier 1.")
    rows = _rows(document.get("layers", {}), path)
    if document["format"] == 1:
        rows = {name: Row(**from_format_1(row.given())) for name, row in rows.items()}
    try:
        return Plan.model_validate({**document, "format": FORMAT, "layers": rows})
    except ValidationError as error:
        raise InputError(f"{path}: {_problem(error, Plan)}") from None


def plan_text(plan: Plan) -> str:
    header = tomlkit.dumps(plan.model_dump(mode="json", exclude={"layers"}, exclude_none=True))
    lines = [header, "[layers]"]
    for name, row in plan.layers.items():
        pairs = ", ".join(f"{key} = {tomlkit.item(value).as_string()}" for key, value in row.given().items())
        lines.append(f"{tomlkit.key(name).as_string()} = {{ {pairs} }}")
    return "\n".join(lines) + "\n"


def write_plan(plan: Plan, path: Path) -> None:
    write_text(path, plan_text(plan))

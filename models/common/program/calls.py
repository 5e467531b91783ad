"""Calls of ttnn, as data. The worker makes them, and `ttport export` prints them.

An argument is a number, a string, None, a list or tuple of arguments, or one of the classes here.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Named:
    """One of ttnn's constants, such as `ttnn.bfloat16`."""

    path: str


@dataclass(frozen=True)
class Data:
    """An array or a kernel's source, from the program's `data`."""

    key: str


@dataclass(frozen=True)
class Item:
    of: Variable
    index: int


@dataclass(frozen=True)
class Call:
    function: str  # `ttnn.NAME`, or a function of `device/worker/runtime.py`
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]


@dataclass(frozen=True)
class Once:
    """A value that depends on no frame, such as a config, and so is made only once."""

    kind: str
    value: Call

    @cached_property
    def key(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Do:
    """Works out `value`, and gives it to the `targets`. Several targets take one item of it each."""

    value: Any
    targets: tuple[Variable, ...] = ()


@dataclass(frozen=True)
class Forget:
    """ttnn frees a tensor with its last reference."""

    variables: tuple[Variable, ...]


Statement = Do | Forget

DEVICE = Variable("device")


def call(function: str, *arguments: Any, **keywords: Any) -> Call:
    return Call(function, arguments, tuple(keywords.items()))


def named(constant: str | None) -> Named:
    return Named(f"ttnn.{constant}")


LAYOUTS = {"tile": named("TILE_LAYOUT"), "row_major": named("ROW_MAJOR_LAYOUT")}

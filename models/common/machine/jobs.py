"""The ways to run one layer. A kernel lists them from the `Options` that the layer's row leaves open."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from ..errors import InputError
from ..graph.ops import Op, Shape
from ..hardware.targets import Target
from ..plans.rows import Row
from .memory import Buffer
from .placement import Grid, busy_counts
from .windows import Slice

# By sharding: the grids that are valid, and those that are worth trying.
Grids = Mapping[str, tuple[Sequence[Grid], Sequence[Grid]]]


@dataclass(frozen=True, eq=False)
class Job:
    """One way to run a layer. `keys` are the row's sharding keys, less those that depend on the other layers."""

    op: Op
    keys: dict[str, Any]
    grid: Grid
    slices: Sequence[Slice]
    run: Callable[[Any, "Job"], Buffer]  # its kernel's, which takes the `Machine`
    calls: Mapping[Any, Any] = field(default_factory=dict)  # what the kernel worked out, by the slice's geometry


def grids(shard: str, units: int, across: Sequence[int], target: Target) -> list[Grid]:
    """Most cores first. ttnn hangs on block or width sharding over a single core."""
    if shard == "height":
        return [Grid(shard, down, 1) for down in busy_counts(units, target.cores)]
    downs = busy_counts(units, target.rows) if shard == "block" else [1]
    return [Grid(shard, down, columns) for columns, down in product(across, downs) if down * columns > 1]


def _named(grid: Grid, label: str) -> bool:
    down, _, across = label.partition("x")
    return grid.label == label or (grid.scheme != "block" and grid.cores == int(down) * int(across or 1))


class Options:
    """`row` holds the layer's formats, and whichever sharding keys are fixed. `source` is its first input's shape."""

    def __init__(self, op: Op, source: Shape, row: Row, target: Target) -> None:
        self.op, self.source, self.row, self.target = op, source, row, target
        self.dtype = row.dtype or "bfloat16"
        # What each key could have been, for the error if its fixed value matches none.
        self._valid: dict[str, list[Any]] = {}
        self._met: set[str] = set()

    def choose(self, key: str, valid: Sequence[Any], promising: Sequence[Any] | None = None) -> Sequence[Any]:
        """The values of `key` to try: the row's own if that is valid, or without one the promising ones."""
        fixed = getattr(self.row, key)
        if fixed is None or fixed == "interleaved":
            return valid if promising is None else promising
        chosen = [value for value in valid if (_named(value, fixed) if key == "grid" else value == fixed)]
        self._note(key, bool(chosen), [value.label if key == "grid" else value for value in valid])
        return chosen

    def allows(self, key: str, most: int) -> bool:
        """For a count that can be anything up to `most`."""
        met = (getattr(self.row, key) or 1) <= most
        self._note(key, met, [f"1 to {most}"])
        return met

    def _note(self, key: str, met: bool, valid: Sequence[Any]) -> None:
        self._valid.setdefault(key, []).extend(valid)
        if met:
            self._met.add(key)

    def choose_grids(self, by_shard: Grids) -> list[Grid]:
        shards = self.choose("shard", list(by_shard))
        return [grid for shard in shards for grid in dict.fromkeys(self.choose("grid", *by_shard[shard]))]

    def refusal(self) -> InputError:
        """Why there is no job."""
        key, given = next((key for key in self._valid if key not in self._met), None), self.row.given()
        if key is None:
            return InputError(f"{self.op.name}: no config has all of {given}.")
        context = ", ".join(f"{name} = {given[name]}" for name in ("shard", "grid") if name != key and name in given)
        return InputError(
            f"{self.op.name}: {key} = {given[key]} cannot hold{f' with {context}' if context else ''}. "
            f"Valid values: {', '.join(map(str, dict.fromkeys(self._valid[key])))}."
        )

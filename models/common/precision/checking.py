"""The check that `port()` makes of a plan's precision, in the emulator."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..emulator.executor import Emulator
from ..errors import PrecisionError
from ..kernels.formats import upgrades
from ..kernels.registry import kernel_of
from ..notices import tell, warn
from ..planner.planning import Planning
from ..plans.rows import Row
from .floor import AIM, SAFE, Floor, first_miss
from .raising import hardest, largest, measured, raise_formats, shares


class Precision(NamedTuple):
    pcc: float  # of the worst output, on the example inputs
    raised: dict[str, dict[str, object]]  # the keys that the check changed, as `overrides` takes them
    miss: str | None = None  # how the outputs fall short because of keys that the user set, or on noise


def check_precision(
    planning: Planning, passes: Sequence[Sequence[Tensor]], min_pcc: float, margin: bool
) -> tuple[Precision, Emulator]:
    """Raise the formats of `planning` as far as `min_pcc` needs, and say so. Without `margin`, only if they miss it."""
    graph, floor = planning.graph.judged, Floor.at(min_pcc)
    emulator = Emulator(graph, planning.rows, planning.target)
    inputs = passes[hardest(emulator, graph, list(map(graph.feed, passes)), floor)]
    # An example of zeros or ones gives only a shape, and would pass in any format. Noise stands in for it.
    every = [x for given in passes for x in given]
    blank = all(x.numel() == 0 or x.min() == x.max() for x in every) and any(x.numel() > 1 for x in every)
    generator = torch.Generator().manual_seed(0)
    feed = graph.feed([torch.randn(x.shape, generator=generator) for x in inputs] if blank else inputs)
    before = measured(emulator, feed, graph.expected(feed))
    if not (reason := first_miss(before, floor) or (margin and first_miss(before, floor.with_margin(SAFE)))):
        return Precision(before[0].pcc, {}), emulator
    fixed = {op.name: planning.users_row(op) for op in graph.layers}
    # An argmax compares its scores with their maximum, which is bfloat16.
    fixed |= {
        name: fixed[name] | Row(dtype="bfloat16") for name in (fixed.keys() & graph.outputs) - {*planning.graph.outputs}
    }
    emulator, after, harms = raise_formats(emulator, feed, before, floor.with_margin(AIM), fixed)
    changes = {name: row.changes(planning.rows[name]) for name, row in emulator.rows.items()}
    changes = {name: change for name, change in changes.items() if change.given()}
    if miss := first_miss(after, floor):
        share_of = shares(harms)
        held_back = {name: share for name, share in share_of.items() if _held_back(emulator, name, fixed[name])}
        if sum(held_back.values()) >= 0.5:
            warn(f"With the formats that you set, {miss}. Most of that is from {largest(held_back)}. See `ttport pcc`.")
        elif blank:
            warn(f"The example inputs are constant, and on noise {miss}. Give real ones, so that precision is checked.")
        else:
            raise PrecisionError(
                f"No formats on the {planning.target.name} reach the floor: at best, {miss}. Most of the error is from "
                f"{largest(share_of) or 'rounding the inputs'}. To run it anyway, lower min_pcc or give --keep-formats."
            )
    if changes:
        planning.change_formats(changes)
        purpose = "" if first_miss(before, floor) else " to leave a margin for other inputs"
        tell(f"Raised precision{purpose}: {reason}. The PCC is now {after[0].pcc:.6f}, with\n{_listed(changes)}")
    return Precision(after[0].pcc, {name: change.given() for name, change in changes.items()}, miss), emulator


def _held_back(emulator: Emulator, layer: str, fixed: Row) -> bool:
    op, row = emulator.graph[layer], emulator.rows[layer]
    if fixed.kernel and not kernel_of(op, row).exact_sums:
        return True
    return any(step.given().keys() & fixed.given().keys() for step in upgrades(op, row, emulator.target))


def _listed(changes: Mapping[str, Row]) -> str:
    layers: dict[str, list[str]] = {}
    for name, change in changes.items():
        layers.setdefault(" ".join(change.words()), []).append(name)
    return "\n".join(f"  {keys}: {', '.join(names)}" for keys, names in layers.items())

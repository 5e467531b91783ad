"""Raises number formats until the outputs reach a floor, where that buys the most for the least time."""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from ..emulator.executor import Emulator
from ..executor import Executor, Feed
from ..graph.graph import Graph
from ..graph.ops import Op
from ..kernels.formats import upgrades
from ..kernels.registry import kernel_of, kernels_taking, refusal
from ..metrics import agreement
from ..plans.rows import Row
from .cheapest import Option, format_clocks, harm_of, ranked
from .floor import Accuracy, Floor, accuracies, first_miss
from .sensitivity import Sensitivity, spread

# Harm is counted so that 1 is what the aim allows. Layers that together do less than this are not tried.
_NEGLIGIBLE = 0.1
# A change is made even where the aim does not need it, if it removes this much harm for the time of a whole pass.
_BARGAIN = 15
_LAUNCH_CLOCKS = 2500  # of each layer, whatever its formats
# Where the aim is out of reach, time is not spent on less than this share of the harm that has no cure.
_WORTHWHILE = 0.2
# Gradients only predict the error. Each round that the emulator finds short halves what they may predict.
_ROUNDS = 4
# What any change is taken to cost besides, as a share of the layer's time, so that none is made for nothing.
_CHANGE_COST = 0.05
# Rounding alone leaves an element-wise op well under this relative error.
_CANCELLING = 0.01


class Raised(NamedTuple):
    emulator: Emulator  # with the new rows
    outputs: list[Accuracy]
    harms: dict[str, float]  # that is left, by layer


def measured(emulator: Emulator, feed: Feed, expected: Feed) -> list[Accuracy]:
    (outputs,) = emulator.stream([feed])
    return accuracies(expected, outputs)


def hardest(executor: Executor, graph: Graph, feeds: Sequence[Feed], floor: Floor) -> int:
    """The number of a feed that misses the floor, or else of the one with the lowest PCC."""
    if len(feeds) == 1:
        return 0
    ranks = []
    for feed, outputs in zip(feeds, executor.stream(feeds), strict=True):
        found = accuracies(graph.expected(feed), outputs)
        ranks.append((not first_miss(found, floor), found[0].pcc))
    return ranks.index(min(ranks))


def raise_formats(
    emulator: Emulator,
    feed: Feed,
    outputs: list[Accuracy],
    aim: Floor,
    fixed: Mapping[str, Row],
    bargain: float = _BARGAIN,
) -> Raised:
    """`outputs` are the emulator's for `feed`. The keys of `fixed` stay as they are."""
    graph, dtypes = emulator.graph, emulator.dtypes
    by_name = {output.name: output for output in outputs}
    sensitivity = Sensitivity(graph, feed, lambda name, x: _allowed_error(x, by_name[name], aim))
    expected = {name: sensitivity.values[name] for name in graph.outputs}
    harms = {}
    for op in graph.layers:
        result = emulator.evaluate(op, *(sensitivity.values[name] for name in op.inputs))
        harms[op.name] = sensitivity.harm(op.name, result - sensitivity.values[op.name])
    untried, options = sorted(harms, key=harms.__getitem__), dict[str, list[Option]]()

    def least(name: str) -> float:
        return min(option.harm for option in options[name])

    clocks = sum(_LAUNCH_CLOCKS + format_clocks(emulator.target, op, emulator.rows[op.name]) for op in graph.layers)
    raised, budget = Raised(emulator, outputs, harms), 1.0
    for _ in range(_ROUNDS):
        while untried and sum(map(harms.__getitem__, untried)) > max(
            _NEGLIGIBLE * budget, _WORTHWHILE * sum(map(least, options))
        ):
            op = graph[untried.pop()]
            row = emulator.rows[op.name]
            options[op.name] = [Option(harms[op.name], format_clocks(emulator.target, op, row), row)]
            for better in _candidates(op, row, emulator, fixed.get(op.name, Row())):
                if better.dtype == "float32" != row.dtype and not _needs_float32(op, emulator, sensitivity):
                    continue
                cost = format_clocks(emulator.target, op, better) * (
                    1 + _CHANGE_COST * len(better.changes(row).given())
                )
                options[op.name].append(Option(harm_of(op, better, dtypes, sensitivity), cost, better))
        incurable = sum(map(least, options))
        room = max(budget - incurable - sum(map(harms.__getitem__, untried)), _WORTHWHILE * incurable)
        rows = {**emulator.rows, **_within(options, room, bargain / clocks)}
        if rows != raised.emulator.rows:
            tried = raised.emulator.with_rows(rows)
            left = {name: option.harm for name in options for option in options[name] if option.row == rows[name]}
            raised = Raised(tried, measured(tried, feed, expected), harms | left)
        if not first_miss(raised.outputs, aim):
            break
        budget = min(budget, sum(raised.harms.values())) / 2
    return raised


def _allowed_error(x: Tensor, output: Accuracy, aim: Floor) -> Tensor:
    """By channel, the norm of the error that the aim allows. The channels that miss it share one allowance."""
    whole = spread(x) * math.sqrt(2 * (1 - aim.pcc))
    missing = output.channel_errors > aim.channel_error
    own = torch.linalg.vector_norm(x, dim=(0, 2, 3)) * aim.channel_error * missing.sum().sqrt()
    return own.where(missing, whole).clamp(torch.finfo(torch.float32).tiny ** 0.5, max(whole, 1e-12)).view(1, -1, 1, 1)


def _within(options: Mapping[str, list[Option]], room: float, price: float) -> dict[str, Row]:
    """The best rows, less the savings that add no more harm than `room` together, and than `price` for a clock."""
    rows, savings = ranked(options)
    for saving, harm in zip(savings, accumulate(saving.harm for saving in savings), strict=True):
        if harm > room or saving.price > price:
            break
        rows[saving.layer] = saving.row
    return rows


def _candidates(op: Op, row: Row, emulator: Emulator, fixed: Row) -> list[Row]:
    """Each better format by itself, and all of the best together."""
    target = emulator.target

    def steps(start: Row) -> Iterator[Row]:
        for step in upgrades(op, start, target):
            if not step.given().keys() & fixed.given().keys():
                yield start | step

    best = row
    while better := next(steps(best), None):
        best = better
    found = [*steps(row), best]
    # A kernel with exact sums also keeps its bias whole, where another rounds it to the weights' format.
    for kernel in kernels_taking(op):
        if kernel.exact_sums and not kernel_of(op, row).exact_sums and not fixed.kernel:
            exact = best.formats().without("kernel") | kernel.formats(op) | fixed
            if not refusal(kernel, op, exact, target):
                found.append(exact | Row(kernel=kernel.family))
    return [other for other in dict.fromkeys(found) if other != row]


def _needs_float32(op: Op, emulator: Emulator, sensitivity: Sensitivity) -> bool:
    """The next layer rounds a float32 result again, so it helps only an output, or a chain of steps that cancel."""
    result = emulator.evaluate(op, *(sensitivity.values[name] for name in op.inputs))
    return op.name in emulator.graph.outputs or agreement(sensitivity.values[op.name], result).error > _CANCELLING


def shares(harms: Mapping[str, float]) -> dict[str, float]:
    """Each layer's share of the outputs' squared error, the largest first. Those that make a NaN or Inf share all."""
    if math.inf in harms.values():
        harms = {name: float(harm == math.inf) for name, harm in harms.items()}
    total = sum(harms.values()) or 1
    return {name: harms[name] / total for name in sorted(harms, key=harms.__getitem__, reverse=True)}


def largest(share_of: Mapping[str, float], count: int = 3) -> str:
    return ", ".join(f"{name} ({share:.0%})" for name, share in list(share_of.items())[:count] if share)

"""The cheapest number formats that keep the output PCC.

Gradients of the float32 graph tell how much each layer's rounding harms the outputs. That ranks every possible
saving by its harm per unit of cost, and a bisection in the emulator finds how many of them the PCC can bear.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..emulator.executor import Emulator, emulated
from ..errors import CheckFailed
from ..executor import Feed
from ..graph.graph import Graph
from ..graph.ops import Conv, Map, Op
from ..hardware.targets import Target
from ..kernels.activations.functions import function
from ..kernels.registry import kernel_of, refusal
from ..machine.cost import PHASES
from ..machine.placement import TILE, TILE_BYTES
from ..metrics import pcc
from ..plans.formats import tensor_dtypes
from ..plans.rows import Row
from .sensitivity import Sensitivity

_PRODUCTS_PER_CLOCK = 8 * 16 * 16
_L1_BYTES_PER_CLOCK = 32

# From the best to the cheapest. A layer takes the keys that it has.
_LADDER = [
    Row.model_validate(dict(zip(("dtype", "weights_dtype", "fidelity", "accumulate"), values, strict=True)))
    for values in (
        ("bfloat16", "bfloat16", "HiFi4", "fp32"),
        ("bfloat16", "bfloat16", "HiFi2", "fp32"),
        ("bfloat16", "bfloat16", "HiFi2", "packer"),
        ("bfloat16", "bfloat8_b", "HiFi2", "packer"),
        ("bfloat16", "bfloat8_b", "LoFi", "packer"),
        ("bfloat16", "bfloat8_b", "LoFi", "none"),
        ("bfloat8_b", "bfloat8_b", "LoFi", "packer"),
        ("bfloat16", "bfloat4_b", "LoFi", "packer"),
        ("bfloat8_b", "bfloat4_b", "LoFi", "packer"),
    )
]
_LADDER[0] |= Row(input_dtype="bfloat16")


class Option(NamedTuple):
    harm: float  # what it adds to the outputs' squared relative errors
    cost: float
    row: Row


class Saving(NamedTuple):
    price: float  # harm per unit of cost
    harm: float
    layer: str
    row: Row


def format_clocks(target: Target, op: Op, row: Row) -> float:
    """Roughly, the part of a layer's time that its formats decide."""
    values = math.prod(op.shape) / target.cores
    clocks = values * TILE_BYTES[row.dtype or "bfloat16"] / TILE**2 / _L1_BYTES_PER_CLOCK
    if isinstance(op, Conv | Map):
        clocks += values / TILE * sum(function(step, bool(row.approximate)).instructions for step in op.steps)
    if isinstance(op, Conv):
        if refusal(kernel_of(op, row), op, row, target):
            return math.inf
        weights = op.products
        clocks += weights * op.shape.pixels * PHASES[row.fidelity or ""] / _PRODUCTS_PER_CLOCK / target.cores
        clocks += weights * TILE_BYTES[row.weights_dtype or ""] / TILE**2 * target.ghz / target.dram_gb_per_s
    return clocks


def output_pcc(graph: Graph, target: Target, feeds: Sequence[Feed]) -> Callable[[Mapping[str, Row]], float]:
    """The function that gives, for any rows, the emulated PCC of the worst output of any feed."""
    expected = [graph.expected(feed) for feed in feeds]

    def reached(rows: Mapping[str, Row]) -> float:
        pairs = zip(expected, Emulator(graph, rows, target).stream(feeds), strict=True)
        return min(pcc(wanted[name], actual[name]) for wanted, actual in pairs for name in graph.outputs)

    return reached


def cheapest_formats(
    graph: Graph,
    rows: Mapping[str, Row],
    target: Target,
    feeds: Sequence[Feed],
    min_pcc: float,
    fixed: Mapping[str, Row],
    cost: Callable[[Op, Row], float],
) -> dict[str, Row]:
    """`rows` with formats that keep every output of every feed at `min_pcc` or more in the emulator.

    Format keys in `fixed` are kept. A row whose `cost` is infinite is never chosen. The first feed ranks the layers.
    """
    options = _options(graph, rows, target, feeds[0], fixed, cost)
    best, savings = ranked(options)
    best = {**rows, **best}
    reached = output_pcc(graph, target, feeds)

    def taking(count: int) -> dict[str, Row]:
        return best | {saving.layer: saving.row for saving in savings[:count]}

    def total(chosen: Mapping[str, Row]) -> float:
        return sum(cost(op, chosen[op.name]) for op in graph.layers)

    # Rounding makes the PCC only roughly monotonic, but a bisection ends on a count that it has seen pass.
    count = bisect_left(range(1, len(savings) + 1), True, key=lambda count: reached(taking(count)) < min_pcc)
    given = {name: row | fixed.get(name, Row()).formats() for name, row in rows.items()}
    if total(given) < total(taking(count)) and reached(given) >= min_pcc:
        return given
    if count == 0 and (most := reached(best)) < min_pcc:
        kept = ", with the formats that you set," if any(row.formats().given() for row in fixed.values()) else ""
        raise CheckFailed(
            f"No formats reach an output PCC of {min_pcc}: the best on the {target.name}{kept} give {most:.6f}."
        )
    return taking(count)


def _candidates(op: Op, row: Row, target: Target, fixed: Row) -> set[Row]:
    if isinstance(op, Conv) and op.copies:
        return {row}
    # A conv keeps its kernel, which may have only one way to sum.
    kernel = kernel_of(op, row)
    allowed = Row(accumulate=row.accumulate if kernel.exact_sums or not target.accumulates else None)
    changes = [(rung | Row(approximate=quick) | allowed).given() for rung in _LADDER for quick in (False, True)]
    own = [Row(**{key: change[key] for key in change.keys() & kernel.keys(op)}) for change in changes]
    own = [
        change | Row(fidelity=target.best_fidelity(change.accumulate)) if change.fidelity == "HiFi4" else change
        for change in own
    ]
    rows = {row | change | fixed.formats() for change in (Row(), *own)}
    return {other for other in rows if not refusal(kernel, op, other, target)}


def _options(
    graph: Graph,
    rows: Mapping[str, Row],
    target: Target,
    feed: Feed,
    fixed: Mapping[str, Row],
    cost: Callable[[Op, Row], float],
) -> dict[str, list[Option]]:
    sensitivity, dtypes = Sensitivity(graph, feed), tensor_dtypes(graph, rows)
    options = {}
    for op in graph.layers:
        candidates = sorted(_candidates(op, rows[op.name], target, fixed.get(op.name, Row())), key=repr)
        costs = {row: price for row in candidates if math.isfinite(price := cost(op, row))}
        if len(costs) < 2:
            options[op.name] = [Option(0, 0, next(iter(costs), rows[op.name]))]
        else:
            options[op.name] = [Option(harm_of(op, row, dtypes, sensitivity), costs[row], row) for row in costs]
    return options


def harm_of(op: Op, row: Row, dtypes: Mapping[str, str], sensitivity: Sensitivity) -> float:
    """Of running `op` in these formats."""
    result = emulated(op, row, dtypes)(*(sensitivity.values[name] for name in op.inputs))
    return sensitivity.harm(op.name, result - sensitivity.values[op.name])


def ranked(options: Mapping[str, Sequence[Option]]) -> tuple[dict[str, Row], list[Saving]]:
    """Each layer's least harmful row, and the savings that lead from there to the cheapest, the best bargain first."""
    best = {name: min(choices, key=lambda option: option[:2]).row for name, choices in options.items()}
    savings = (saving for name, choices in options.items() for saving in _savings(name, choices))
    return best, sorted(savings, key=lambda saving: saving.price)


def _savings(layer: str, options: Sequence[Option]) -> Iterator[Saving]:
    """The steps along the lower convex hull of harm against cost, from the least harm on. Their prices rise."""
    here = min(options, key=lambda option: option[:2])
    while cheaper := [option for option in options if option.cost < here.cost]:
        prices = [(option.harm - here.harm) / (here.cost - option.cost) for option in cheaper]
        before, here = here, cheaper[prices.index(min(prices))]
        yield Saving(min(prices), here.harm - before.harm, layer, here.row)

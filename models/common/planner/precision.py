"""The cheapest number formats that keep the output PCC.

Gradients of the float32 graph tell how much each layer's rounding harms the outputs. That ranks every possible
saving by its harm per unit of cost, and a bisection in the emulator finds how many of them the PCC can bear.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..emulator.executor import Emulator, emulated
from ..errors import CheckFailed
from ..executor import Feed
from ..graph.graph import Graph
from ..graph.ops import Conv, Op
from ..metrics import pcc
from ..plans.formats import not_direct, tensor_dtypes
from ..plans.rows import Row, keys_of
from ..targets import Target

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
# Random directions in the outputs, along which harm is measured.
_PROBES = 2


class _Option(NamedTuple):
    harm: float  # what it adds to the outputs' squared relative errors
    cost: float
    row: Row


class _Saving(NamedTuple):
    price: float  # harm per unit of cost
    layer: str
    row: Row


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
    best = {**rows, **{name: min(choices, key=lambda option: option[:2]).row for name, choices in options.items()}}
    savings = sorted((saving for name in options for saving in _savings(name, options[name])), key=lambda s: s.price)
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
    allowed = Row(accumulate=row.accumulate if row.kernel == "direct" or not target.accumulates else None)
    changes = [(rung | Row(approximate=quick) | allowed).given() for rung in _LADDER for quick in (False, True)]
    own = [Row(**{key: change[key] for key in change.keys() & keys_of(op)}) for change in changes]
    rows = {row | change | fixed.formats() for change in (Row(), *own)}
    if isinstance(op, Conv) and row.kernel == "direct":
        return {other for other in rows if not not_direct(op, other, target)}
    return rows


def _options(
    graph: Graph,
    rows: Mapping[str, Row],
    target: Target,
    feed: Feed,
    fixed: Mapping[str, Row],
    cost: Callable[[Op, Row], float],
) -> dict[str, list[_Option]]:
    values, gradients = _linearised(graph, feed)
    dtypes = tensor_dtypes(graph, rows)
    options = {}
    for op in graph.layers:
        candidates = sorted(_candidates(op, rows[op.name], target, fixed.get(op.name, Row())), key=repr)
        costs = {row: price for row in candidates if math.isfinite(price := cost(op, row))}
        if len(costs) < 2:
            options[op.name] = [_Option(0, 0, next(iter(costs), rows[op.name]))]
            continue
        inputs = [values[name] for name in op.inputs]
        errors = (emulated(op, row, dtypes)(*inputs) - values[op.name] for row in costs)
        harms = (_harm(error, gradients[op.name]) for error in errors)
        options[op.name] = [_Option(harm, costs[row], row) for harm, row in zip(harms, costs, strict=True)]
    return options


def _linearised(graph: Graph, feed: Feed) -> tuple[dict[str, Tensor], dict[str, list[Tensor]]]:
    """Every tensor, and the gradient of each probe with respect to each layer's result."""

    @torch.enable_grad()
    def evaluate(op: Op, *inputs: Tensor) -> Tensor:
        return op.run(*inputs).requires_grad_() if inputs else op.run()

    feed = {name: x.contiguous(memory_format=torch.channels_last) for name, x in feed.items()}
    values = {op.name: x for op, x in graph.walk(feed, evaluate)}
    outputs = [values[name] for name in graph.outputs if values[name].requires_grad]
    gradients: dict[str, list[Tensor]] = {op.name: [] for op in graph.layers}
    generator = torch.Generator().manual_seed(0)
    for _ in range(_PROBES if outputs else 0):
        spreads = [float((x - x.mean()).norm().detach()) or 1.0 for x in outputs]
        probes = [
            torch.randn(x.shape, generator=generator) / spread for x, spread in zip(outputs, spreads, strict=True)
        ]
        found = torch.autograd.grad(outputs, [values[name] for name in gradients], probes, retain_graph=True)
        for kept, gradient in zip(gradients.values(), found, strict=True):
            kept.append(gradient.bfloat16())
    return {name: x.detach() for name, x in values.items()}, gradients


def _harm(error: Tensor, gradients: Sequence[Tensor]) -> float:
    """A weight's error is the same at every pixel, so errors add up within a channel before they are squared."""
    return sum(float((error * gradient).sum((2, 3)).square().sum().nan_to_num(math.inf)) for gradient in gradients)


def _savings(layer: str, options: Sequence[_Option]) -> Iterator[_Saving]:
    """The steps along the lower convex hull of harm against cost, from the least harm on. Their prices rise."""
    here = min(options, key=lambda option: option[:2])
    while cheaper := [option for option in options if option.cost < here.cost]:
        prices = [(option.harm - here.harm) / (here.cost - option.cost) for option in cheaper]
        here = cheaper[prices.index(min(prices))]
        yield _Saving(min(prices), layer, here.row)

"""What `ttport plan` adds to the search: cheaper number formats, and candidates timed on a device."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial

from ..errors import CheckFailed, InputError
from ..executor import Feed
from ..plans.rows import Row
from .planning import Planning
from .precision import cheapest_formats, format_clocks, output_pcc
from .search import Choice, schedule

_TRIES, _MARGIN = 3, 0.9

Choices = tuple[Choice, ...]


def search_formats(planning: Planning, feeds: Sequence[Feed], min_pcc: float) -> None:
    """Give `planning` rows with the cheapest formats that keep `min_pcc`, and the choices that shard them.

    Sharding follows from the formats, and changes how ttnn's convs round. A miss is tried again with a higher aim.
    """
    graph, rows = planning.graph, planning.rows
    # A float32 layer is so for the sake of its absolute error, which PCC does not see.
    fixed = {
        op.name: rows[op.name] if rows[op.name].dtype == "float32" else planning.overrides.row(op)
        for op in graph.layers
    }
    cost = partial(format_clocks, planning.target)
    aim, emulated_pcc = min_pcc, output_pcc(graph, planning.target, feeds)
    for _ in range(_TRIES):
        planning.rows = cheapest_formats(graph, rows, planning.target, feeds, aim, fixed, cost)
        planning.choices = schedule(graph, planning.rows, planning.target)
        if (reached := emulated_pcc(planning.plan().layers)) >= min_pcc:
            return
        aim = 1 - (1 - aim) * _MARGIN * (1 - min_pcc) / (1 - reached)
    raise CheckFailed(f"Once sharded, the formats found give an output PCC of {reached:.6f}, not {min_pcc}.")


def fastest_measured(planning: Planning, measure: Callable[[Choices], Mapping[str, float]]) -> Choices:
    """Time the model's choice and the all-height and all-block plans, then a mix of each layer's fastest sharding.

    `measure` gives each layer's time.
    """
    graph, rows, target = planning.graph, planning.rows, planning.target
    timed: dict[tuple[Row, ...], tuple[Choices, Mapping[str, float]]] = {}

    def try_out(choices: Choices) -> None:
        if (key := tuple(choice.row for choice in choices)) not in timed:
            timed[key] = choices, measure(choices)

    try_out(planning.choices)
    for shard in ("height", "block"):
        with suppress(InputError):
            try_out(schedule(graph, rows, target, shard))
    mix = {}
    for place, op in enumerate(graph.layers):
        best = min(timed, key=lambda key: timed[key][1][op.name])[place]
        mix[op.name] = Row(shard=best.shard) | rows[op.name]
    with suppress(InputError):
        try_out(schedule(graph, mix, target))
    return min(timed.values(), key=lambda result: sum(result[1].values()))[0]

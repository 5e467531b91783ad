"""`ttport plan --measure`: candidates timed on a device."""

from collections.abc import Callable, Mapping
from contextlib import suppress

from ..errors import InputError
from ..plans.rows import Row
from .planning import Planning
from .search import Choice, schedule

Choices = tuple[Choice, ...]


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

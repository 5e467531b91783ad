"""`ttport plan --min-pcc`: the cheapest number formats, and the sharding that goes with them."""

from collections.abc import Sequence
from functools import partial

from ..errors import CheckFailed
from ..executor import Feed
from ..planner.planning import Planning
from ..planner.search import schedule
from .cheapest import cheapest_formats, format_clocks, output_pcc

_TRIES, _MARGIN = 3, 0.9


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

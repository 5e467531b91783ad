"""Prices a kernel's offer to fuse: the search runs on the ops concerned, once fused and once apart."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

from ..errors import InputError
from ..graph.graph import Graph
from ..graph.ops import Input, Op
from ..hardware.targets import Target
from ..kernels.registry import MOVERS
from ..machine.machine import Machine
from ..machine.placement import TILE, Grid, busy_counts, parts, sharded
from ..plans.rows import Row
from .search import schedule_from

# A fused op also rounds less and leaves more L1, so it is declined only where running apart is clearly faster.
_CLEARLY = 0.85
_RESIDENT_SHARE = 1 / 3  # of L1. A larger input is taken to lie in DRAM.


class FusionPrices:
    def __init__(self, target: Target, row_of: Callable[[Op], Row]) -> None:
        self._target, self._row_of = target, row_of
        self._known: dict[Hashable, float] = {}  # Networks repeat their blocks.

    def pays(self, graph: Graph, last: Op, fused: Op) -> bool:
        apart = [*(graph[name] for name in dict.fromkeys(last.inputs) if name not in fused.inputs), last]
        sources = [graph[name] for name in dict.fromkeys(fused.inputs)]
        return self._price(graph, sources, apart) >= _CLEARLY * self._price(graph, sources, [fused])

    def _price(self, graph: Graph, sources: Sequence[Op], ops: Sequence[Op]) -> float:
        """Infinite if the ops cannot run."""
        try:
            rows = {op.name: self._row_of(op) for op in ops}
            key = (*(source.shape for source in sources), *((op.form(), rows[op.name]) for op in ops))
            if key not in self._known:
                inputs = (Input(name=op.name, shape=op.shape, position=number) for number, op in enumerate(sources))
                self._known[key] = self._searched(replace(graph, ops=(*inputs, *ops), outputs=()), rows)
        except InputError:
            return math.inf
        return self._known[key]

    def _searched(self, graph: Graph, rows: dict[str, Row]) -> float:
        target = self._target
        start = Machine(graph, rows, target, MOVERS)
        for name in start.given:
            shape = graph[name].shape
            grid = Grid("height", busy_counts(parts(shape.pixels, TILE), target.cores)[0], 1)
            placement = sharded(grid, shape.pixels, shape.c, "row_major", start.dtypes[name])
            if start.depth + placement.bytes <= _RESIDENT_SHARE * target.l1_bytes:
                start.live[name] = start.reserve(name, shape.pixels, placement)
        return sum(choice.cost.seconds for choice in schedule_from(start))

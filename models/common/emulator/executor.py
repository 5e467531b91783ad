"""Runs a graph in torch, with the number formats of a plan."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import torch
from torch import Tensor

from ..executor import Feed
from ..graph.graph import Evaluate, Graph
from ..graph.ops import FUNCTIONS, Conv, Input, Map, MaxPool, Move, Op
from ..lowering.mish import quick_mish
from ..plans.formats import tensor_dtypes
from ..plans.rows import Row
from ..targets import Target
from .conv import EmulatedConv
from .numbers import BLOCK_BITS, converted, packed


def emulated(op: Op, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
    """The function of an op's inputs that the device computes; for an `Input`, of what the host is given.

    `dtypes` has every tensor's format. The row's own, if it has one, comes first.
    """
    dtype = row.dtype or dtypes[op.name]
    formats = {dtype, *(dtypes[name] for name in op.inputs)}
    if isinstance(op, Input):
        return partial(converted, dtype=dtype, dim=1)
    if isinstance(op, Conv):
        with torch.no_grad():
            return EmulatedConv(op, row)
    if isinstance(op, Map):
        return partial(_map, op, row, "float32" if "float32" in formats else "bfloat16")
    if isinstance(op, Move | MaxPool) and len(formats) == 1 and dtype not in BLOCK_BITS:
        return op.run
    return lambda *inputs: packed(op.run(*inputs), dtype)


def _map(op: Map, row: Row, register: str, x: Tensor, *others: Tensor) -> Tensor:
    operands = iter(others)
    for number, step in enumerate(op.steps):
        function = quick_mish if step.function == "mish" and row.approximate else FUNCTIONS[step.function]
        x = converted(x, register, 1) if number else x
        x = function(x, *([next(operands)] if step.takes_input else step.parameters))
    return packed(x, row.dtype or register)


class Emulator:
    def __init__(self, graph: Graph, rows: Mapping[str, Row], target: Target) -> None:
        """`rows` have every format key, and so already reflect what the target lacks."""
        self.graph, self.target = graph, target
        dtypes = tensor_dtypes(graph, rows)
        self._kernels = {op.name: emulated(op, rows.get(op.name, Row()), dtypes) for op in graph.ops}

    def evaluate(self, op: Op, *inputs: Tensor) -> Tensor:
        return self._kernels[op.name](*inputs)

    def tap(self, feed: Feed) -> Iterator[tuple[Op, Tensor]]:
        return self.graph.walk({name: self._kernels[name](x) for name, x in feed.items()}, self.evaluate)

    def stream(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        for feed in feeds:
            yield {name: x.contiguous() for name, x in self.graph.collect(self.tap(feed)).items()}

    def close(self) -> None:
        """There is nothing to release."""

"""Runs a graph in torch, with the number formats of a plan."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..executor import Feed
from ..graph.graph import Evaluate, Graph
from ..graph.ops import BINARY, FUNCTIONS, AvgPool, Conv, Input, Map, MaxPool, Move, Op, Step
from ..lowering.mish import quick_mish
from ..plans.formats import tensor_dtypes
from ..plans.rows import Row
from ..targets import Target
from .conv import EmulatedConv
from .numbers import BFLOAT16_BITS, BLOCK_BITS, converted, packed, truncated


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
            plain = EmulatedConv(replace(op, inputs=op.inputs[:1], steps=()), row)
        return partial(_fused, op, row, plain) if op.fused else plain
    if isinstance(op, Map):
        return lambda *inputs: _map(op, row, "float32" in formats, *(_as_read(x, "float32" in formats) for x in inputs))
    if isinstance(op, AvgPool):
        # ttnn multiplies by the reciprocal of the window's size, cut to bfloat16.
        size = op.kernel[0] * op.kernel[1]
        gain = size * truncated(torch.tensor(1 / size), BFLOAT16_BITS)
        return lambda x: packed(op.run(x) * gain, dtype)
    if isinstance(op, Move | MaxPool) and len(formats) == 1 and dtype not in BLOCK_BITS:
        return op.run
    return lambda *inputs: packed(op.run(*inputs), dtype)


def _as_read(x: Tensor, wide: bool) -> Tensor:
    """Kernels read float32 to 11 significant bits."""
    return truncated(x, 11) if wide else x


def _fused(op: Conv, row: Row, plain: EmulatedConv, *inputs: Tensor) -> Tensor:
    x, operands = op.joined(inputs)
    return _map(op, row, True, plain.unrounded(x), *operands)


def _map(op: Map | Conv, row: Row, wide: bool, x: Tensor, *others: Tensor) -> Tensor:
    """Each step leaves its result in a register, which is bfloat16 unless the map is `wide`."""
    operands = iter(others)
    for number, step in enumerate(op.steps):
        quick = step.function == "mish" and bool(row.approximate)
        function = quick_mish if quick else FUNCTIONS[step.function]
        x = function(x, *([next(operands)] if step.takes_input else step.parameters))
        if not wide:
            x = truncated(x, BFLOAT16_BITS) if quick or _truncates(step, number) else converted(x, "bfloat16", 1)
    return x if row.dtype is None or row.dtype == ("float32" if wide else "bfloat16") else packed(x, row.dtype)


def _truncates(step: Step, number: int) -> bool:
    """The vector unit's arithmetic rounds only a product of two tensors. A first sum is the matrix unit's."""
    return step.function in BINARY and step != Step("mul") and (step, number) != (Step("add"), 0)


class Emulator:
    def __init__(
        self, graph: Graph, rows: Mapping[str, Row], target: Target, ready: Mapping[str, Evaluate] | None = None
    ) -> None:
        """`rows` have every format key, and so already reflect what the target lacks."""
        self.graph, self.rows, self.target, self.dtypes = graph, rows, target, tensor_dtypes(graph, rows)
        self._kernels = {
            op.name: (ready or {}).get(op.name) or emulated(op, rows.get(op.name, Row()), self.dtypes)
            for op in graph.ops
        }

    def with_rows(self, rows: Mapping[str, Row]) -> "Emulator":
        """Rounding a conv's weights is slow, so the convs that compute as before are kept."""

        def arithmetic(row: Row) -> Row:
            return row.formats() if row.kernel == "direct" else row

        convs = (op.name for op in self.graph.layers if isinstance(op, Conv))
        kept = {name: self._kernels[name] for name in convs if arithmetic(rows[name]) == arithmetic(self.rows[name])}
        return Emulator(self.graph, rows, self.target, kept)

    def evaluate(self, op: Op, *inputs: Tensor) -> Tensor:
        return self._kernels[op.name](*inputs)

    def uploaded(self, feed: Feed) -> Feed:
        return {name: self._kernels[name](x) for name, x in feed.items()}

    def tap(self, feed: Feed) -> Iterator[tuple[Op, Tensor]]:
        return self.graph.walk(self.uploaded(feed), self.evaluate)

    def stream(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        for feed in feeds:
            yield {name: x.contiguous() for name, x in self.graph.collect(self.tap(feed)).items()}

    def close(self) -> None:
        """There is nothing to release."""

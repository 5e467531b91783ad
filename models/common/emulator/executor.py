"""Runs a graph in torch, with the number formats of a plan."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from torch import Tensor

from ..arithmetic.numbers import converted, packed
from ..executor import Feed
from ..graph.graph import Evaluate, Graph
from ..graph.ops import Constant, Conv, Input, Op
from ..hardware.targets import Target
from ..kernels.registry import kernel_of
from ..plans.formats import tensor_dtypes
from ..plans.rows import Row


def emulated(op: Op, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
    """The function of an op's inputs that the device computes; for an `Input`, of what the host is given.

    `dtypes` has every tensor's format. The row's own, if it has one, comes first.
    """
    if isinstance(op, Input):
        return partial(converted, dtype=dtypes[op.name], dim=1)
    if isinstance(op, Constant):
        return lambda: packed(op.value, dtypes[op.name])
    return kernel_of(op, row).emulated(op, row, dtypes)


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

        def same(op: Op) -> bool:
            new, old = rows[op.name], self.rows[op.name]
            return new.formats() == old.formats() if kernel_of(op, new).exact_sums else new == old

        kept = {op.name: self._kernels[op.name] for op in self.graph.layers if isinstance(op, Conv) and same(op)}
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

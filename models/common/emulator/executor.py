"""Runs a graph in torch, with the number formats of a plan."""

from collections.abc import Iterable, Iterator, Mapping

import torch
from torch import Tensor

from ..executor import Feed
from ..graph.graph import Graph
from ..graph.ops import Op
from ..plans.formats import tensor_dtypes
from ..plans.rows import Row
from ..targets import Target


class Emulator:
    def __init__(self, graph: Graph, rows: Mapping[str, Row], target: Target) -> None:
        self.graph, self.rows, self.target = graph, rows, target
        self.dtypes = tensor_dtypes(graph, rows)

    def _stored(self, name: str, x: Tensor) -> Tensor:
        return x if self.dtypes[name] == "float32" else x.bfloat16().float()

    @torch.no_grad()
    def evaluate(self, op: Op, *inputs: Tensor) -> Tensor:
        return self._stored(op.name, op.run(*inputs))

    def tap(self, feed: Feed) -> Iterator[tuple[Op, Tensor]]:
        return self.graph.walk({name: self._stored(name, x) for name, x in feed.items()}, self.evaluate)

    def stream(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        return (self.graph.collect(self.tap(feed)) for feed in feeds)

    def close(self) -> None:
        pass

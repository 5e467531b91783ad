"""The one interface that the ttnn and torch backends share."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Protocol

from torch import Tensor

from .graph.ops import Op

Feed = Mapping[str, Tensor]


class Executor(Protocol):
    """Runs one graph. Tensors are float32 and NCHW, under the names of their ops."""

    def stream(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        """The graph's outputs for each feed, in order."""

    def tap(self, feed: Feed) -> Iterator[tuple[Op, Tensor]]:
        """Run the same program once, and give what it held for every op, inputs and constants too, in order."""

    def close(self) -> None: ...

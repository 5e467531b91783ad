"""The ttnn backend: keeps a device's queue full, whether a worker or this process holds the device."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Protocol

from torch import Tensor

from ..executor import Feed
from ..graph.graph import Graph
from ..graph.ops import Input, Op
from .client import DEPTH


class Link(Protocol):
    @property
    def close(self) -> Callable[[], object]: ...
    def submit(self, feeds: Sequence[Feed]) -> None: ...
    def collect(self) -> list[Feed]: ...
    def tap(self, feed: Feed) -> Iterator[tuple[str, Tensor]]: ...


class DeviceExecutor:
    def __init__(self, graph: Graph, link: Link, chips: int) -> None:
        self.graph, self.link, self.chips = graph, link, chips
        self._under_way: deque[list[Feed]] = deque()  # each is filled when its submission comes back

    def _wait(self) -> None:
        self._under_way.popleft().extend(self.link.collect())

    def _unused(self, op: Op, feed: Feed) -> Tensor:
        """An input or constant that no layer reads, and that is only returned."""
        return feed[op.name] if isinstance(op, Input) else op.run()

    def stream(self, feeds: Iterable[Feed]) -> Iterator[Feed]:
        feeds = iter(feeds)
        own: deque[tuple[list[Feed], list[Feed]]] = deque()
        while (group := list(islice(feeds, self.chips))) or own:
            if group:
                if len(self._under_way) == DEPTH:
                    self._wait()
                self.link.submit(group)
                self._under_way.append([])
                own.append((group, self._under_way[-1]))
            if len(own) == DEPTH or not group:
                given, results = own.popleft()
                while not results:
                    self._wait()
                for feed, result in zip(given, results, strict=False):
                    passed = {name: self._unused(self.graph[name], feed) for name in self.graph.outputs - result.keys()}
                    yield {**result, **passed}

    def tap(self, feed: Feed) -> Iterator[tuple[Op, Tensor]]:
        while self._under_way:
            self._wait()
        held, early = self.link.tap(feed), {}
        for op in self.graph.ops:
            if not op.inputs and not self.graph.users[op.name]:
                early[op.name] = self._unused(op, feed)
            while op.name not in early:
                early.update([next(held)])
            yield op, early.pop(op.name)
        deque(held, 0)

    def close(self) -> None:
        self.link.close()

"""Keeps a device's queue full, whether a worker or this process holds the device, and speaks torch for it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from ..executor import Feed
from ..graph.graph import Graph
from ..graph.ops import Input, Op
from ..program.program import Program
from ..program.runner import Arrays
from .client import DEPTH


class Link(Protocol):
    """A worker, or a runner in this process."""

    program: Program

    @property
    def close(self) -> Callable[[], object]: ...
    def submit(self, feeds: Sequence[Arrays]) -> None: ...
    def collect(self) -> list[Arrays]: ...
    def tap(self, feed: Arrays) -> Iterator[tuple[str, np.ndarray]]: ...


def as_arrays(feed: Feed, program: Program) -> Arrays:
    """Rounded here, where torch is at hand: it is several times quicker at that than numpy."""
    return {
        name: feed[name].bfloat16().view(torch.uint16).numpy() if held.dtype == "bfloat16" else feed[name].numpy()
        for name, held in program.inputs.items()
    }


def as_tensors(arrays: Arrays) -> Feed:
    return {name: torch.from_numpy(np.require(x, requirements="W")) for name, x in arrays.items()}


class DeviceExecutor:
    def __init__(self, graph: Graph, link: Link, chips: int) -> None:
        self.graph, self.link, self.chips = graph, link, chips
        self._under_way: deque[list[Feed]] = deque()  # each is filled when its submission comes back

    def _wait(self) -> None:
        self._under_way.popleft().extend(map(as_tensors, self.link.collect()))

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
                self.link.submit([as_arrays(feed, self.link.program) for feed in group])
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
        held, early = self.link.tap(as_arrays(feed, self.link.program)), {}
        for op in self.graph.ops:
            if not op.inputs and not self.graph.users[op.name]:
                early[op.name] = self._unused(op, feed)
            while op.name not in early:
                early.update(as_tensors(dict([next(held)])))
            yield op, early.pop(op.name)
        deque(held, 0)

    def close(self) -> None:
        self.link.close()

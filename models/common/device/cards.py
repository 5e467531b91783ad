"""Several cards as one link.

ttnn makes a mesh only of chips that are cabled together, so each card has a worker, and a mesh, of its own.
"""

from collections import deque
from collections.abc import Iterator, Sequence

import numpy as np

from ..program.runner import Arrays
from .client import Worker


class Cards:
    def __init__(self, workers: Sequence[Worker]) -> None:
        self._workers, self.program = workers, workers[0].program
        self._each = workers[0].opening.chips
        self.chips = self._each * len(workers)
        self._busy: deque[Sequence[Worker]] = deque()  # for each submission, since the last may not fill them all

    def submit(self, feeds: Sequence[Arrays]) -> None:
        groups = [feeds[start : start + self._each] for start in range(0, len(feeds), self._each)]
        for worker, group in zip(self._workers, groups, strict=False):
            worker.submit(group)
        self._busy.append(self._workers[: len(groups)])

    def collect(self) -> list[Arrays]:
        return [outputs for worker in self._busy.popleft() for outputs in worker.collect()]

    def tap(self, feed: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        return self._workers[0].tap(feed)

    def close(self) -> None:
        for worker in self._workers:
            worker.close()

"""Which frames of a long run to compare with float32."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

_SHARE = 0.04  # of a run's time
# A kernel that writes over a weight spoils every frame but the first, so even a short run checks two.
_ALWAYS = 2


class SpotChecks:
    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.count, self._clock = 0, clock
        self._next = 0.0  # when the time that the checks took will have been earned back

    @property
    def due(self) -> bool:
        return self.count < _ALWAYS or self._clock() >= self._next

    def run(self, check: Callable[[], T]) -> T:
        start = self._clock()
        result = check()
        self._next = max(self._next, start) + (self._clock() - start) / _SHARE
        self.count += 1
        return result

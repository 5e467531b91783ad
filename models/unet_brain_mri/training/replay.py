"""Running a training step as one CUDA graph. Its thousand small kernels take Python longer to launch than to run."""

from collections.abc import Callable

import torch
from torch import Tensor

_WARM_UP = 3


class Replayed:
    """Calls `function` a few times, then records it and replays the record.

    It must not wait for the host, and whatever changes between calls must be in tensors that it updates in place.
    """

    def __init__(self, function: Callable[[], Tensor]) -> None:
        self._function, self._calls = function, 0
        self._stream, self._graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()

    def __call__(self) -> Tensor:
        self._calls += 1
        if self._calls <= _WARM_UP:  # Compiling, tuning and making the optimiser's state cannot be recorded.
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                self._result = self._function()
            torch.cuda.synchronize()
        else:
            if self._calls == _WARM_UP + 1:
                with torch.cuda.graph(self._graph, stream=self._stream):
                    self._result = self._function()
            self._graph.replay()
        return self._result.clone()

"""What `runs.cpp` does, on the interpreter's memory."""

from collections.abc import Iterator, Sequence

import numpy as np

from ...program.chip import WRITTEN, Fault, Shards
from .tables import IN_DRAM, ZEROS, ZEROS_BYTES, Run

_ALIGNMENT = 16  # bytes, of both ends of a copy
_ZEROS = np.full(ZEROS_BYTES, WRITTEN, np.int16)


def _pieces(memory: np.ndarray, start: int, step: int, run: Run) -> np.ndarray:
    """[copy, byte], as a view."""
    ends = start, start + step * (run.count - 1)
    if min(ends) < 0 or max(ends) + run.size > len(memory):
        raise Fault(f"{run} reaches outside a buffer of {len(memory)} bytes")
    if start % _ALIGNMENT or (run.count > 1 and step % _ALIGNMENT):
        raise Fault(f"{run} is not aligned to {_ALIGNMENT} bytes")
    size = memory.itemsize
    return np.ndarray((run.count, run.size), memory.dtype, memory, start * size, (step * size, size))


def next_list(lists: Iterator[list[Run]]) -> list[Run]:
    if (runs := next(lists, None)) is None:
        raise Fault("a kernel reads past the end of its table")
    return runs


def carry_out(runs: Sequence[Run], own: np.ndarray, tensors: Sequence[Shards], writing: bool) -> None:
    """Between a core's `own` cells and the tensors that the runs number."""
    for run in runs:
        for plane in range(run.planes):
            if run.core == ZEROS:
                remote = _pieces(_ZEROS, 0, run.remote_step, run)
            else:
                cells = tensors[run.tensor].on(None if run.core == IN_DRAM else run.core + plane)
                remote = _pieces(cells, run.remote, run.remote_step, run)
            local = _pieces(own, run.local + plane * run.plane_step, run.local_step, run)
            np.copyto(*((remote, local) if writing else (local, remote)))

"""For timing the host alone: a device that takes no time, and a process for each run."""

import io
import resource
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from itertools import cycle
from multiprocessing import get_context
from typing import Any, NamedTuple
from unittest.mock import patch

from torch import Tensor
from ttport.common.port import Ported


class Stamp(NamedTuple):
    """In seconds."""

    wall: float
    cpu: float


def now() -> Stamp:
    return Stamp(time.perf_counter(), time.process_time())


@contextmanager
def replaying(outputs: Sequence[Any]) -> Iterator[list[Stamp]]:
    """Every port answers with `outputs` in turn, and nothing is printed. The list gains the time of each frame."""
    stamps = []

    def stream(_: Ported, frames: Iterable[Sequence[Tensor]]) -> Iterator[Any]:
        for _frame, output in zip(frames, cycle(outputs), strict=False):
            stamps.append(now())
            yield output

    with (
        patch.object(Ported, "stream", stream),
        patch.object(Ported, "__enter__", lambda ported: ported),
        redirect_stdout(io.StringIO()),
    ):
        yield stamps


def _with_peak(run: Callable[..., str], *arguments: Any) -> str:
    report = run(*arguments)
    return f"{report}, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:.0f} MB"


def print_run(run: Callable[..., str], *arguments: Any) -> None:
    """Prints its report and its peak memory, for which it has a process of its own."""
    with ProcessPoolExecutor(1, get_context("forkserver")) as process:
        print(process.submit(_with_peak, run, *arguments).result(), flush=True)

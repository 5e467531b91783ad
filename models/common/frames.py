"""Feeding a sequence of frames through a ported network, with reading overlapped."""

import sys
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from operator import itemgetter
from typing import Any, Protocol, TypeVar

import torch
from rich.console import Console
from rich.progress import Progress
from torch.utils._pytree import tree_map

T = TypeVar("T")


class Streaming(Protocol):
    def stream(self, frames: Iterable[tuple[torch.Tensor, ...]], /) -> Iterator[Any]: ...


def run_batched(
    net: Streaming, items: Iterable[tuple[T, torch.Tensor]], batch: int
) -> Generator[tuple[T, Any], None, None]:
    """For each (tag, CHW frame), in order, yield the tag and that frame's output without the batch dimension.

    `items` is consumed on another thread, two batches ahead of the network at most.
    """
    pending: deque[list[T]] = deque()

    def inputs(batches: Iterable[tuple[list[T], torch.Tensor]]) -> Iterator[tuple[torch.Tensor]]:
        for tags, frames in batches:
            pending.append(tags)
            yield (frames,)

    with closing(prefetch(_batches(iter(items), batch), depth=2)) as batches:
        for outputs in net.stream(inputs(batches)):
            for index, tag in enumerate(pending.popleft()):
                yield tag, tree_map(itemgetter(index), outputs)


def progress(items: Iterable[T], description: str, total: int | None) -> Iterator[T]:
    """`items`, with a progress bar on standard error if that is a terminal."""
    console = Console(stderr=True)
    quiet = not console.is_terminal
    with Progress(console=console, transient=True, redirect_stdout=sys.stdout.isatty(), disable=quiet) as bar:
        yield from bar.track(items, total, description=description)


def _batches(items: Iterator[tuple[T, torch.Tensor]], batch: int) -> Iterator[tuple[list[T], torch.Tensor]]:
    while chunk := list(islice(items, batch)):
        frames = [frame for _, frame in chunk]
        stacked = frames[0][None] if len(frames) == 1 else torch.stack(frames)
        yield [tag for tag, _ in chunk], stacked


def prefetch(items: Iterator[T], depth: int) -> Generator[T, None, None]:
    """`items`, produced ahead on one thread. Its exceptions surface here, in their place in the order."""
    pool = ThreadPoolExecutor(1, thread_name_prefix="ttport-reader")
    try:
        ahead = deque(pool.submit(next, items, None) for _ in range(depth))
        while (item := ahead.popleft().result()) is not None:
            ahead.append(pool.submit(next, items, None))
            yield item
    finally:
        pool.shutdown(cancel_futures=True)

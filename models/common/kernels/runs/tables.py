"""The tables that drive `runs.cpp`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ...hardware.pages import TABLE_PAGE
from ...hardware.targets import Target

IN_DRAM, ZEROS = 0xFFFF, 0xFFFE  # in the place of a core
ZEROS_BYTES = 512  # that the firmware keeps
_WORDS = 8


class Run(NamedTuple):
    """`count` copies of `size` bytes, for each of `planes` neighbouring cores."""

    tensor: int
    planes: int
    plane_step: int
    core: int
    remote: int
    local: int
    size: int
    count: int = 1  # type: ignore[assignment]
    remote_step: int = 0
    local_step: int = 0


def pages_of(runs: NDArray[np.int64], owner: NDArray[np.int64], target: Target) -> torch.Tensor:
    """[page, core, run, word], from `Run`s in the order of the cores that own them. Zeros end each core's."""
    words = np.column_stack([runs[:, 0] | runs[:, 1] << 8 | runs[:, 2] // 16 << 16, runs[:, 3:]])
    per_page = TABLE_PAGE // (4 * _WORDS)
    page, entry = np.divmod(np.arange(len(owner)) - np.searchsorted(owner, owner), per_page)
    table = np.zeros(
        (((page * per_page + entry + (runs[:, 7] > 0)) // per_page).max() + 1, target.cores, per_page, _WORDS), np.int32
    )
    table[page, owner, entry] = words.astype(np.int32)
    return torch.from_numpy(table)


def paged(lists: Mapping[int, Sequence[Sequence[Run]]], target: Target) -> torch.Tensor:
    """The table for several lists of runs on each core."""
    end = Run(*[0] * len(Run._fields))
    rows = np.array([(core, *run) for core in sorted(lists) for runs in lists[core] for run in (*runs, end)])
    return pages_of(rows[:, 1:], rows[:, 0], target)


def lists_of(table: np.ndarray, core: int) -> Iterator[list[Run]]:
    """One core's lists of runs, from a table as it is stored: [page, row of cores, column, run, word]."""
    runs: list[Run] = []
    for first, *rest in table[:, core // table.shape[2], core % table.shape[2]].reshape(-1, _WORDS).tolist():
        run = Run(first & 0xFF, first >> 8 & 0xFF, (first >> 16 & 0xFFFF) * 16, *rest)
        if run.count:
            runs.append(run)
        else:
            yield runs
            runs = []

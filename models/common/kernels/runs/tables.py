"""The tables that drive `runs.cpp`."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ...hardware.pages import DRAM_PAGE, TABLE_PAGE
from ...hardware.targets import Target

IN_DRAM, ZEROS = 0xFFFF, 0xFFFE  # in the place of a core
ZEROS_BYTES = 512  # that the firmware keeps
MOVERS = 2  # processors of a core that move data. Each has the NoC of its own number.
# Each has room for a page of its table, and for a page of DRAM that it has to realign.
SCRATCH_BYTES = TABLE_PAGE + DRAM_PAGE + 64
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


# Runs on the host are records. Each also says which core carries it out, on which mover, and in which of its lists.
_RECORD = np.dtype([(name, np.int64) for name in ("owner", "mover", "list", *Run._fields)])
Runs = np.ndarray


def runs_of(**fields: Any) -> Runs:
    """The fields are broadcast. By default a run is one copy."""
    runs = np.zeros(np.broadcast_shapes(*map(np.shape, fields.values())), _RECORD)
    for name, values in ({"planes": 1, "count": 1} | fields).items():
        runs[name] = values
    return runs


def joined(copies: Runs, *kinds: np.ndarray) -> Runs:
    """Fewer runs for single copies, wherever those that agree in all of `kinds` form a regular pattern."""
    if not len(copies):
        return copies
    keys = np.stack([*kinds, *(copies[name] for name in ("size", "core", "tensor", "list", "owner"))])
    order = np.lexsort(keys)
    copies, keys = copies[order], keys[:, order]
    new_key = np.r_[True, (np.diff(keys) != 0).any(axis=0)]
    steps = np.diff(np.stack([copies["remote"], copies["local"]]), prepend=0)
    new_step = np.r_[False, (np.diff(steps) != 0).any(axis=0) & ~new_key[:-1]]
    first = np.flatnonzero(new_key | new_step)
    runs = copies[first]
    runs["count"] = np.diff(np.r_[first, len(copies)])
    runs["remote_step"], runs["local_step"] = steps[:, np.minimum(first + 1, len(copies) - 1)] * (runs["count"] > 1)
    return runs


def table_of(runs: Sequence[Runs], lists: int, target: Target) -> torch.Tensor:
    """[page, core, mover, run, word]. Every mover gets so many `lists`, each ended by a run of zeros."""
    owner, mover, number = np.indices((target.cores, MOVERS, lists)).reshape(3, -1)
    every = np.concatenate([*runs, runs_of(owner=owner, mover=mover, list=number, planes=0, count=0)])
    every = every[np.lexsort([every["list"], every["mover"], every["owner"]])]
    reader = every["owner"] * MOVERS + every["mover"]
    place = np.arange(len(every)) - np.searchsorted(reader, reader)
    # A short table has short pages: every program begins by waiting for one. DRAM is read in units of 64 bytes.
    per_page = min(TABLE_PAGE // (4 * _WORDS), place.max() // 2 * 2 + 2)
    first_word = every["tensor"] | every["planes"] << 8 | every["plane_step"] // 16 << 16
    words = np.column_stack([first_word, *(every[name] for name in Run._fields[3:])])
    table = np.zeros((place.max() // per_page + 1, target.cores, MOVERS, per_page, _WORDS), np.int32)
    table[place // per_page, every["owner"], every["mover"], place % per_page] = words.astype(np.int32)
    return torch.from_numpy(table)


def _lists(words: np.ndarray) -> Iterator[list[Run]]:
    runs: list[Run] = []
    for first, *rest in words.reshape(-1, _WORDS).tolist():
        run = Run(first & 0xFF, first >> 8 & 0xFF, (first >> 16 & 0xFFFF) * 16, *rest)
        if run.count:
            runs.append(run)
        else:
            yield runs
            runs = []


def lists_of(table: np.ndarray, core: int) -> Iterator[list[Run]]:
    """One core's lists, of both movers, from a stored table: [page, row of cores, column, mover, run, word]."""
    own = table[:, core // table.shape[2], core % table.shape[2]]
    return (first + second for first, second in zip(_lists(own[:, 0]), _lists(own[:, 1]), strict=False))

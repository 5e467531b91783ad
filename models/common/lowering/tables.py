"""The tables that drive `kernels/runs.cpp`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import gcd
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ..graph.ops import Op, Select, Shape
from ..planner.kernels import channel_unit
from ..planner.placement import DRAM, TABLE_PAGE, TILE, Placement, parts
from ..targets import Target

Addresses = NDArray[np.int64]  # tensor << 48 | core << 32 | byte

IN_DRAM, ZEROS = 0xFFFF, 0xFFFE  # in the place of a core
_WORDS = 8
_BYTE = (1 << 32) - 1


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


def _pages(runs: NDArray[np.int64], owner: NDArray[np.int64], target: Target) -> torch.Tensor:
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
    return _pages(rows[:, 1:], rows[:, 0], target)


def _addresses(
    placement: Placement, pixels: range, units: int, unit: int, target: Target, tensor: int = 0
) -> Addresses:
    """Where each `unit` channels of each pixel lie; for tiles, of each 32 pixels."""
    rows = TILE if placement.layout == "tile" else 1
    down, row = np.divmod(np.arange(pixels.start // rows, parts(pixels.stop, rows)), placement.height // rows)
    across, column = np.divmod(np.arange(units), placement.width // unit)
    size = _unit_bytes(placement, unit)
    cores_per_row = target.columns if placement.grid.shard == "block" else 1
    of_row = (down * cores_per_row << 32) + row * (placement.width // unit) * size
    return (tensor << 48) + of_row[:, None] + ((across << 32) + column * size)


def _unit_bytes(placement: Placement, unit: int) -> int:
    return placement.bytes * unit * (TILE if placement.layout == "tile" else 1) // (placement.height * placement.width)


def _moved(op: Op, shapes: Sequence[Shape], sources: Sequence[Placement], unit: int, target: Target) -> Addresses:
    """The source of each unit of the move's whole result."""
    tensors = []
    for tensor, (shape, source) in enumerate(zip(shapes, sources, strict=True)):
        addresses = torch.from_numpy(
            _addresses(source, range(shape.pixels), parts(shape.c, unit), unit, target, tensor)
        )
        image = (1, 1, -1) if source.layout == "tile" else (shape.n, shape.h, shape.w)
        tensors.append(addresses.unflatten(0, image).permute(0, 3, 1, 2))
    if isinstance(op, Select):
        op = replace(op, channels=tuple(channel // unit for channel in op.channels[::unit]))
    return op.run(*tensors).permute(0, 2, 3, 1).flatten(0, 2).numpy()


def _runs(local: Addresses, remote: Addresses, size: int, period: int) -> NDArray[np.int64]:
    """Rows of (local, remote, bytes, count, remote step, local step): few, where the copies form a regular pattern.

    Copies that lie equally far into `period` local bytes are tried as one run.
    """
    first = np.flatnonzero(np.r_[True, (np.diff(local) != size) | (np.diff(remote) != size)])
    local, remote, sizes = local[first], remote[first], np.diff(np.r_[first, len(local)]) * size
    keys = np.stack([(local & _BYTE) % period, sizes, remote >> 32, local >> 32])
    order = np.lexsort(keys)
    local, remote, sizes, keys = local[order], remote[order], sizes[order], keys[:, order]
    new_key = np.r_[True, (np.diff(keys) != 0).any(axis=0)]
    steps = np.diff(np.stack([remote, local]), prepend=0)
    new_step = np.r_[False, (np.diff(steps) != 0).any(axis=0) & ~new_key[:-1]]
    first = np.flatnonzero(new_key | new_step)
    second = np.minimum(first + 1, len(local) - 1)
    return np.stack(
        [local[first], remote[first], sizes[first], np.diff(np.r_[first, len(local)]), *steps[:, second]], 1
    )


class Tables:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._last_move: tuple[object, Addresses] | None = None  # a move in slices needs it for each

    def copy(
        self, op: Op | None, shapes: Sequence[Shape], sources: Sequence[Placement], result: Placement, pixels: range
    ) -> torch.Tensor:
        """The copy kernel's table. A move's own torch code, run on addresses, says what goes where.

        `pixels` are those of the move's result, or without a move those of the side that is in DRAM.
        """
        target, writing = self.target, result.grid == DRAM
        unit = gcd(channel_unit(op, shapes) if op else TILE, result.width, *(source.width for source in sources))
        local = sources[0] if writing else result
        if op:
            key = (op, *sources, unit)
            if not self._last_move or self._last_move[0] != key:
                self._last_move = key, _moved(op, shapes, sources, unit, target)
            remote = self._last_move[1] if local.layout == "tile" else self._last_move[1][pixels.start : pixels.stop]
        else:
            other = result if writing else sources[0]
            remote = _addresses(other, pixels, min(other.columns, local.columns) // unit, unit, target)
        if not writing:
            # Padding repeats real channels: stale bytes would spoil the exponent that a block format shares.
            remote = remote[:, np.arange(local.columns // unit) % remote.shape[1]]
        own = _addresses(local, range(len(pixels)), remote.shape[1], unit, target)
        order = np.argsort(own, axis=None, kind="stable") if local.grid.across > 1 else slice(None)
        own, remote, size = own.ravel()[order], remote.ravel()[order], _unit_bytes(local, unit)
        pitch = size * local.width // unit
        runs = _runs(own, remote, size, pitch)
        for pixels_apart in (2, 4):
            if len(runs) > 16 * local.grid.cores:
                runs = min(runs, _runs(own, remote, size, pitch * pixels_apart), key=len)
        in_dram = np.array([writing or source.grid == DRAM for source in sources])[runs[:, 1] >> 48]
        cores = np.where(in_dram, IN_DRAM, runs[:, 1] >> 32 & 0xFFFF)
        one = np.ones_like(cores)
        columns = [runs[:, 1] >> 48, one, 0 * one, cores, runs[:, 1] & _BYTE, runs[:, 0] & _BYTE, runs[:, 2:]]
        return _pages(np.column_stack(columns), runs[:, 0] >> 32, target)

"""The copy kernel's table. A move's own torch code, run on addresses, says what goes where."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import gcd

import numpy as np
import torch
from numpy.typing import NDArray

from ...graph.ops import Op, Select, Shape
from ...hardware.targets import Target
from ...machine.placement import DRAM, TILE, Placement, parts
from ..runs.tables import IN_DRAM, pages_of
from .work import channel_unit

Addresses = NDArray[np.int64]  # tensor << 48 | core << 32 | byte

_BYTE = (1 << 32) - 1


def _addresses(
    placement: Placement, pixels: range, units: int, unit: int, target: Target, tensor: int = 0
) -> Addresses:
    """Where each `unit` channels of each pixel lie; for tiles, of each 32 pixels."""
    rows = TILE if placement.layout == "tile" else 1
    down, row = np.divmod(np.arange(pixels.start // rows, parts(pixels.stop, rows)), placement.height // rows)
    across, column = np.divmod(np.arange(units), placement.width // unit)
    size = _unit_bytes(placement, unit)
    of_row = (placement.grid.core(down, 0, target.columns) << 32) + row * (placement.width // unit) * size
    return (tensor << 48) + of_row[:, None] + ((across << 32) + column * size)


def _unit_bytes(placement: Placement, unit: int) -> int:
    return placement.bytes * unit * (TILE if placement.layout == "tile" else 1) // (placement.height * placement.width)


@lru_cache(1)  # A move in slices needs it for each.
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


def copy_table(
    op: Op | None,
    shapes: Sequence[Shape],
    sources: Sequence[Placement],
    result: Placement,
    pixels: range,
    target: Target,
) -> torch.Tensor:
    """`pixels` are those of the move's result, or without a move those of the side that is in DRAM."""
    writing = result.grid == DRAM
    unit = gcd(channel_unit(op, shapes) if op else TILE, result.width, *(source.width for source in sources))
    local = sources[0] if writing else result
    if op:
        moved = _moved(op, tuple(shapes), tuple(sources), unit, target)
        remote = moved if local.layout == "tile" else moved[pixels.start : pixels.stop]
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
    return pages_of(np.column_stack(columns), runs[:, 0] >> 32, target)

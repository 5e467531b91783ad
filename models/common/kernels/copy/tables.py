"""The copy kernel's table. A move's own torch code, run on addresses, says what goes where."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from math import gcd

import numpy as np
import torch
from numpy.typing import NDArray

from ...graph.ops import Gather, Op, Select, Shape
from ...hardware.targets import Target
from ...machine.placement import DRAM, TILE, Placement, parts
from ..runs.routes import routed
from ..runs.tables import IN_DRAM, ZEROS, Runs, joined, runs_of, table_of
from .work import channel_unit

Addresses = NDArray[np.int64]  # tensor << 48 | core << 32 | byte, or -1 for zeros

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
    if isinstance(op, Gather):
        op = replace(op, unit=op.unit // unit, shape=op.shape._replace(c=parts(op.shape.c, unit)))
    # Counted from 1 here, so that the zeros of a gather become no address.
    return op.run(*(addresses + 1 for addresses in tensors)).permute(0, 2, 3, 1).flatten(0, 2).numpy() - 1


def _copies(local: Addresses, remote: Addresses, size: int, in_dram: Sequence[bool]) -> Runs:
    """One copy for each stretch of units that are neighbours at both ends."""
    first = np.flatnonzero(np.r_[True, (np.diff(local) != size) | (np.diff(remote) != size)])
    local, remote, sizes = local[first], remote[first], np.diff(np.r_[first, len(local)]) * size
    zeros, remote = remote < 0, remote.clip(min=0)
    tensor = remote >> 48
    core = np.select([zeros, np.array(in_dram)[tensor]], [ZEROS, IN_DRAM], remote >> 32 & 0xFFFF)
    return runs_of(owner=local >> 32, tensor=tensor, core=core, remote=remote & _BYTE, local=local & _BYTE, size=sizes)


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
    copies = _copies(own, remote, size, [writing or source.grid == DRAM for source in sources])
    # Copies that lie equally far into a pixel, or into a few, are tried as one run.
    runs = joined(copies, copies["local"] % pitch)
    for pixels_apart in (2, 4):
        if len(runs) > 16 * local.grid.cores:
            runs = min(runs, joined(copies, copies["local"] % (pitch * pixels_apart)), key=len)
    return table_of(routed(runs[:, None], writing, target), 1, target)

"""Fits a planned conv or pool to what tt-metal v0.55 can do.

That release pads both sides alike, splits a conv's input and output channels over the same cores, and cannot slice.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..graph.ops import Conv, Shape, Window
from ..hardware.targets import Target
from ..machine.placement import TILE, TILE_BYTES, Grid, Placement, busy_counts, parts, round_up, sharded
from ..machine.windows import Geometry, flat_slices, geometry_of, halo_pixels
from ..plans.rows import Row
from .emitter import NoStockOp, padded

_BF16_TILE = TILE_BYTES["bfloat16"]
_MARGIN = 16_384


class Band(NamedTuple):
    """One call. It reads rows beyond its share and pads them as a whole image, so only `kept` of its result counts."""

    reads: range  # pixels
    kept: range
    geometry: Geometry


class Call(NamedTuple):
    band: Band
    source: Placement
    result: Placement
    block_h: int = 0  # tiles
    double_buffer: bool = False
    buffers: int = 0  # bytes of circular buffers

    @property
    def halo(self) -> int:
        return halo_pixels(self.band.geometry, self.result.height)

    @property
    def made_bytes(self) -> int:
        """The halo and the result."""
        return self.halo * self.source.width * 2 + self.result.bytes

    def fits(self, taken: int, room: int) -> bool:
        """`taken` bytes reach down to the end of the input. No freed tensor's place is counted on."""
        untilizing = 4 * TILE * self.source.width * 2
        return taken + self.made_bytes + max(self.buffers, untilizing) + _MARGIN <= room

    @property
    def small_bytes(self) -> int:
        """The halo's three tables and the reader's, which stay in the small L1 region with the cached program."""
        rows = parts(self.halo, self.band.geometry.padded(1)) + 2
        return round_up(2 * self.result.height, 32) + 3 * round_up(16 * rows + 32, 32)


def bands(op: Window, source: Shape, count: int) -> list[Band]:
    """About `count` calls: groups of whole images, or rows of one image."""
    whole = geometry_of(op, source)
    area, step, pad = source.h * source.w, op.stride[0], op.padding[0]
    found = []
    if count <= source.n:
        for images, _, _ in flat_slices(source.n, count):
            geometry = whole._replace(images=len(images))
            found.append(Band(range(images.start * area, images.stop * area), range(geometry.pixels_out), geometry))
        return found
    for image in range(source.n):
        for rows, _, _ in flat_slices(op.shape.h, parts(count, source.n)):
            extra = min(rows.start, parts(pad, step))
            first, last = (rows.start - extra) * step, min(source.h, (rows.stop - 1) * step - pad + whole.span(0))
            reads = range(image * area + first * source.w, image * area + last * source.w)
            kept = range(extra * op.shape.w, (extra + len(rows)) * op.shape.w)
            found.append(Band(reads, kept, whole._replace(images=1, size=(last - first, source.w))))
    return found


def _divisor(number: int, most: int) -> int:
    return max(size for size in range(1, most + 1) if number % size == 0)


def _limits(row: Row, target: Target) -> Iterator[Grid]:
    """The most cores to use: the plan's, then the whole chip in either sharding."""
    if row.shard in ("height", "block") and row.grid:
        down, _, across = row.grid.partition("x")
        yield Grid(row.shard, int(down), int(across or 1))
    yield from (Grid("block", target.rows, target.columns), Grid("height", target.cores, 1))


def _grid(limit: Grid, down: int, channel_tiles: int) -> Grid:
    across = _divisor(channel_tiles, limit.across)
    return Grid("block" if across > 1 else "height", down, across)


def _pool_call(band: Band, channels: int, limit: Grid) -> Call:
    """The cores divide the pixels exactly: no later op could drop rows of padding from a row-major result."""
    geometry = band.geometry
    down = _divisor(math.gcd(geometry.pixels_in, geometry.pixels_out), limit.down)
    grid = _grid(limit, down, channels // TILE)
    source = Placement(grid, geometry.pixels_in // down, channels // grid.across, "row_major", "bfloat16")
    buffers = 4 * source.width * 2 * round_up(math.prod(geometry.kernel), TILE) + 8 * _BF16_TILE
    return Call(band, source, source._replace(height=geometry.pixels_out // down), buffers=buffers)


def _conv_call(band: Band, channels: tuple[int, int], row: Row, limit: Grid, most: int, double_buffer: bool) -> Call:
    """The buffers follow `calculate_L1_usage` in that release's `conv2d_utils.cpp`."""
    assert row.dtype and row.weights_dtype
    geometry, (rows, columns) = band.geometry, band.geometry.kernel
    down = busy_counts(parts(geometry.pixels_out, TILE), limit.down)[0]
    grid = _grid(limit, down, math.gcd(*channels) // TILE)
    source = sharded(grid, geometry.pixels_in, channels[0], "row_major")
    result = sharded(grid, geometry.pixels_out, channels[1], "tile", row.dtype)
    m, n, by_height = result.height // TILE, result.width // TILE, grid.shard == "height"
    block_h, k = _divisor(m, most), source.width // TILE * columns * (1 if by_height else rows)
    weights = (k * (rows if by_height and block_h < m else 1) + 1) * n * TILE_BYTES[row.weights_dtype]
    inputs = block_h * k * _BF16_TILE * (2 + double_buffer + (not by_height))
    return Call(band, source, result, block_h, double_buffer, weights + inputs)


def _options(op: Window, source: Shape, row: Row, target: Target, own: list[Band]) -> Iterator[list[Call]]:
    channels, planned = (padded(source.c), padded(op.shape.c)), parts(row.act_block_h or 1, TILE * (row.fold or 1))
    blocks = [(planned, bool(row.double_buffer)), *((most, False) for most in range(planned, 0, -1))]
    for limit in _limits(row, target):
        if isinstance(op, Conv):
            yield from ([_conv_call(band, channels, row, limit, *block) for band in own] for block in blocks)
        else:
            yield [_pool_call(band, channels[0], limit) for band in own]


def fitted(op: Window, source: Shape, row: Row, target: Target, room: int) -> list[Call]:
    """The fewest calls that fit `room` bytes of L1, as near to the row as they can be."""
    if op.padding[::2] != op.padding[1::2] or op.dilation != (1, 1):
        raise NoStockOp("uneven padding or dilation")
    count = 1
    while count < 2 * source.n * op.shape.h:
        for calls in _options(op, source, row, target, bands(op, source, count)):
            if all(call.fits(call.source.bytes, room) for call in calls):
                return calls
        count += parts(count, 4)
    raise NoStockOp("it does not fit L1, even a row at a time")

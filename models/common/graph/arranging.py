"""Brings an op's elements into another order, with the moves that the device has.

Its NoC moves whole groups of eight channels. A `Select` reorders the channels within each pixel, and a product with the
identity transposes tiles.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .collector import Collector
from .ops import CHANNEL_GROUP, TILE, Gather, MatMul, Op, Shape, parts, round_up
from .values import Unsupported, all_places

_TRANSPOSING = 16  # times the work of a plain copy


class _Way(NamedTuple):
    work: int  # roughly, the values that it moves and the weights that it needs
    build: Callable[[], Op]


def arranged(b: Collector, x: Op, places: Tensor, shape: Shape) -> Op:
    """An op of this shape, whose [pixel, channel] are these `places` of `x`."""
    pixels, channels = places.shape
    if shape == x.shape and places.equal(all_places(shape)):
        return x
    way = _best_way(b, x, places, shape)
    if not way or way.work > _TRANSPOSING * (x.shape.pixels + pixels) * round_up(max(x.shape.c, channels), TILE):
        ways = [way, *(_best_way(b, *_transposed(b, x, places, *order), shape) for order in _pixel_orders(x, places))]
        way = min(filter(None, ways), key=lambda way: way.work, default=None)
    if not way:
        raise Unsupported(f"a rearrangement of {list(x.shape)} that splits its groups of {CHANNEL_GROUP} channels")
    return way.build()


def _best_way(b: Collector, x: Op, places: Tensor, shape: Shape) -> _Way | None:
    pixel, channel = places // x.shape.c, places % x.shape.c
    ways = (way(b, x, pixel, channel, shape) for way in (_select_then_move, _move_then_select))
    return min(filter(None, ways), key=lambda way: way.work, default=None)


def _distinct(rows: Tensor) -> tuple[Tensor, Tensor]:
    """The different rows in the order that they come, and which of them each row is."""
    if (rows == rows[0]).all():
        return rows[:1], torch.zeros(len(rows), dtype=torch.long)
    # Sorting whole rows would take seconds, so they are told apart by a hash of 64 bits.
    factors = torch.randint(1 << 62, rows.shape[1:], generator=torch.Generator().manual_seed(0))
    hashes, kinds = (rows * factors).sum(1).unique(return_inverse=True)
    first = torch.full(hashes.shape, len(rows)).scatter_reduce(0, kinds, torch.arange(len(rows)), "amin")
    return rows[first.sort().values], first.argsort().argsort()[kinds]


def _selected(b: Collector, x: Op, channels: list[int]) -> Op:
    return x if channels == list(range(x.shape.c)) else b.select(x, channels, "channels")


def _moved_pixels(b: Collector, x: Op, pixel: Tensor, shape: Shape) -> Op:
    image, row, column = torch.unravel_index(pixel.view(shape.n, shape.h, shape.w), (x.shape.n, *x.shape[2:]))
    images, rows, columns = image[:, :1, :1], row[:1, :, :1], column[:1, :1]
    if not all((own == line).all() for own, line in ((image, images), (row, rows), (column, columns))):
        return b.add(Gather, [x], "pixels", shape, unit=round_up(x.shape.c, TILE), picks=pixel[:, None].contiguous())
    if shape == x.shape and pixel.equal(torch.arange(shape.pixels)):
        return x
    lines = {"images": images, "rows": rows, "columns": columns}
    return b.resample(x, "pixels", **{axis: line.flatten().tolist() for axis, line in lines.items()})


def _select_then_move(b: Collector, x: Op, pixel: Tensor, channel: Tensor, shape: Shape) -> _Way | None:
    """Where each new pixel comes of one old one. Every choice of its channels is made first, side by side."""
    if (pixel != pixel[:, :1]).any():
        return None
    (choices, which), unit = _distinct(channel), round_up(shape.c, CHANNEL_GROUP)

    def build() -> Op:
        if len(choices) == 1:
            return _moved_pixels(b, _selected(b, x, choices[0].tolist()), pixel[:, 0].long(), shape)
        side_by_side = _selected(b, x, F.pad(choices, (0, unit - shape.c), value=-1).flatten().tolist())
        picks = pixel[:, :1] * len(choices) + which[:, None]
        return b.add(Gather, [side_by_side], "pixels", shape, unit=unit, picks=picks)

    # One choice is always made this way, since that leaves plain crops and broadcasts as they are.
    return _Way((len(choices) > 1) * (x.shape.pixels + x.shape.c) * len(choices) * unit, build)


def _move_then_select(b: Collector, x: Op, pixel: Tensor, channel: Tensor, shape: Shape) -> _Way | None:
    """Where a new channel always lies equally far into its group. Each pixel first gets the groups that it needs."""
    within = channel % CHANNEL_GROUP
    if (within != within[0]).any():
        return None
    groups, which = _distinct((pixel * parts(x.shape.c, CHANNEL_GROUP) + channel // CHANNEL_GROUP).T)
    channels = (which * CHANNEL_GROUP + within[0]).tolist()
    needs_select = channels != list(range(shape.c))
    width = len(groups) * CHANNEL_GROUP if needs_select else shape.c

    def build() -> Op:
        moved = b.add(Gather, [x], "groups", shape._replace(c=width), unit=CHANNEL_GROUP, picks=groups.T.contiguous())
        return _selected(b, moved, channels)

    return _Way((shape.pixels + needs_select * shape.c) * width, build)


def _pixel_orders(x: Op, places: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Pixels of `x` in whole tiles, and where each of `places` has its own among them.

    They come as they lie, and then so that those of each new pixel begin a tile.
    """
    pixel, width = places // x.shape.c, round_up(places.shape[1], TILE)
    yield F.pad(torch.arange(x.shape.pixels), (0, -x.shape.pixels % TILE), value=-1), pixel
    rows, which = _distinct(pixel)
    if rows.numel() <= 2 * x.shape.pixels:
        padded = F.pad(rows.long(), (0, width - rows.shape[1]), value=-1)
        yield padded.flatten(), which[:, None] * width + torch.arange(rows.shape[1])


def _transposed(b: Collector, x: Op, places: Tensor, pixels: Tensor, pixel: Tensor) -> tuple[Op, Tensor]:
    """An op with each tile of these `pixels` transposed, as an image of its own, and where `places` are there."""
    across, channel = parts(x.shape.c, TILE), places % x.shape.c
    runs = (pixels[:, None] * across + torch.arange(across)).clamp(min=-1)
    picks = runs.view(-1, TILE, across).mT.reshape(-1, 1)
    shape = Shape(len(picks) // TILE, TILE, 1, TILE)
    tiles = b.add(Gather, [x], "tiles", shape, unit=TILE, picks=picks)
    identity = b.constant(torch.eye(TILE).view(1, TILE, 1, TILE))
    moved = ((pixel // TILE * across + channel // TILE) * TILE + channel % TILE) * TILE + pixel % TILE
    return b.add(MatMul, [identity, tiles], "transpose", shape, transposed=True), moved

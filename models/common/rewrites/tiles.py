"""Rewrites that give whole tiles to the kernels that work on nothing less. They always run."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.graph import Graph
from ..graph.ops import CHANNEL_GROUP, TILE, ChannelMax, Gather, MatMul, Op, Select, Shape, parts, round_up
from .legal import select_for

_PIECES = 64  # that a product is cut into at most, for as many cores


def _gathered(owner: Op, part: str, source: Op, pixels: Tensor, channels: int) -> Gather:
    """`pixels` are [image, pixel]."""
    return Gather(
        name=f"{owner.name}.{part}",
        covers=owner.layers,
        inputs=(source.name,),
        shape=Shape(len(pixels), channels, 1, pixels.shape[1]),
        unit=round_up(source.shape.c, TILE),
        picks=pixels.reshape(-1, 1),
    )


def tile_matmul(graph: Graph, op: Op) -> list[Op] | None:
    """Each image becomes one core's work: some rows of a first matrix, with all of its second. Zeros fill the tiles."""
    if not isinstance(op, MatMul):
        return None
    first, second = (graph[name] for name in op.inputs)
    images, length = op.shape.n, op.shape.w
    rows = min(round_up(parts(images * length, _PIECES), TILE), round_up(length, TILE))
    pieces, depth = parts(length, rows), round_up(first.shape.c, TILE)

    def pixels_of(source: Op, count: int) -> Tensor:
        numbers = torch.arange(source.shape.pixels).view(source.shape.n, -1).expand(images, -1)
        return F.pad(numbers, (0, count - numbers.shape[1]), value=-1)

    height, width = round_up(second.shape.w, TILE), depth if op.transposed else second.shape.c
    wanted = (
        _gathered(op, "first", first, pixels_of(first, pieces * rows).view(-1, rows), depth),
        _gathered(op, "second", second, pixels_of(second, height).repeat_interleave(pieces, 0), width),
    )
    operands = [old if new.shape == old.shape else new for old, new in zip((first, second), wanted, strict=True)]
    shape = Shape(images * pieces, height if op.transposed else width, 1, rows)
    product = replace(op, inputs=tuple(x.name for x in operands), shape=shape)
    trim = _gathered(op, "trim", product, torch.arange(shape.pixels).view(images, -1)[:, :length], op.shape.c)
    return [*(x for x in operands if x in wanted), product, *[trim] * (shape != op.shape)]


def _padded(owner: Op, part: str, source: Op, spare: list[int]) -> Select:
    return select_for(owner, part, source, [*range(source.shape.c), *spare])


def tile_channel_max(graph: Graph, op: Op) -> list[Op] | None:
    """The channels repeat until they fill their tiles."""
    if not isinstance(op, ChannelMax) or not (channels := graph[op.inputs[0]].shape.c) % TILE:
        return None
    filled = _padded(op, "filled", graph[op.inputs[0]], [place % channels for place in range(-channels % TILE)])
    return [filled, replace(op, inputs=(filled.name,))]


def align_gather(graph: Graph, op: Op) -> list[Op] | None:
    """What follows a pixel's last channel on the device is not zeros, so a gather that would show it is given some."""
    if not isinstance(op, Gather):
        return None
    pads = {
        name: _padded(op, f"pad{number}", graph[name], [-1] * (-graph[name].shape.c % CHANNEL_GROUP))
        for number, name in enumerate(op.inputs)
        if graph[name].shape.c % CHANNEL_GROUP and op.shows_padding(graph[name].shape)
    }
    inputs = tuple(pads[name].name if name in pads else name for name in op.inputs)
    return [*pads.values(), replace(op, inputs=inputs)] if pads else None

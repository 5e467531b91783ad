"""Rewrites that give whole tiles to the kernels that work on nothing less. They always run."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.graph import Graph
from ..graph.ops import CHANNEL_GROUP, TILE, ChannelMax, Gather, MatMul, Op, Select, Shape

_PIECES = 64  # that a product is cut into at most, for as many cores


def _whole_tiles(count: int) -> int:
    return math.ceil(count / TILE) * TILE


def _gathered(owner: Op, part: str, source: Op, pixels: Tensor, channels: int) -> Gather:
    """`pixels` are [image, pixel]."""
    return Gather(
        name=f"{owner.name}.{part}",
        covers=owner.layers,
        inputs=(source.name,),
        shape=Shape(len(pixels), channels, 1, pixels.shape[1]),
        unit=_whole_tiles(source.shape.c),
        picks=pixels.reshape(-1, 1),
    )


def tile_matmul(graph: Graph, op: Op) -> list[Op] | None:
    """Each image becomes one core's work: some rows of a first matrix, with all of its second. Zeros fill the tiles."""
    if not isinstance(op, MatMul):
        return None
    first, second = (graph[name] for name in op.inputs)
    images, length = op.shape.n, op.shape.w
    rows = min(_whole_tiles(math.ceil(images * length / _PIECES)), _whole_tiles(length))
    pieces, depth = math.ceil(length / rows), _whole_tiles(first.shape.c)

    def pixels_of(source: Op, count: int) -> Tensor:
        numbers = torch.arange(source.shape.pixels).view(source.shape.n, -1).expand(images, -1)
        return F.pad(numbers, (0, count - numbers.shape[1]), value=-1)

    height, width = _whole_tiles(second.shape.w), depth if op.transposed else second.shape.c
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
    channels = (*range(source.shape.c), *spare)
    shape = source.shape._replace(c=len(channels))
    return Select(
        name=f"{owner.name}.{part}", covers=owner.layers, shape=shape, inputs=(source.name,), channels=channels
    )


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

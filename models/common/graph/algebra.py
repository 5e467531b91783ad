"""Arithmetic on tensors of any rank and order. Each function leaves the elements where they lie, as far as it can."""

import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from ..hardware.limits import COPY_SOURCES
from .arranging import arranged
from .builder import Builder
from .ops import TILE, AvgPool, ChannelMax, Concat, Conv, Gather, Input, MatMul, MaxPool, Op, Shape, Step, round_up
from .values import Layout, Unsupported, Value, all_places, as_4d

Operand = Value | Tensor


def view_of(x: Operand, change: Callable[[Tensor], Tensor]) -> Operand:
    """`Value.view`, for a constant too."""
    return x.view(change) if isinstance(x, Value) else change(x)


def _result(op: Op, layout: Layout, shape: Sequence[int]) -> Value:
    return Value.at(op, layout.tensor(all_places(op.shape), shape))


def _in_rows(layout: Layout, shape: Sequence[int]) -> Shape:
    """Each image of a batch as one row of pixels. They stay apart, so that a batch can be cut."""
    pixels, channels = (math.prod(shape[axis] for axis in own) for own in layout)
    images = shape[0] if layout.pixels[:1] == (0,) else 1
    return Shape(images, channels, 1, pixels // images)


def laid_out(b: Builder, x: Operand, layout: Layout, shape: Shape | None = None) -> Op:
    """Without a `shape`, it keeps its height and width if it can."""
    rows = _in_rows(layout, x.shape)
    if isinstance(x, Tensor):
        return _constant(b, layout.matrix(x), shape or rows)
    shape = shape or (x.op.shape._replace(c=rows.c) if rows.pixels == x.op.shape.pixels else rows)
    return arranged(b, x.op, layout.matrix(x.places), shape)


def _constant(b: Builder, matrix: Tensor, shape: Shape) -> Op:
    return b.constant(matrix.reshape(shape.n, shape.h, shape.w, shape.c).permute(0, 3, 1, 2))


def _lines_up(x: Operand, rank: int) -> bool:
    """Whether it is in the graph as it would be for broadcasting among images."""
    if rank > 4 or isinstance(x, Tensor):
        return rank <= 4
    shape = as_4d((1,) * (rank - len(x.shape)) + x.shape)
    return x.picked is None and (x.op.shape == shape or isinstance(x.op, Input))


def elementwise(b: Builder, operands: Sequence[Operand], *steps: Step, part: str = "", counts: bool = False) -> Value:
    """A `Map`, with its operands broadcast as in torch. The others are arranged to suit the largest."""
    shape = tuple(torch.broadcast_shapes(*(x.shape for x in operands)))
    if all(_lines_up(x, len(shape)) for x in operands):
        images = [b.viewed(x, as_4d((1,) * (len(shape) - len(x.shape)) + tuple(x.shape))) for x in operands]
        return Value(b.map(images, *steps, part=part, counts=counts), shape)
    values = [x for x in operands if isinstance(x, Value)]
    largest = max(values, key=lambda x: math.prod(x.shape))
    lead = largest.view(lambda places: places.expand(shape))
    if math.prod(shape) != math.prod(lead.op.shape) or lead.places.flatten().bincount().max() > 1:
        lead = _result(laid_out(b, lead, lead.layout), lead.layout, shape)
    order = torch.empty(math.prod(shape), dtype=torch.long)
    order[lead.places.flatten()] = torch.arange(len(order))

    def suited(x: Operand) -> Op:
        if x is largest:
            return lead.op
        matrix = (x.places if isinstance(x, Value) else x).expand(shape).flatten()[order].view(-1, lead.op.shape.c)
        if isinstance(x, Value):
            return arranged(b, x.op, matrix, lead.op.shape)
        # What is the same for every pixel stays small, and can then be folded into a conv.
        return b.per_channel(matrix[0]) if (matrix == matrix[0]).all() else _constant(b, matrix, lead.op.shape)

    made = {id(x): suited(x) for x in {id(x): x for x in operands}.values()}
    return Value(b.map([made[id(x)] for x in operands], *steps, part=part, counts=counts), shape, lead.picked)


def joined(b: Builder, parts: Sequence[Operand], axis: int) -> Value:
    """A concat."""
    lead = max((x for x in parts if isinstance(x, Value)), key=lambda x: x.shape[axis])
    layout = lead.layout.with_last([axis]) if lead.shape[axis] == 1 and not lead.layout.channels else lead.layout
    first = laid_out(b, lead, layout)
    if axis in layout.channels:
        shapes = (first.shape._replace(c=first.shape.c // lead.shape[axis] * x.shape[axis]) for x in parts)
        ops = [first if x is lead else laid_out(b, x, layout, own) for x, own in zip(parts, shapes, strict=True)]
        whole = b.add(Concat, ops, "joined", first.shape._replace(c=sum(op.shape.c for op in ops)))
        matrices = all_places(whole.shape).split([op.shape.c for op in ops], 1)
    elif len(parts) <= COPY_SOURCES:
        ops = [first if x is lead else laid_out(b, x, layout) for x in parts]
        images, counts = _in_rows(layout, lead.shape).n if axis else 1, [op.shape.pixels for op in ops]
        shape = Shape(images, first.shape.c, 1, sum(counts) // images)
        picks = torch.cat([own.view(images, -1) for own in torch.arange(shape.pixels).split(counts)], 1).flatten()
        whole = b.add(Gather, ops, "joined", shape, unit=round_up(shape.c, TILE), picks=picks[:, None])
        matrices = all_places(shape)[picks.argsort()].split(counts)
    else:
        raise Unsupported(f"a concat of more than {COPY_SOURCES} tensors along anything but channels")
    places = [layout.tensor(matrix, x.shape) for matrix, x in zip(matrices, parts, strict=True)]
    return Value.at(whole, torch.cat(places, axis))


def _along_channels(x: Value, axis: int) -> Layout:
    """A layout in which `axis` alone counts the channels."""
    return Layout(tuple(other for other in x.layout.order if other != axis), (axis,))


def contracted(
    b: Builder, x: Value, axis: int, weight: Tensor, bias: Tensor | None = None, exact: bool = False
) -> Value:
    """A linear layer along one axis. With `exact`, the weights are ones, and the input is not rounded."""
    axis %= len(x.shape)
    layout = x.layout.with_last([axis]) if x.is_channel_axis(axis) or x.shape[axis] == 1 else _along_channels(x, axis)
    source = laid_out(b, x, layout)
    groups = source.shape.c // x.shape[axis]
    fields = {
        "weight": weight.repeat(groups, 1)[..., None, None],
        "bias": None if bias is None else bias.repeat(groups),
    }
    shape = source.shape._replace(c=groups * len(weight))
    conv = b.add(Conv, [source], "weighted", shape, groups=groups, copies=exact, **fields)
    return _result(conv, layout, (*x.shape[:axis], len(weight), *x.shape[axis + 1 :]))


def _unmixed(x: Value, axes: Sequence[int]) -> tuple[Value, list[int]]:
    """Each of `axes` that runs through both pixels and channels, as a flattened one does, becomes two."""
    for axis in axes:
        line, channels = x.line(axis), x.op.shape.c
        if len((line // channels).unique()) == 1 or len((line % channels).unique()) == 1:
            continue
        steps = line.diff()
        inner = 1 + int((steps != steps[0]).int().argmax())
        if inner > 1 and len(line) % inner == 0:
            split = x.view(lambda places: places.unflatten(axis, (-1, inner)))  # noqa: B023
            return _unmixed(split, [axis, *(other + (other >= axis) for other in axes)])
    return x, list(axes)


def _over_pixels(b: Builder, x: Value, axes: Sequence[int], kind: type[Op]) -> Value:
    count, kept = math.prod(x.shape[axis] for axis in axes), tuple(a for a in x.layout.pixels if a not in axes)
    layout = Layout((*kept, *(axis for axis in x.layout.pixels if axis in axes)), x.layout.channels)
    images, channels = (math.prod(x.shape[axis] for axis in own) for own in (kept, layout.channels))
    # The window is the image where that is what is reduced, and else as square as it can be.
    height = max(side for side in range(1, math.isqrt(count) + 1) if count % side == 0)
    window = x.op.shape[2:] if math.prod(x.op.shape[2:]) == count else (height, count // height)
    source = laid_out(b, x, layout, Shape(images, channels, *window))
    pool = b.add(kind, [source], "pixels", Shape(images, channels, 1, 1), kernel=window, stride=window)
    return _result(pool, layout, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def reduced(b: Builder, x: Value, axes: Sequence[int], how: Literal["sum", "mean", "max"]) -> Value:
    """The axes stay, with a length of 1."""
    axes = [axis % len(x.shape) for axis in axes] if x.shape else []
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
    if not math.prod(x.shape):
        raise Unsupported("a reduction of nothing")
    x, axes = _unmixed(x, [axis for axis in axes if x.shape[axis] > 1])
    channels, pixels = ([axis for axis in own if axis in axes] for own in (x.layout.channels, x.layout.pixels))
    if pixels:
        count, x = (
            math.prod(x.shape[axis] for axis in pixels),
            _over_pixels(b, x, pixels, MaxPool if how == "max" else AvgPool),
        )
        x = elementwise(b, [x], Step("mul", (float(count),)), part="sum") if how == "sum" else x
    if channels:
        others = [axis for axis in range(len(x.shape)) if axis not in channels]
        x = x.view(lambda places: places.permute(*others, *channels).flatten(len(others)))
        if how == "max":
            source = laid_out(b, x, layout := _along_channels(x, len(others)))
            x = _result(b.add(ChannelMax, [source], "max", source.shape._replace(c=1)), layout, (*x.shape[:-1], 1))
        else:
            ones = torch.ones(1, x.shape[-1])
            x = contracted(b, x, -1, ones if how == "sum" else ones / x.shape[-1], exact=how == "sum")
    return x.view(lambda places: places.reshape(shape))


def product(b: Builder, x: Operand, y: Operand) -> Value:
    """Of matrices, which are the last two axes of each."""
    if isinstance(y, Tensor) and isinstance(x, Value) and y.ndim == 2:
        return contracted(b, x, -1, y.T.float())
    if isinstance(x, Tensor) and isinstance(y, Value) and x.ndim == 2:
        return contracted(b, y, -2, x.float())
    batch = tuple(torch.broadcast_shapes(x.shape[:-2], y.shape[:-2]))
    rows, columns = len(batch), len(batch) + 1

    def changed(z: Operand, transposed: bool) -> Operand:
        return view_of(z, lambda own: (own.mT if transposed else own).expand(*batch, -1, -1))

    def lies_along(z: Operand, axis: int) -> bool:
        return isinstance(z, Value) and z.is_channel_axis(axis)

    # The device sums along the first matrix's channels. If only the second lies so, it takes the transposed product.
    swapped = lies_along(changed(y, False), rows) and not lies_along(changed(x, False), columns)
    first, second = (changed(z, swapped) for z in ((y, x) if swapped else (x, y)))
    width, transposed = second.shape[-1], lies_along(second, rows)
    layout, images = Layout(tuple(range(columns)), (columns,)), math.prod(batch)
    ops = [
        laid_out(b, z, layout, Shape(images, z.shape[-1], 1, z.shape[-2])) for z in (first, changed(second, transposed))
    ]
    matmul = b.add(MatMul, ops, "product", ops[0].shape._replace(c=width), transposed=transposed)
    result = _result(matmul, layout, (*first.shape[:-1], width))
    return result.view(lambda places: places.mT) if swapped else result

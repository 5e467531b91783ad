"""Convs, pools, resizing and padding."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..algebra import contracted, elementwise
from ..builder import Builder
from ..ops import AvgPool, Conv, ConvTranspose, MaxPool, Op, Padding, Pair, Step
from ..values import Unsupported, Value
from .handlers import handles, parameter


def _pair(values: Sequence[int]) -> Pair:
    return values[0], values[-1]


def _both_sides(padding: Sequence[int]) -> Padding:
    return padding[0], padding[0], padding[-1], padding[-1]


@handles("conv2d")
def _conv(
    b: Builder, x: Value, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int
) -> Op | Value:
    weight = parameter(weight)
    kernel = _pair(weight.shape[2:])
    if isinstance(padding, str):
        rows, columns = ((k - 1) * d * (padding == "same") for k, d in zip(kernel, _pair(dilation), strict=True))
        padding = (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2)
    else:
        padding = _both_sides(padding)
    if x.picked is not None and kernel == _pair(stride) == (1, 1) and not any(padding) and groups == 1:
        return contracted(b, x, -3, weight.flatten(1), parameter(bias))
    window = {"kernel": kernel, "stride": _pair(stride), "padding": padding, "dilation": _pair(dilation)}
    return b.add(Conv, [b.image(x)], weight=weight, bias=parameter(bias), groups=groups, **window)


@handles("conv_transpose2d")
def _conv_transpose(
    b: Builder, x: Value, weight: Any, bias: Any, stride: Any, padding: Any, extra: Any, groups: int, dilation: Any
) -> Op:
    if groups != 1 or _pair(dilation) != (1, 1):
        raise Unsupported("grouped or dilated transposed convs")
    crop = (padding[0], padding[0] - extra[0], padding[-1], padding[-1] - extra[-1])
    fields = {"weight": parameter(weight), "bias": parameter(bias), "stride": _pair(stride), "padding": crop}
    return b.add(ConvTranspose, [b.image(x)], **fields)


def _pool_window(b: Builder, x: Op, kernel: Any, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    """Ceil mode is more padding after the image, which the output's size reveals."""
    kernel, stride, dilation = _pair(kernel), _pair(stride or kernel), _pair(dilation)
    sides: list[int] = []
    for axis, before in enumerate(_pair(padding)):
        covered = (b.shape[axis - 2] - 1) * stride[axis] + (kernel[axis] - 1) * dilation[axis] + 1
        sides += [before, max(before, covered - before - x.shape[2 + axis])]
    return {"kernel": kernel, "stride": stride, "padding": tuple(sides), "dilation": dilation}


@handles("max_pool2d")
def _max_pool(b: Builder, x: Value, kernel: Any, stride: Any, padding: Any, dilation: Any, _ceil_mode: bool) -> Op:
    return b.add(MaxPool, [b.image(x)], **_pool_window(b, b.image(x), kernel, stride, padding, dilation))


@handles("max_pool2d_with_indices")
def _max_pool_with_indices(b: Builder, *arguments: Any) -> list[Value]:
    """Leaves out the indices: the tracer refuses them where they are used."""
    return [Value(_max_pool(b, *arguments), b.shape)]


@handles("avg_pool2d")
def _avg_pool(b: Builder, x: Value, kernel: Any, stride: Any, padding: Any, *divisor_rules: Any) -> Op:
    image = b.image(x)
    pool = b.add(AvgPool, [image], **_pool_window(b, image, kernel, stride, padding, [1]))
    ones = torch.ones(1, 1, *image.shape[2:])
    correction = F.avg_pool2d(ones, kernel, stride or kernel, padding, *divisor_rules) / pool.run(ones)
    if torch.allclose(correction, torch.ones(())):
        return pool
    return b.map([pool, b.constant(correction)], Step("mul"), part="divisor")


def _adaptive_windows(length: int, count: int) -> tuple[list[int], Tensor]:
    """torch's windows along one axis, one after the other and all as long as the longest, and each place's weight."""
    windows = [range(number * length // count, math.ceil((number + 1) * length / count)) for number in range(count)]
    longest = max(map(len, windows))
    places = [window[min(place, len(window) - 1)] for window in windows for place in range(longest)]
    weights = [longest / len(window) * (place < len(window)) for window in windows for place in range(longest)]
    return places, torch.tensor(weights)


def _adaptive(b: Builder, kind: type[Op], x: Op, size: Sequence[int]) -> Op:
    if not x.shape.h * x.shape.w:
        raise Unsupported("an adaptive pool of no pixels")
    if x.shape.h % size[0] or x.shape.w % size[1]:
        (rows, down), (columns, across) = map(_adaptive_windows, x.shape[2:], size)
        x = b.resample(x, "windows", rows=rows, columns=columns)
        if kind is AvgPool and ((weights := down[:, None] * across) != 1).any():
            x = b.image(elementwise(b, [Value(x, tuple(x.shape)), weights], Step("mul"), part="weighted"))
    kernel = (x.shape.h // size[0], x.shape.w // size[1])
    if kernel == (1, 1):
        return x
    return b.add(kind, [x], shape=x.shape._replace(h=size[0], w=size[1]), kernel=kernel, stride=kernel)


@handles("adaptive_avg_pool2d")
def _adaptive_avg_pool(b: Builder, x: Value, size: Sequence[int]) -> Op:
    return _adaptive(b, AvgPool, b.image(x), _pair(size))


@handles("adaptive_max_pool2d")
def _adaptive_max_pool(b: Builder, x: Value, size: Sequence[int]) -> list[Value]:
    return [Value(_adaptive(b, MaxPool, b.image(x), _pair(size)), b.shape)]


def _source_positions(x: Op, resize: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    """Where each output row and column lies in the input, found by resizing the positions themselves.

    They are a whole float32 image, as `x` is: torch rounds differently in 1-D, in float64 and at other sizes.
    """
    grid = torch.meshgrid(*(torch.arange(size, dtype=torch.float32) for size in x.shape[2:]), indexing="ij")
    rows, columns = resize(torch.stack(grid)[None])[0]
    return rows[:, 0], columns[0]


def _picked_pixels(b: Builder, x: Op, resize: Callable[[Tensor], Tensor]) -> Op:
    rows, columns = (positions.long().tolist() for positions in _source_positions(x, resize))
    return b.resample(x, rows=rows, columns=columns)


@handles("upsample_nearest2d")
def _nearest(b: Builder, x: Value, *how: Any) -> Op:
    return _picked_pixels(b, b.image(x), lambda grid: torch.ops.aten.upsample_nearest2d(grid, *how))


@handles("upsample_bilinear2d")
def _bilinear(b: Builder, x: Value, *how: Any) -> Op:
    image = b.image(x)
    sources = _source_positions(image, lambda grid: torch.ops.aten.upsample_bilinear2d(grid, *how))
    for axis, (along, positions) in enumerate(zip(("rows", "columns"), sources, strict=True)):
        neighbours = (positions.floor(), positions.ceil().clamp(max=image.shape[2 + axis] - 1))
        low, high = (b.resample(image, along, **{along: side.long().tolist()}) for side in neighbours)
        share = b.constant(positions.frac().view((1, 1, 1, -1) if axis else (1, 1, -1, 1)))
        image = b.map([high, low, share, low], Step("sub"), Step("mul"), Step("add"), part="" if axis else "blend")
    return image


@handles("pad")
def _pad(b: Builder, x: Value, sides: Sequence[int], mode: str, value: float | None) -> Op:
    if len(x.shape) != 4 or any(sides[4:]) or value:
        raise Unsupported("padding with a value other than zero, or of anything but height and width")
    image, sides = b.image(x), [*sides, 0, 0, 0, 0][:4]
    if mode != "constant":
        return _picked_pixels(b, image, lambda grid: F.pad(grid, sides, mode))
    # The border repeats the nearest pixel, and a mask then clears it.
    rows, columns = (
        [min(max(place, 0), length - 1) for place in range(-before, length + after)]
        for length, (before, after) in ((x.shape[2], sides[2:]), (x.shape[3], sides[:2]))
    )
    padded = b.resample(image, rows=rows, columns=columns)
    return b.map([padded, b.constant(F.pad(torch.ones(1, 1, *x.shape[2:]), sides))], Step("mul"), part="zeros")

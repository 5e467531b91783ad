"""What each ATen op becomes in the graph. A handler takes the op's arguments in the order of its schema."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .builder import Builder, Unsupported, Value, as_4d
from .ops import AvgPool, Concat, Conv, ConvTranspose, Flatten, MaxPool, Op, Padding, Pair, Shape, Step

Handler = Callable[..., Op | list[Value]]
HANDLERS: dict[str, Handler] = {}


def handles(*names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names, handler))
        return handler

    return register


def _pair(values: Sequence[int]) -> Pair:
    return values[0], values[-1]


def _both_sides(padding: Sequence[int]) -> Padding:
    return padding[0], padding[0], padding[-1], padding[-1]


def _parameter(value: Any) -> Any:
    if isinstance(value, Value):
        raise Unsupported("weights that are computed from the input")
    return None if value is None else value.detach().float().clone()


@handles("conv2d")
def _conv(b: Builder, x: Value, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any, groups: int) -> Op:
    kernel = _pair(weight.shape[2:])
    if isinstance(padding, str):
        rows, columns = ((k - 1) * d * (padding == "same") for k, d in zip(kernel, _pair(dilation), strict=True))
        padding = (rows // 2, rows - rows // 2, columns // 2, columns - columns // 2)
    else:
        padding = _both_sides(padding)
    window = {"kernel": kernel, "stride": _pair(stride), "padding": padding, "dilation": _pair(dilation)}
    return b.add(Conv, [b.image(x)], weight=_parameter(weight), bias=_parameter(bias), groups=groups, **window)


@handles("conv_transpose2d")
def _conv_transpose(
    b: Builder, x: Value, weight: Any, bias: Any, stride: Any, padding: Any, extra: Any, groups: int, dilation: Any
) -> Op:
    if groups != 1 or _pair(dilation) != (1, 1):
        raise Unsupported("grouped or dilated transposed convs")
    crop = (padding[0], padding[0] - extra[0], padding[-1], padding[-1] - extra[-1])
    fields = {"weight": _parameter(weight), "bias": _parameter(bias), "stride": _pair(stride), "padding": crop}
    return b.add(ConvTranspose, [b.image(x)], **fields)


@handles("linear")
def _linear(b: Builder, x: Value, weight: Any, bias: Any) -> Op:
    if len(x.shape) != 2:
        raise Unsupported("a linear layer whose input is not a matrix")
    return b.add(Conv, [b.image(x)], weight=_parameter(weight)[..., None, None], bias=_parameter(bias))


@handles("batch_norm")
def _batch_norm(b: Builder, x: Value, gain: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any) -> Op:
    if training or len(x.shape) not in (2, 4):
        raise Unsupported("batch norm without running statistics, or on a sequence")
    _momentum, epsilon, _cudnn = rest
    scale = (variance + epsilon).rsqrt() * (1 if gain is None else gain)
    shift = (0 if bias is None else bias) - mean * scale
    return b.map([b.image(x), b.per_channel(scale), b.per_channel(shift)], Step("mul"), Step("add"))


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


@handles("avg_pool2d")
def _avg_pool(b: Builder, x: Value, kernel: Any, stride: Any, padding: Any, *divisor_rules: Any) -> Op:
    image = b.image(x)
    pool = b.add(AvgPool, [image], **_pool_window(b, image, kernel, stride, padding, [1]))
    ones = torch.ones(1, 1, *image.shape[2:])
    correction = F.avg_pool2d(ones, kernel, stride or kernel, padding, *divisor_rules) / pool.run(ones)
    if torch.allclose(correction, torch.ones(())):
        return pool
    return b.map([pool, b.constant(correction)], Step("mul"), part="divisor")


def _adaptive(b: Builder, kind: type[Op], x: Op, size: Sequence[int]) -> Op:
    if x.shape.h % size[0] or x.shape.w % size[1]:
        raise Unsupported(f"an adaptive pool whose output, {list(size)}, does not divide its input")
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


@handles("mean")
def _mean(b: Builder, x: Value, dims: Any = None, *_: Any) -> Op:
    if len(x.shape) != 4 or sorted(dim % 4 for dim in dims or ()) != [2, 3]:
        raise Unsupported("a mean over anything but height and width")
    return _adaptive(b, AvgPool, x.op, (1, 1))


def _activation(function: str, count: int = 0) -> Handler:
    return lambda b, x, *parameters: b.map([b.image(x)], Step(function, tuple(map(float, parameters[:count]))))


HANDLERS.update({name: _activation(name) for name in ("exp", "hardsigmoid", "hardswish", "mish", "relu", "sigmoid")})
HANDLERS.update(silu=_activation("silu"), tanh=_activation("tanh"), gelu=_activation("gelu"))
HANDLERS.update(leaky_relu=_activation("leaky_relu", 1), elu=_activation("elu", 1))


@handles("clamp", "hardtanh", "relu6")
def _clamp(b: Builder, x: Value, low: Any = 0, high: Any = 6) -> Op:
    if isinstance(low, Value | Tensor) or isinstance(high, Value | Tensor):
        raise Unsupported("a clamp between tensors")
    limit = torch.finfo(torch.bfloat16).max
    bounds = (-limit if low is None else float(low), limit if high is None else float(high))
    return b.map([b.image(x)], Step("clamp", bounds))


@handles("prelu")
def _prelu(b: Builder, x: Value, slope: Any) -> Op:
    image, slope = b.image(x), _parameter(slope)
    positive = b.map([image], Step("relu"), part="relu")
    return b.map([image, positive, b.per_channel(slope), positive], Step("sub"), Step("mul"), Step("add"))


def _binary(b: Builder, function: str, x: Any, y: Any) -> Op:
    if function != "sub" and not isinstance(x, Value):
        x, y = y, x
    if isinstance(y, Tensor) and y.numel() == 1 and y.dim() <= len(x.shape):
        y = y.item()
    if isinstance(y, Value | Tensor):
        return b.map([b.operand(x), b.operand(y)], Step(function))
    return b.map([b.operand(x)], Step(function, (float(y),)))


def _sum(function: str) -> Handler:
    def handler(b: Builder, x: Any, y: Any, alpha: float = 1) -> Op:
        if alpha != 1:
            raise Unsupported(f"{function} with alpha")
        return _binary(b, function, x, y)

    return handler


HANDLERS.update(add=_sum("add"), sub=_sum("sub"))
HANDLERS.update(mul=lambda b, x, y: _binary(b, "mul", x, y), neg=lambda b, x: _binary(b, "mul", x, -1))


@handles("rsub")
def _rsub(b: Builder, x: Any, y: Any, alpha: float = 1) -> Op:
    if not isinstance(y, int | float):
        raise Unsupported("rsub of two tensors")
    return b.map([b.operand(x)], Step("mul", (-float(alpha),)), Step("add", (float(y),)))


@handles("div")
def _div(b: Builder, x: Any, y: Any, rounding: str | None = None) -> Op:
    if isinstance(y, Value) or rounding:
        raise Unsupported("division by anything but a constant")
    return _binary(b, "mul", x, 1 / y)


def _axis(x: Value | Tensor, dim: int) -> int:
    rank = len(x.shape)
    return dim % rank + (0 if rank == 2 else 4 - rank)


@handles("cat", "concat", "concatenate")
def _cat(b: Builder, parts: Sequence[Value | Tensor], dim: int) -> Op:
    if _axis(parts[0], dim) != 1:
        raise Unsupported("a concat along anything but channels")
    return b.add(Concat, [b.image(part) for part in parts if math.prod(part.shape)])


def _pick(b: Builder, x: Value, dim: int, indices: Sequence[int], part: str = "") -> Op:
    axis = _axis(x, dim)
    if list(indices) == list(range(x.shape[dim])):
        return b.image(x)
    if axis == 1:
        return b.select(b.image(x), indices, part)
    return b.resample(b.image(x), part, **{{0: "images", 2: "rows", 3: "columns"}[axis]: indices})


@handles("slice")
def _slice(b: Builder, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Op:
    return _pick(b, x, dim, range(x.shape[dim])[start:end:step])


@handles("narrow")
def _narrow(b: Builder, x: Value, dim: int, start: int, length: int) -> Op:
    return _pick(b, x, dim, range(x.shape[dim])[start:][:length])


@handles("index_select")
def _index_select(b: Builder, x: Value, dim: int, indices: Any) -> Op:
    if not isinstance(indices, Tensor):
        raise Unsupported("indices that are computed from the input")
    return _pick(b, x, dim, indices.tolist())


def _splitter(split: Callable[..., Sequence[Tensor]]) -> Handler:
    def handler(b: Builder, x: Value, how: Any, dim: int) -> list[Value]:
        values = []
        for number, indices in enumerate(split(torch.arange(x.shape[dim]), how)):
            shape = list(x.shape)
            shape[dim] = len(indices)
            values.append(Value(_pick(b, x, dim, indices.tolist(), str(number)), tuple(shape)))
        return values

    return handler


HANDLERS.update(chunk=_splitter(torch.chunk), split=_splitter(torch.split), split_with_sizes=_splitter(torch.split))


def _source_positions(length: int, resize: Callable[[Tensor], Tensor]) -> Tensor:
    """Where each output sample lies in the input, found by resizing the positions themselves."""
    return resize(torch.arange(length, dtype=torch.float64).view(1, 1, -1)).flatten()


def _resized(x: Op, axis: int, size: Any, scales: Any, **how: Any) -> Tensor:
    amount = {"size": size[axis]} if size else {"scale_factor": scales[axis]}
    return _source_positions(x.shape[2 + axis], lambda positions: F.interpolate(positions, **amount, **how))


@handles("upsample_nearest2d")
def _nearest(b: Builder, x: Value, size: Any, scales: Any = None, *_: Any) -> Op:
    rows, columns = (_resized(x.op, axis, size, scales).long().tolist() for axis in (0, 1))
    return b.resample(x.op, rows=rows, columns=columns)


@handles("upsample_bilinear2d")
def _bilinear(b: Builder, x: Value, size: Any, align_corners: bool, scales: Any = None, *_: Any) -> Op:
    image = x.op
    for axis, along in enumerate(("rows", "columns")):
        positions = _resized(image, axis, size, scales, mode="linear", align_corners=align_corners)
        neighbours = (positions.floor(), positions.ceil().clamp(max=image.shape[2 + axis] - 1))
        low, high = (b.resample(image, along, **{along: side.long().tolist()}) for side in neighbours)
        share = b.constant(positions.frac().view((1, 1, 1, -1) if axis else (1, 1, -1, 1)))
        image = b.map([high, low, share, low], Step("sub"), Step("mul"), Step("add"), part="" if axis else "blend")
    return image


@handles("pad")
def _pad(b: Builder, x: Value, sides: Sequence[int], mode: str, value: float | None) -> Op:
    if len(x.shape) != 4 or any(sides[4:]) or value:
        raise Unsupported("padding with a value other than zero, or of anything but height and width")
    sides, filled = [*sides, 0, 0][:4], mode == "constant"
    rows, columns = (
        _source_positions(length, lambda p, pad=pad: F.pad(p, pad, "replicate" if filled else mode)).long().tolist()  # type: ignore[misc]
        for length, pad in ((x.shape[2], sides[2:]), (x.shape[3], sides[:2]))
    )
    padded = b.resample(x.op, rows=rows, columns=columns)
    if not filled:
        return padded
    return b.map([padded, b.constant(F.pad(torch.ones(1, 1, *x.shape[2:]), sides))], Step("mul"), part="zeros")


@handles("view", "reshape", "flatten", "squeeze", "unsqueeze", "_unsafe_view")
def _reshape(b: Builder, x: Value, *_: Any) -> Op:
    n, c, h, w = x.op.shape
    if h * w > 1 and as_4d(b.shape) == Shape(n, c * h * w, 1, 1):
        by_pixel = b.add(Flatten, [x.op])
        return b.select(by_pixel, torch.arange(c * h * w).view(h * w, c).T.flatten().tolist(), "order")
    # [N, C, 1] on its way between a matrix and a 1x1 image keeps its place on the device.
    return x.op if h * w == 1 and b.shape[:2] == (n, c) else b.viewed(x, as_4d(b.shape))


@handles("expand", "expand_as")
def _expand(b: Builder, x: Value, *_: Any) -> Op:
    return b.map([b.operand(x), b.constant(torch.zeros(as_4d(b.shape)))], Step("add"))


@handles("dropout", "feature_dropout", "alpha_dropout")
def _dropout(_b: Builder, x: Value, _share: float, training: bool) -> Op:
    if training:
        raise Unsupported("dropout that stays on in evaluation mode")
    return x.op


@handles("alias", "clone", "contiguous", "detach")
def _same(_b: Builder, x: Value, *_: Any) -> Op:
    return x.op


@handles("to", "_to_copy", "type_as")
def _cast(_b: Builder, x: Value, *arguments: Any) -> Op:
    if any(isinstance(dtype, torch.dtype) and not dtype.is_floating_point for dtype in arguments):
        raise Unsupported("a cast to integers")
    return x.op

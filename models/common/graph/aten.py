"""What each ATen op becomes in the graph. A handler takes the op's arguments in the order of its schema."""

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .builder import Builder, Unsupported, Value, as_4d
from .ops import AvgPool, Concat, Conv, ConvTranspose, Flatten, MaxPool, Op, Padding, Pair, Shape, Step

Handler = Callable[..., Op | list[Value] | Tensor]
HandlerT = TypeVar("HandlerT", bound=Handler)
HANDLERS: dict[str, Handler] = {}


def handles(*names: str) -> Callable[[HandlerT], HandlerT]:
    def register(handler: HandlerT) -> HandlerT:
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
    # A later op may change a constant in place, but never a parameter: the tracer refuses that.
    return None if value is None else value.detach().to(torch.float32, copy=not isinstance(value, nn.Parameter))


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
    weight, bias = _parameter(weight), _parameter(bias)
    if len(x.shape) != 2 or weight.dim() != 2:
        raise Unsupported("a linear layer whose input or weight is not a matrix")
    if bias is not None:
        if math.prod(bias.shape[:-1]) != 1:
            raise Unsupported("a bias that differs between images")
        bias = bias.flatten().expand(len(weight)).contiguous()
    return b.add(Conv, [b.image(x)], weight=weight[..., None, None], bias=bias)


@handles("batch_norm")
def _batch_norm(b: Builder, x: Value, gain: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any) -> Op:
    if training or len(x.shape) not in (2, 4):
        raise Unsupported("batch norm without running statistics, or on a sequence")
    _momentum, epsilon, _cudnn = rest
    gain, bias, mean, variance = map(_parameter, (gain, bias, mean, variance))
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
    # The overload that averages everything has its dtype in the place of `dims`.
    if len(x.shape) != 4 or not isinstance(dims, Sequence) or sorted(dim % 4 for dim in dims) != [2, 3]:
        raise Unsupported("a mean over anything but height and width")
    return _adaptive(b, AvgPool, b.image(x), (1, 1))


def _activation(function: str) -> Handler:
    return lambda b, x, *parameters: b.map([b.image(x)], Step(function, tuple(map(float, parameters))))


HANDLERS.update({name: _activation(name) for name in ("exp", "hardsigmoid", "hardswish", "leaky_relu", "mish")})
HANDLERS.update({name: _activation(name) for name in ("relu", "sigmoid", "silu", "tanh")})


@handles("elu")
def _elu(b: Builder, x: Value, alpha: float, scale: float, input_scale: float) -> Op:
    if scale != 1 or input_scale != 1:
        raise Unsupported("elu with a scale")
    return b.map([b.image(x)], Step("elu", (float(alpha),)))


@handles("gelu")
def _gelu(b: Builder, x: Value, approximate: str) -> Op:
    if approximate == "none":
        return b.map([b.image(x)], Step("gelu"))
    # torch's x / 2 * (1 + tanh(u)) is x * sigmoid(2u), where u = sqrt(2 / pi) * (0.044715 * x * x + 1) * x.
    factor, by_x = 2 * math.sqrt(2 / math.pi), Step("mul")
    twice_u = (by_x, Step("mul", (0.044715 * factor,)), Step("add", (factor,)), by_x)
    return b.map([b.image(x)] * 4, *twice_u, Step("sigmoid"), by_x)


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
    # The slopes lie along torch's second dimension, which is not the graph's channels at every rank.
    slopes = b.operand(slope.reshape([-1 if dim == 1 else 1 for dim in range(len(x.shape))]))
    return b.map([image, positive, slopes, positive], Step("sub"), Step("mul"), Step("add"))


def _binary(b: Builder, function: str, x: Any, y: Any) -> Op:
    if function != "sub" and not isinstance(x, Value):
        x, y = y, x
    if not isinstance(x, Value | Tensor):
        return _rsub(b, y, x)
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
    # As a tensor, so that dividing by zero gives infinity as it does in torch.
    return _binary(b, "mul", x, 1 / torch.as_tensor(y, dtype=torch.float64))


def _axis(rank: int, dim: int) -> int:
    """Where torch's dimension `dim` lies among the graph's four."""
    return dim % rank + (0 if rank == 2 else 4 - rank)


@handles("cat", "concat", "concatenate")
def _cat(b: Builder, parts: Sequence[Value | Tensor], dim: int) -> Op:
    # The result's rank, because torch lets a part of shape [0] join tensors of any.
    if _axis(len(b.shape), dim) != 1:
        raise Unsupported("a concat along anything but channels")
    return b.add(Concat, [b.image(part) for part in parts if math.prod(part.shape)])


def _pick(b: Builder, x: Value, dim: int, indices: Sequence[int], part: str = "") -> Op:
    if not x.shape or list(indices) == list(range(x.shape[dim])):
        return b.image(x)
    axis = _axis(len(x.shape), dim)
    if axis == 1:
        return b.select(b.image(x), indices, part)
    return b.resample(b.image(x), part, **{{0: "images", 2: "rows", 3: "columns"}[axis]: indices})


def _indices(given: Value | Tensor | int) -> list[int]:
    if isinstance(given, Value):
        raise Unsupported("indices that are computed from the input")
    return torch.as_tensor(given).flatten().tolist()


@handles("slice")
def _slice(b: Builder, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Op:
    return _pick(b, x, dim, range(x.shape[dim])[start:end:step])


@handles("narrow")
def _narrow(b: Builder, x: Value, dim: int, start: Any, length: int) -> Op:
    return _pick(b, x, dim, range(x.shape[dim])[_indices(start)[0] :][:length])


@handles("index_select")
def _index_select(b: Builder, x: Value, dim: int, indices: Any) -> Op:
    return _pick(b, x, dim, _indices(indices))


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


@handles("view", "reshape", "flatten", "squeeze", "unsqueeze", "_unsafe_view")
def _reshape(b: Builder, x: Value, *how: Any) -> Op:
    if any(isinstance(argument, torch.dtype) for argument in how):
        raise Unsupported("a view as another dtype")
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
def _cast(b: Builder, x: Value | Tensor, *_: Any) -> Op | Tensor:
    """The tracer refuses the casts that change values. A constant stays one, as in `weight.type_as(x)`."""
    return x.op if isinstance(x, Value) else x.to(b.dtype)

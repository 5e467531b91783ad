"""Reductions, and the softmax, norms and argmax that are made of them."""

import math
from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from ..algebra import elementwise, reduced
from ..builder import Builder
from ..ops import Step
from ..values import Unsupported, Value
from .handlers import HANDLERS, Handler, handles, parameter

_BASE = 256  # bfloat16 holds the whole numbers up to this


def _axes(x: Value, dims: Any) -> Sequence[int]:
    """The overloads that reduce everything have a dtype, or nothing, in the place of `dims`."""
    return [dims] if isinstance(dims, int) else dims if isinstance(dims, Sequence) and dims else range(len(x.shape))


def _as_result(b: Builder, x: Value) -> Value:
    return x.view(lambda places: places.reshape(b.shape))


def _reduction(how: Literal["sum", "mean", "max"]) -> Handler:
    return lambda b, x, dims=None, *_: _as_result(b, reduced(b, x, _axes(x, dims), how))


HANDLERS.update(sum=_reduction("sum"), mean=_reduction("mean"), amax=_reduction("max"))


@handles("softmax", "_softmax")
def softmax(b: Builder, x: Value, dim: int, *_: Any, part: str = "") -> Value:
    powers = elementwise(b, [x, reduced(b, x, [dim], "max")], Step("sub"), Step("exp"), part="exp")
    factor = elementwise(b, [reduced(b, powers, [dim], "sum")], Step("reciprocal"), part="reciprocal")
    return elementwise(b, [powers, factor], Step("mul"), part=part)


@handles("log_softmax")
def _log_softmax(b: Builder, x: Value, dim: int, *_: Any) -> Value:
    lowered = elementwise(b, [x, reduced(b, x, [dim], "max")], Step("sub"), part="lowered")
    total = reduced(b, elementwise(b, [lowered], Step("exp"), part="exp"), [dim], "sum")
    return elementwise(b, [lowered, elementwise(b, [total], Step("log"), part="log")], Step("sub"))


@handles("argmax")
def _argmax(b: Builder, x: Value, dim: int | None, *_: Any) -> Value:
    """The first of the largest, a digit at a time: ranks fall along the axis, and only the largest keep theirs."""
    if dim is None or not x.shape:
        x, dim = x.view(torch.flatten), 0
    length = x.shape[dim]
    indices = torch.arange(length).view([-1 if axis == dim % len(x.shape) else 1 for axis in range(len(x.shape))])
    if length > _BASE**2:
        raise Unsupported(f"an argmax of more than {_BASE**2} values")
    best, found = reduced(b, x, [dim], "max"), []
    for digits in [indices // _BASE] * (length > _BASE) + [indices % _BASE]:
        x = elementwise(b, [x, best, _BASE - digits], Step("sub"), Step("nonnegative"), Step("mul"), part="ranks")
        found.append(best := reduced(b, x, [dim], "max"))
    digit = Step("mul", (-1.0,)), Step("add", (float(_BASE),))
    high = (Step("mul", (float(_BASE),)), Step("add", (float(_BASE),)), Step("sub")) if length > _BASE else ()
    return _as_result(b, elementwise(b, found, *digit, *high, counts=bool(high)))


@handles("max")
def _max(b: Builder, x: Any, other: Any = None, *_: Any) -> Value | list[Value]:
    if isinstance(other, Value | Tensor):
        return elementwise(b, [x, other], Step("maximum"))
    largest = _as_result(b, reduced(b, x, _axes(x, other), "max"))
    return largest if other is None else [largest, _argmax(b, x, other)]


def _normalised(b: Builder, x: Value, axes: Sequence[int], epsilon: float, gain: Any, bias: Any) -> Value:
    """`gain` and `bias` broadcast with `x`. The mean is taken off first, since squares would cancel in bfloat16."""
    centred = elementwise(b, [x, reduced(b, x, axes, "mean")], Step("sub"), part="centred")
    variance = reduced(b, elementwise(b, [centred, centred], Step("mul"), part="squares"), axes, "mean")
    factor = elementwise(b, [variance], Step("add", (float(epsilon),)), Step("rsqrt"), part="factor")
    if gain is not None and math.prod(torch.broadcast_shapes(factor.shape, gain.shape)) < math.prod(x.shape):
        factor, gain = elementwise(b, [factor, gain], Step("mul"), part="gain"), None
    operands = [
        (operand, step) for operand, step in ((factor, "mul"), (gain, "mul"), (bias, "add")) if operand is not None
    ]
    return elementwise(b, [centred, *(operand for operand, _ in operands)], *(Step(step) for _, step in operands))


@handles("layer_norm")
def _layer_norm(b: Builder, x: Value, shape: Sequence[int], gain: Any, bias: Any, epsilon: float, *_: Any) -> Value:
    return _normalised(b, x, range(-len(shape), 0), epsilon, parameter(gain), parameter(bias))


@handles("group_norm")
def _group_norm(b: Builder, x: Value, groups: int, gain: Any, bias: Any, epsilon: float, *_: Any) -> Value:
    grouped = x.view(lambda places: places.unflatten(1, (groups, -1)))
    gain, bias = (
        own if own is None else parameter(own).view(groups, -1, *[1] * len(x.shape[2:])) for own in (gain, bias)
    )
    return _as_result(b, _normalised(b, grouped, range(2, len(grouped.shape)), epsilon, gain, bias))


@handles("instance_norm")
def _instance_norm(b: Builder, x: Value, gain: Any, bias: Any, mean: Any, variance: Any, *options: Any) -> Value:
    own_statistics, momentum, epsilon, cudnn = options
    if not own_statistics:
        return HANDLERS["batch_norm"](b, x, gain, bias, mean, variance, False, momentum, epsilon, cudnn)  # type: ignore[return-value]
    if mean is not None:
        raise Unsupported("instance norm that updates its running statistics")
    return _group_norm(b, x, x.shape[1], gain, bias, epsilon)

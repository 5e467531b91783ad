"""Element-wise functions and arithmetic."""

import math
from typing import Any

import torch
from torch import Tensor

from ..algebra import Operand, elementwise
from ..builder import Builder
from ..ops import Step
from ..values import Unsupported, Value
from .handlers import HANDLERS, Handler, handles, parameter


def _activation(function: str) -> Handler:
    return lambda b, x, *parameters: elementwise(b, [x], Step(function, tuple(map(float, parameters))))


HANDLERS.update({name: _activation(name) for name in ("exp", "hardsigmoid", "hardswish", "leaky_relu", "mish")})
HANDLERS.update({name: _activation(name) for name in ("relu", "sigmoid", "silu", "tanh")})
HANDLERS.update({name: _activation(name) for name in ("abs", "log", "reciprocal", "rsqrt", "sqrt")})


@handles("elu")
def _elu(b: Builder, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    if scale != 1 or input_scale != 1:
        raise Unsupported("elu with a scale")
    return elementwise(b, [x], Step("elu", (float(alpha),)))


@handles("gelu")
def _gelu(b: Builder, x: Value, approximate: str) -> Value:
    if approximate == "none":
        return elementwise(b, [x], Step("gelu"))
    # torch's x / 2 * (1 + tanh(u)) is x * sigmoid(2u), where u = sqrt(2 / pi) * (0.044715 * x * x + 1) * x.
    factor, by_x = 2 * math.sqrt(2 / math.pi), Step("mul")
    twice_u = (by_x, Step("mul", (0.044715 * factor,)), Step("add", (factor,)), by_x)
    return elementwise(b, [x] * 4, *twice_u, Step("sigmoid"), by_x)


@handles("clamp", "hardtanh", "relu6")
def _clamp(b: Builder, x: Value, low: Any = 0, high: Any = 6) -> Value:
    if isinstance(low, Value | Tensor) or isinstance(high, Value | Tensor):
        raise Unsupported("a clamp between tensors")
    limit = torch.finfo(torch.bfloat16).max
    bounds = (-limit if low is None else float(low), limit if high is None else float(high))
    return elementwise(b, [x], Step("clamp", bounds))


@handles("prelu")
def _prelu(b: Builder, x: Value, slope: Any) -> Value:
    positive = elementwise(b, [x], Step("relu"), part="relu")
    slopes = parameter(slope).reshape([-1 if dim == 1 else 1 for dim in range(len(x.shape))])
    return elementwise(b, [x, positive, slopes, positive], Step("sub"), Step("mul"), Step("add"))


@handles("batch_norm")
def _batch_norm(
    b: Builder, x: Value, gain: Any, bias: Any, mean: Any, variance: Any, training: bool, *rest: Any
) -> Value:
    if training:
        raise Unsupported("batch norm without running statistics")
    _momentum, epsilon, _cudnn = rest
    gain, bias, mean, variance = map(parameter, (gain, bias, mean, variance))
    scale = (variance + epsilon).rsqrt() * (1 if gain is None else gain)
    shift = (0 if bias is None else bias) - mean * scale
    along_channels = (1, -1, *[1] * (len(x.shape) - 2))
    return elementwise(b, [x, scale.view(along_channels), shift.view(along_channels)], Step("mul"), Step("add"))


def _binary(b: Builder, function: str, x: Any, y: Any) -> Value:
    if function != "sub" and not isinstance(x, Value):
        x, y = y, x
    if not isinstance(x, Value | Tensor):
        return _rsub(b, y, x)
    if isinstance(y, Tensor) and y.numel() == 1 and y.dim() <= len(x.shape):
        y = y.item()
    if isinstance(y, Value | Tensor):
        return elementwise(b, [x, y], Step(function))
    return elementwise(b, [x], Step(function, (float(y),)))


def _sum(function: str) -> Handler:
    def handler(b: Builder, x: Any, y: Any, alpha: float = 1) -> Value:
        if alpha != 1:
            raise Unsupported(f"{function} with alpha")
        return _binary(b, function, x, y)

    return handler


HANDLERS.update(add=_sum("add"), sub=_sum("sub"))
HANDLERS.update(mul=lambda b, x, y: _binary(b, "mul", x, y), neg=lambda b, x: _binary(b, "mul", x, -1))


@handles("rsub")
def _rsub(b: Builder, x: Any, y: Any, alpha: float = 1) -> Value:
    if not isinstance(y, int | float):
        raise Unsupported("rsub of two tensors")
    return elementwise(b, [x], Step("mul", (-float(alpha),)), Step("add", (float(y),)))


@handles("div", "true_divide")
def _div(b: Builder, x: Any, y: Any, rounding: str | None = None) -> Value:
    if rounding:
        raise Unsupported("a division that rounds")
    if isinstance(y, Value):
        return _binary(b, "mul", x, elementwise(b, [y], Step("reciprocal"), part="reciprocal"))
    # As a tensor, so that dividing by zero gives infinity as it does in torch.
    return _binary(b, "mul", x, 1 / torch.as_tensor(y, dtype=torch.float64))


@handles("maximum")
def _maximum(b: Builder, x: Operand, y: Operand) -> Value:
    return elementwise(b, [x, y], Step("maximum"))


@handles("square")
def _square(b: Builder, x: Value) -> Value:
    return elementwise(b, [x, x], Step("mul"))


_ROOTS = {0.5: "sqrt", -0.5: "rsqrt"}
_MOST_FACTORS = 4


@handles("pow")
def _power(b: Builder, x: Any, exponent: Any) -> Value:
    if isinstance(exponent, Tensor) and exponent.ndim == 0:
        exponent = exponent.item()
    if isinstance(x, int | float) and x > 0:
        return elementwise(b, [exponent], Step("mul", (math.log(x),)), Step("exp"))
    if not isinstance(exponent, int | float) or not exponent:
        raise Unsupported("a power whose exponent is 0 or a tensor")
    if exponent in _ROOTS:
        return elementwise(b, [x], Step(_ROOTS[exponent]))
    if exponent % 1 == 0 and (factors := int(abs(exponent))) <= _MOST_FACTORS:
        steps = [Step("mul")] * (factors - 1) + [Step("reciprocal")] * (exponent < 0)
        return elementwise(b, [x] * factors, *steps) if steps else x
    # A whole power has a value for negative numbers too, and an odd one has their sign.
    odd = exponent % 2 == 1
    steps = [Step("abs")] * (exponent % 1 == 0) + [Step("log"), Step("mul", (float(exponent - odd),)), Step("exp")]
    return elementwise(b, [x] * (1 + odd), *steps, *[Step("mul")] * odd)

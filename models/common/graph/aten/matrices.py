"""Linear layers, matrix products and attention."""

import math
from typing import Any

import torch
from torch import Tensor

from ..algebra import Operand, contracted, elementwise, product, view_of
from ..builder import Builder
from ..ops import Conv, Op, Step
from ..values import Unsupported, Value
from .handlers import handles, parameter
from .reductions import softmax


@handles("linear")
def _linear(b: Builder, x: Value, weight: Any, bias: Any) -> Op | Value:
    weight, bias = parameter(weight), parameter(bias)
    if weight.dim() != 2 or not math.prod(x.shape):
        raise Unsupported("a linear layer whose input is empty, or whose weight is not a matrix")
    if bias is not None:
        if math.prod(bias.shape[:-1]) != 1:
            raise Unsupported("a bias that differs between images")
        bias = bias.flatten().expand(len(weight)).contiguous()
    if len(x.shape) == 2 and x.picked is None:
        return b.add(Conv, [b.image(x)], weight=weight[..., None, None], bias=bias)
    return contracted(b, x, -1, weight, bias)


@handles("matmul", "bmm", "mm")
def _matmul(b: Builder, x: Operand, y: Operand) -> Value:
    if not math.prod(x.shape):
        raise Unsupported("a product of empty matrices")
    x = view_of(x, lambda vector: vector[None]) if len(x.shape) == 1 else x
    y = view_of(y, lambda vector: vector[:, None]) if len(y.shape) == 1 else y
    return product(b, x, y).view(lambda places: places.reshape(b.shape))


@handles("scaled_dot_product_attention")
def _attention(b: Builder, query: Value, key: Value, value: Value, mask: Any, *options: Any) -> Value:
    dropout, causal, scale, shares_heads = options
    if dropout or causal or shares_heads or (isinstance(mask, Tensor) and mask.dtype == torch.bool):
        raise Unsupported("attention with dropout, shared heads, or a causal or boolean mask")
    steps = [Step("mul", (query.shape[-1] ** -0.5 if scale is None else float(scale),))]
    operands = [product(b, query, view_of(key, lambda x: x.mT))] + [mask] * (mask is not None)
    scores = elementwise(b, operands, *steps, *[Step("add")] * (mask is not None), part="scores")
    return product(b, softmax(b, scores, -1, part="weights"), value)

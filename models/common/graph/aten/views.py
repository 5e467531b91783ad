"""Ops that only move, pick or repeat elements."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from ..algebra import Operand, joined, view_of
from ..builder import Builder
from ..ops import Concat, Flatten, Op
from ..values import Unsupported, Value, as_4d
from .handlers import HANDLERS, Handler, handles


def _axis(rank: int, dim: int) -> int:
    """Where torch's dimension `dim` lies among the graph's four."""
    return dim % rank + (0 if rank == 2 else 4 - rank)


@handles("cat", "concat", "concatenate")
def _cat(b: Builder, parts: Sequence[Value | Tensor], dim: int) -> Op | Value:
    # torch lets a part of shape [0] join tensors of any rank.
    parts, rank = [part for part in parts if math.prod(part.shape)], len(b.shape)
    values = [part for part in parts if isinstance(part, Value)]
    if not values:
        return b.constant(torch.cat(parts, dim).reshape(as_4d(b.shape)))  # type: ignore[arg-type]
    if rank <= 4 and _axis(rank, dim) == 1 and any(part.is_image for part in values):
        return b.add(Concat, [b.image(part) for part in parts])
    return joined(b, parts, dim % rank)


@handles("stack")
def _stack(b: Builder, parts: Sequence[Operand], dim: int) -> Value:
    unsqueezed = partial(torch.unsqueeze, dim=dim)
    return joined(b, [view_of(x, unsqueezed) for x in parts], dim % len(b.shape))


def _pick(b: Builder, x: Value, dim: int, indices: Sequence[int], part: str = "") -> Value:
    """A part of an image is a layer of its own, which plans and overrides can name."""
    if not x.shape or list(indices) == list(range(x.shape[dim])):
        return x
    if not x.is_image:
        return x.view(lambda places: places.index_select(dim, torch.tensor(indices, dtype=torch.long)))
    shape, axis = list(x.shape), _axis(len(x.shape), dim)
    shape[dim] = len(indices)
    if axis == 1:
        return Value(b.select(x.op, indices, part), tuple(shape))
    return Value(b.resample(x.op, part, **{{0: "images", 2: "rows", 3: "columns"}[axis]: indices}), tuple(shape))


def _indices(given: Value | Tensor | int) -> list[int]:
    if isinstance(given, Value):
        raise Unsupported("indices that are computed from the input")
    return torch.as_tensor(given).flatten().tolist()


@handles("slice")
def _slice(b: Builder, x: Value, dim: int, start: int | None, end: int | None, step: int) -> Value:
    return _pick(b, x, dim, range(x.shape[dim])[start:end:step])


@handles("narrow")
def _narrow(b: Builder, x: Value, dim: int, start: Any, length: int) -> Value:
    return _pick(b, x, dim, range(x.shape[dim])[_indices(start)[0] :][:length])


@handles("index_select")
def _index_select(b: Builder, x: Value, dim: int, indices: Any) -> Value:
    return _pick(b, x, dim, _indices(indices))


def _splitter(split: Callable[..., Sequence[Tensor]]) -> Handler:
    def handler(b: Builder, x: Value, how: Any, dim: int) -> list[Value]:
        parts = split(torch.arange(x.shape[dim]), how)
        return [_pick(b, x, dim, indices.tolist(), str(number)) for number, indices in enumerate(parts)]

    return handler


HANDLERS.update(chunk=_splitter(torch.chunk), split=_splitter(torch.split), split_with_sizes=_splitter(torch.split))


@handles("view", "reshape", "flatten", "unflatten", "squeeze", "unsqueeze", "_unsafe_view", "view_as", "reshape_as")
def _reshape(b: Builder, x: Value | Tensor, *how: Any) -> Op | Value | Tensor:
    if any(isinstance(argument, torch.dtype) for argument in how):
        raise Unsupported("a view as another dtype")
    if isinstance(x, Tensor):
        return x.reshape(b.shape)
    if x.picked is not None:
        return x.view(lambda places: places.reshape(b.shape))
    n, c, h, w = x.op.shape
    # A classifier's linear layer takes this reordering into its weights.
    if h * w > 1 and b.shape in ((n, c * h * w), (n, c * h * w, 1, 1)):
        by_pixel = b.add(Flatten, [x.op])
        return b.select(by_pixel, torch.arange(c * h * w).view(h * w, c).T.flatten().tolist(), "order")
    return Value(x.op, b.shape)


@handles("expand", "expand_as")
def _expand(b: Builder, x: Value | Tensor, *_: Any) -> Value | Tensor:
    return view_of(x, lambda own: own.expand(b.shape))


def _reordering(b: Builder, x: Any, *how: Any) -> Value | list[Value]:
    """Does to the elements' places what torch would do to the elements."""
    if not isinstance(x, Value) or any(isinstance(leaf, Value) for leaf in tree_leaves(how)):
        raise Unsupported("indices that are computed from the input")
    places = b.function(x.places, *how)
    return Value.at(x.op, places) if isinstance(places, Tensor) else [Value.at(x.op, own) for own in places]


handles("permute", "transpose", "t", "numpy_T", "mT", "movedim", "select", "unbind", "index")(_reordering)
handles("flip", "roll", "repeat", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle")(_reordering)


@handles("dropout", "feature_dropout", "alpha_dropout")
def _dropout(_b: Builder, x: Value, _share: float, training: bool) -> Value:
    if training:
        raise Unsupported("dropout that stays on in evaluation mode")
    return x


@handles("alias", "clone", "contiguous", "detach")
def _same(_b: Builder, x: Value, *_: Any) -> Value:
    return x


@handles("to", "_to_copy", "type_as")
def _cast(b: Builder, x: Value | Tensor, *_: Any) -> Value | Tensor:
    """The tracer refuses the casts that change values. A constant stays one, as in `weight.type_as(x)`."""
    return x if isinstance(x, Value) else x.to(b.dtype)


@handles("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
def _filled(b: Builder, x: Value, *how: Any) -> Tensor:
    """These take only a shape and a type from their tensor."""
    name = b.function.__name__
    value = how[name.startswith("new")] if "full" in name else int("ones" in name)
    return torch.full(b.shape, value, dtype=b.dtype)

"""A torch tensor while it is traced: which op holds its elements, and where.

On the device a tensor is a matrix with a row for each pixel and a column for each channel. An element's *place* is its
number there, row by row. A view or a permutation only changes which places a tensor has, so it costs nothing until a
layer needs the elements in another order.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from .ops import Op, Shape


class Unsupported(Exception):
    """One layer that ttport cannot run, and why."""


def as_4d(shape: Sequence[int]) -> Shape:
    """Matrices are [images, channels]; other ranks gain leading ones, as in broadcasting."""
    if len(shape) > 4:
        raise Unsupported("tensors of more than four dimensions")
    return Shape(*shape, 1, 1) if len(shape) == 2 else Shape(*(1,) * (4 - len(shape)), *shape)  # type: ignore[call-arg]


def all_places(shape: Shape) -> Tensor:
    """Of an op's result, as [pixel, channel]."""
    return torch.arange(math.prod(shape), dtype=torch.int32).view(shape.pixels, shape.c)


class Layout(NamedTuple):
    """Which of a tensor's axes count the pixels, and which the channels, the slowest first."""

    pixels: tuple[int, ...]
    channels: tuple[int, ...]

    @property
    def order(self) -> tuple[int, ...]:
        return self.pixels + self.channels

    def matrix(self, x: Tensor) -> Tensor:
        return x.permute(self.order).reshape(-1, math.prod(x.shape[axis] for axis in self.channels))

    def tensor(self, matrix: Tensor, shape: Sequence[int]) -> Tensor:
        """The reverse."""
        return matrix.reshape([shape[axis] for axis in self.order]).movedim(tuple(range(len(shape))), self.order)

    def with_last(self, axes: Sequence[int]) -> "Layout":
        """With these as the fastest axes of the channels."""
        pixels, channels = (tuple(axis for axis in own if axis not in axes) for own in self)
        return Layout(pixels, (*channels, *axes))


@dataclass(frozen=True, eq=False)
class Value:
    """A tensor that the device computes or is given, with the shape it has in torch."""

    op: Op
    shape: tuple[int, ...]
    picked: Tensor | None = None  # its places, unless it is the op's NCHW result, reshaped

    @classmethod
    def at(cls, op: Op, places: Tensor) -> "Value":
        plain = cls(op, tuple(places.shape))
        is_plain = places.numel() == math.prod(op.shape) and places.equal(plain.places)
        return plain if is_plain else cls(op, plain.shape, places)

    @cached_property
    def places(self) -> Tensor:
        if self.picked is not None:
            return self.picked
        n, c, h, w = self.op.shape
        return all_places(self.op.shape).view(n, h, w, c).permute(0, 3, 1, 2).reshape(self.shape)

    @property
    def is_image(self) -> bool:
        """Whether its op has the very shape that `as_4d` gives it."""
        return self.picked is None and len(self.shape) <= 4 and self.op.shape == as_4d(self.shape)

    def view(self, function: Callable[[Tensor], Tensor]) -> "Value":
        """`function` may only move, pick and repeat elements."""
        return Value.at(self.op, function(self.places))

    def line(self, axis: int) -> Tensor:
        """The first places along one axis."""
        return self.places.movedim(axis, -1)[(0,) * (len(self.shape) - 1)]

    def is_channel_axis(self, axis: int) -> bool:
        line = self.line(axis)
        return len(line.unique()) > 1 and len((line // self.op.shape.c).unique()) == 1

    @cached_property
    def layout(self) -> Layout:
        """The one that is nearest to how it lies."""
        steps = [abs(int(self.line(axis)[:2].diff().sum())) for axis in range(len(self.shape))]
        axes = sorted(range(len(self.shape)), key=lambda axis: -steps[axis])
        channels = tuple(filter(self.is_channel_axis, axes))
        return Layout(tuple(axis for axis in axes if axis not in channels), channels)

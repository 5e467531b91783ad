"""The ops, each with its float32 meaning. Every tensor is NCHW and bears the name of the op that makes it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from typing import ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

Pair = tuple[int, int]
Padding = tuple[int, int, int, int]  # top, bottom, left, right

# The NoC moves 16 bytes at least, so channels change place in groups of eight.
CHANNEL_GROUP = 8
TILE = 32  # The matrix unit works on squares of so many pixels and channels.


def parts(total: int, size: int) -> int:
    return -(-total // size)


def round_up(total: int, size: int) -> int:
    return parts(total, size) * size


class Shape(NamedTuple):
    n: int
    c: int
    h: int
    w: int

    @property
    def pixels(self) -> int:
        return self.n * self.h * self.w


class Step(NamedTuple):
    """An element-wise function. A binary one takes the op's next input, unless it has a number as its parameter."""

    function: str
    parameters: tuple[float, ...] = ()

    @property
    def takes_input(self) -> bool:
        return self.function in BINARY and not self.parameters


BINARY: dict[str, Callable[..., Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "maximum": torch.maximum,
}
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **BINARY,
    "abs": torch.abs,
    "clamp": torch.clamp,
    "elu": F.elu,
    "exp": torch.exp,
    "gelu": F.gelu,
    "hardsigmoid": F.hardsigmoid,
    "hardswish": F.hardswish,
    "leaky_relu": F.leaky_relu,
    "log": torch.log,
    "mish": F.mish,
    "nonnegative": lambda x: x.sign().clamp(max=0) + 1,  # 1 or 0. Unlike a comparison, this has a gradient.
    "reciprocal": torch.reciprocal,
    "relu": F.relu,
    "rsqrt": torch.rsqrt,
    "sigmoid": torch.sigmoid,
    "silu": F.silu,
    "sqrt": torch.sqrt,
    "tanh": torch.tanh,
}


def run_steps(steps: Sequence[Step], x: Tensor, *others: Tensor) -> Tensor:
    operands = iter(others)
    for step in steps:
        x = FUNCTIONS[step.function](x, *([next(operands)] if step.takes_input else step.parameters))
    return x


@dataclass(frozen=True, eq=False, kw_only=True)
class Op:
    kind: ClassVar[str]
    name: str
    shape: Shape
    inputs: tuple[str, ...] = ()
    covers: tuple[str, ...] = ()  # other layers of the reference that a rewrite merged into this op

    @property
    def layers(self) -> tuple[str, ...]:
        return (self.name, *self.covers)

    def form(self) -> tuple[object, ...]:
        """All that decides its work: what it is without its names and its tensors' values."""
        values = (getattr(self, key.name) for key in fields(self) if key.name not in ("name", "inputs", "covers"))
        return (self.kind, len(self.inputs), *(tuple(x.shape) if isinstance(x, Tensor) else x for x in values))

    def run(self, *inputs: Tensor) -> Tensor:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class Input(Op):
    kind = "input"
    position: int


@dataclass(frozen=True, eq=False, kw_only=True)
class Constant(Op):
    kind = "constant"
    value: Tensor

    def run(self, *inputs: Tensor) -> Tensor:
        return self.value


@dataclass(frozen=True, eq=False, kw_only=True)
class Window(Op):
    """An op that slides a window over the image."""

    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Padding = (0, 0, 0, 0)
    dilation: Pair = (1, 1)

    def span(self, axis: int) -> int:
        return (self.kernel[axis] - 1) * self.dilation[axis] + 1

    def padded(self, x: Tensor, value: float = 0.0) -> Tensor:
        top, bottom, left, right = self.padding
        return F.pad(x, (left, right, top, bottom), value=value)


@dataclass(frozen=True, eq=False, kw_only=True)
class Conv(Window):
    """Several `sources` are concatenated first.

    `steps` follow: functions of the result, then the sum or product with one more tensor, then ReLU.
    """

    kind = "conv"
    weight: Tensor  # [out, in / groups, kernel height, kernel width]
    bias: Tensor | None = None
    groups: int = 1
    relu: bool = False
    copies: bool = False  # only picks channels, so it must not round them
    steps: tuple[Step, ...] = ()
    spread: Pair = (1, 1)  # Last of all, its channels are spread over so many pixels, as by a `Shuffle`.

    @property
    def unspread(self) -> "Conv":
        (tall, wide), (n, c, h, w) = self.spread, self.shape
        return replace(self, shape=Shape(n, c * tall * wide, h // tall, w // wide), spread=(1, 1))

    def spread_out(self, y: Tensor) -> Tensor:
        return y if self.spread == (1, 1) else Shuffle(name=self.name, shape=self.shape, factor=self.spread).run(y)

    @property
    def sources(self) -> tuple[str, ...]:
        return self.inputs[:-1] if any(step.takes_input for step in self.steps) else self.inputs

    @property
    def fused(self) -> bool:
        """Whether it does more than ttnn's conv can."""
        return bool(self.steps) or len(self.inputs) > 1 or self.spread != (1, 1)

    @property
    def unfused(self) -> "Conv":
        """The conv alone, without what is fused into it."""
        return replace(self.unspread, inputs=self.inputs[:1], steps=())

    @property
    def activation(self) -> tuple[Step, ...]:
        """The steps that are left for the vector unit."""
        steps = self.steps[:-1] if self.steps[-1:] == (Step("relu"),) else self.steps
        return tuple(step for step in steps if not step.takes_input)

    def joined(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
        """The concatenated sources, and the operands of `steps`."""
        count = max(1, len(self.sources))
        return torch.cat(list(inputs[:count]), 1) if count > 1 else inputs[0], inputs[count:]

    @property
    def pointwise(self) -> bool:
        """Whether ttnn runs this conv as a plain matmul."""
        return self.kernel == self.stride == (1, 1) and not any(self.padding)

    @property
    def reach(self) -> int:
        """Each run of so many output channels reads only the same run of input channels, in whole tiles. Else 0."""
        per_group, channels = self.weight.shape[1], len(self.weight)
        reach = math.lcm(per_group, TILE)
        return reach if per_group * self.groups == channels > reach and len(self.sources) <= 1 else 0

    @property
    def products(self) -> int:
        """For each pixel, with those by the zeros between groups."""
        return self.weight.numel() // self.weight.shape[1] * (self.reach or self.weight.shape[1] * self.groups)

    def dense_weight(self) -> Tensor:
        """The weight of the same conv without groups."""
        if self.groups == 1:
            return self.weight
        blocks = self.weight.unflatten(0, (self.groups, -1))
        dense = torch.einsum("goihw,gk->gokihw", blocks, torch.eye(self.groups))
        return dense.flatten(2, 3).flatten(0, 1)

    def run(self, *inputs: Tensor) -> Tensor:
        top, bottom, left, right = self.padding
        even = (top, left) == (bottom, right)
        x, operands = self.joined(inputs)
        x, padding = (x, (top, left)) if even else (self.padded(x), (0, 0))
        y = F.conv2d(x, self.weight, self.bias, self.stride, padding, self.dilation, self.groups)
        return self.spread_out(run_steps(self.steps, y.relu_() if self.relu else y, *operands))


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvTranspose(Op):
    """Its padding crops the output, or extends it where negative."""

    kind = "conv_transpose"
    weight: Tensor  # [in, out, kernel height, kernel width]
    bias: Tensor | None
    stride: Pair
    padding: Padding

    def run(self, *inputs: Tensor) -> Tensor:
        top, bottom, left, right = self.padding
        y = F.pad(F.conv_transpose2d(inputs[0], self.weight, None, self.stride), (-left, -right, -top, -bottom))
        return y if self.bias is None else y + self.bias.view(1, -1, 1, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class MaxPool(Window):
    kind = "max_pool"

    def run(self, *inputs: Tensor) -> Tensor:
        x = self.padded(inputs[0], -torch.inf) if any(self.padding) else inputs[0]
        return F.max_pool2d(x, self.kernel, self.stride, 0, self.dilation)


@dataclass(frozen=True, eq=False, kw_only=True)
class AvgPool(Window):
    """Padding counts as zeros."""

    kind = "avg_pool"

    def run(self, *inputs: Tensor) -> Tensor:
        return F.avg_pool2d(self.padded(inputs[0]), self.kernel, self.stride)


@dataclass(frozen=True, eq=False, kw_only=True)
class Map(Op):
    """A chain of element-wise functions, applied to the first input."""

    steps: tuple[Step, ...]
    counts: bool = False  # Its results are whole numbers, too large for bfloat16 to hold exactly.

    @property
    def kind(self) -> str:  # type: ignore[override]
        return "+".join(step.function for step in self.steps)

    def run(self, *inputs: Tensor) -> Tensor:
        return run_steps(self.steps, *inputs)


@dataclass(frozen=True, eq=False, kw_only=True)
class ChannelMax(Op):
    kind = "channel_max"

    def run(self, *inputs: Tensor) -> Tensor:
        return inputs[0].amax(1, keepdim=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class MatMul(Op):
    """Each image is a matrix, with a row for each pixel. A single first one serves all the second ones."""

    kind = "matmul"
    transposed: bool = False  # the second

    def run(self, *inputs: Tensor) -> Tensor:
        first, second = (x.flatten(2) for x in inputs)
        return ((second.mT if self.transposed else second) @ first).reshape(self.shape)


@dataclass(frozen=True, eq=False, kw_only=True)
class Move(Op):
    """An op that only changes where values lie. `run` works on any dtype: lowering runs it on addresses."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Concat(Move):
    kind = "concat"

    def run(self, *inputs: Tensor) -> Tensor:
        return torch.cat(inputs, dim=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Select(Move):
    """Picks channels. Channel -1 is zeros."""

    kind = "select"
    channels: tuple[int, ...]

    def run(self, *inputs: Tensor) -> Tensor:
        x = F.pad(inputs[0], (0, 0, 0, 0, 0, 1)) if -1 in self.channels else inputs[0]
        return x[:, list(self.channels)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Resample(Move):
    """Picks images, rows and columns: nearest upsampling, crops and broadcasts."""

    kind = "resample"
    images: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]

    def run(self, *inputs: Tensor) -> Tensor:
        return inputs[0][list(self.images)][:, :, list(self.rows)][..., list(self.columns)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Shuffle(Move):
    """Spreads channels, ordered (row phase, column phase, channel), over pixels, and crops from `origin`."""

    kind = "shuffle"
    factor: Pair
    origin: Pair = (0, 0)

    def run(self, *inputs: Tensor) -> Tensor:
        x = inputs[0].unflatten(1, (*self.factor, -1)).permute(0, 4, 1, 5, 2, 3).flatten(3, 4).flatten(1, 2)
        top, left = self.origin
        return x[:, top : top + self.shape.h, left : left + self.shape.w].permute(0, 3, 1, 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Flatten(Move):
    """Makes each image one pixel, with channels ordered (row, column, channel)."""

    kind = "flatten"

    def run(self, *inputs: Tensor) -> Tensor:
        return inputs[0].permute(0, 2, 3, 1).reshape(self.shape.n, -1, 1, 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Gather(Move):
    """Makes each pixel of any runs of `unit` channels. A pixel's last run is filled up with zeros, and -1 is all zeros.

    Runs are numbered through each pixel, then through each input's pixels, and then through the inputs.
    """

    kind = "gather"
    unit: int
    picks: Tensor  # [pixel, run]

    def run(self, *inputs: Tensor) -> Tensor:
        runs = [F.pad(x.permute(0, 2, 3, 1), (0, -x.shape[1] % self.unit)).reshape(-1, self.unit) for x in inputs]
        picked = F.pad(torch.cat(runs), (0, 0, 0, 1))[self.picks].flatten(1)[:, : self.shape.c]
        return picked.reshape(self.shape.n, self.shape.h, self.shape.w, -1).permute(0, 3, 1, 2)

    def shows_padding(self, source: Shape) -> bool:
        """Whether the zeros that fill up this input's last run are part of the result."""
        return source.c % self.unit > 0 and (self.picks.shape[1] > 1 or self.shape.c > source.c % self.unit)

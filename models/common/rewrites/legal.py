"""Rewrites into what the device has kernels for. They always run."""

import math
from dataclasses import replace
from itertools import accumulate

import torch
import torch.nn.functional as F

from ..graph.graph import Graph
from ..graph.ops import (
    CHANNEL_GROUP,
    AvgPool,
    Concat,
    Constant,
    Conv,
    ConvTranspose,
    Flatten,
    Input,
    Map,
    MaxPool,
    Op,
    Resample,
    Select,
    Shape,
    Shuffle,
    Step,
)
from ..hardware.limits import COPY_SOURCES, pool_padding

# An average over more pixels than this would gather too much on one core, and sum it in bfloat16.
_LARGEST_AVERAGE = 64
_LARGEST_MAXIMUM = 256
# The input channels of one conv, which a core holds for each of its pixels, and the values of one window, for each of
# which it holds a tile's width of weights.
_WIDEST_CONV, _LONGEST_WINDOW = 4096, 19_000


def _whole_groups(channels: int) -> int:
    return math.ceil(channels / CHANNEL_GROUP) * CHANNEL_GROUP


def select_for(owner: Op, part: str, source: Op, channels: list[int]) -> Select:
    shape = source.shape._replace(c=len(channels))
    name = f"{owner.name}.{part}"
    return Select(name=name, covers=owner.layers, shape=shape, inputs=(source.name,), channels=tuple(channels))


def drop_empty(_graph: Graph, op: Op) -> list[Op] | None:
    """A tensor without elements has nothing to compute."""
    if math.prod(op.shape) or isinstance(op, Constant):
        return None
    return [Constant(name=op.name, covers=op.covers, shape=op.shape, value=torch.empty(op.shape))]


def fold_constants(graph: Graph, op: Op) -> list[Op] | None:
    if isinstance(op, Input | Constant) or not all(isinstance(graph[name], Constant) for name in op.inputs):
        return None
    value = op.run(*(graph[name].run() for name in op.inputs))
    return [Constant(name=op.name, covers=op.covers, shape=op.shape, value=value)]


def transposed_conv_as_shuffle(graph: Graph, op: Op) -> list[Op] | None:
    """A plain conv computes every phase of the output as channels, with no multiplications by inserted zeros."""
    if not isinstance(op, ConvTranspose):
        return None
    x, channels = graph[op.inputs[0]].shape, _whole_groups(op.shape.c)
    (step_h, step_w), (top, _, left, _) = op.stride, op.padding
    taps_h, taps_w = (math.ceil(size / step) for size, step in zip(op.weight.shape[2:], op.stride, strict=True))
    missing = (taps_w * step_w - op.weight.shape[3], taps_h * step_h - op.weight.shape[2], channels - op.shape.c)
    weight = F.pad(op.weight, [side for size in missing for side in (0, size)])
    weight = weight.view(x.c, channels, taps_h, step_h, taps_w, step_w).flip(2, 4).permute(3, 5, 1, 0, 2, 4)
    rows = max(x.h, math.ceil((top + op.shape.h) / step_h))
    columns = max(x.w, math.ceil((left + op.shape.w) / step_w))
    conv = Conv(
        name=op.name,
        covers=op.covers,
        inputs=op.inputs,
        shape=Shape(x.n, step_h * step_w * channels, rows, columns),
        weight=weight.flatten(0, 2).contiguous(),
        bias=None if op.bias is None else F.pad(op.bias, (0, missing[2])).repeat(step_h * step_w),
        kernel=(taps_h, taps_w),
        padding=(taps_h - 1, rows - x.h, taps_w - 1, columns - x.w),
    )
    shape = op.shape._replace(c=channels)
    shuffle = Shuffle(name=f"{op.name}.shuffle", inputs=(conv.name,), shape=shape, factor=op.stride, origin=(top, left))
    trim = [select_for(op, "trim", shuffle, list(range(op.shape.c)))] if channels != op.shape.c else []
    return [conv, shuffle, *trim]


def split_large_pool(graph: Graph, op: Op) -> list[Op] | None:
    """A large pool runs along rows, then down columns."""
    if not isinstance(op, AvgPool | MaxPool) or 1 in op.kernel:
        return None
    if math.prod(op.kernel) <= (_LARGEST_AVERAGE if isinstance(op, AvgPool) else _LARGEST_MAXIMUM):
        return None
    along = replace(
        op,
        name=f"{op.name}.rows",
        covers=op.layers,
        shape=op.shape._replace(h=graph[op.inputs[0]].shape.h),
        kernel=(1, op.kernel[1]),
        stride=(1, op.stride[1]),
        padding=(0, 0, *op.padding[2:]),
        dilation=(1, op.dilation[1]),
    )
    window = {"kernel": (op.kernel[0], 1), "stride": (op.stride[0], 1), "padding": (*op.padding[:2], 0, 0)}
    return [along, replace(op, inputs=(along.name,), dilation=(op.dilation[0], 1), **window)]  # type: ignore[arg-type]


def pad_before_pool(graph: Graph, op: Op) -> list[Op] | None:
    """ttnn's pool pads by half a window at most. Where `ceil_mode` or a dilation needs more, the input gets it."""
    if not isinstance(op, AvgPool | MaxPool):
        return None
    top, bottom, left, right = op.padding
    if max(top, bottom) <= pool_padding(op.kernel[0]) and max(left, right) <= pool_padding(op.kernel[1]):
        return None
    x = graph[op.inputs[0]].shape
    rows, columns = (
        tuple(min(max(place, 0), size - 1) for place in range(-before, size + after))
        for size, before, after in ((x.h, top, bottom), (x.w, left, right))
    )
    shape, images = x._replace(h=len(rows), w=len(columns)), tuple(range(x.n))
    added: list[Op] = [
        Resample(name=f"{op.name}.padded", inputs=op.inputs, shape=shape, images=images, rows=rows, columns=columns)
    ]
    # A repeated edge cannot change the maximum of a window without gaps. Any other pool must not see it.
    if isinstance(op, AvgPool) or op.dilation != (1, 1):
        inside = op.padded(torch.ones(1, 1, x.h, x.w))
        lowest = (1 - inside) * torch.finfo(torch.bfloat16).min / 2
        step, value = (Step("mul"), inside) if isinstance(op, AvgPool) else (Step("add"), lowest)
        border = Constant(name=f"{op.name}.border", shape=Shape(*value.shape), value=value)
        added += [
            border,
            Map(name=f"{op.name}.masked", inputs=(added[0].name, border.name), shape=shape, steps=(step,)),
        ]
    return [*added, replace(op, inputs=(added[-1].name,), padding=(0, 0, 0, 0))]


def _split_groups(op: Conv, source: Op, length: int) -> list[Op]:
    """Groups share nothing, so the parts' results lie side by side."""
    ops: list[Op] = []
    for number, channels in enumerate(torch.arange(op.shape.c).split(length)):
        picked = select_for(op, f"input{number}", source, channels.tolist())
        part = replace(
            op,
            name=f"{op.name}.part{number}" if number else op.name,
            covers=op.layers if number else op.covers,
            inputs=(picked.name,),
            shape=op.shape._replace(c=len(channels)),
            weight=op.weight[channels],
            bias=None if op.bias is None else op.bias[channels],
            groups=len(channels) // op.weight.shape[1],
        )
        ops += [picked, part]
    parts = tuple(part.name for part in ops[1::2])
    return [*ops, Concat(name=f"{op.name}.joined", covers=op.layers, inputs=parts, shape=op.shape)]


def split_wide_conv(graph: Graph, op: Op) -> list[Op] | None:
    """A conv of very many channels, such as a classifier's first linear layer, is a sum over runs of them."""
    if not isinstance(op, Conv):
        return None
    source, taps = graph[op.inputs[0]], math.prod(op.kernel)
    most = min(_WIDEST_CONV, _LONGEST_WINDOW // taps)
    if source.shape.c <= max(most, 32):
        return None
    if 0 < op.reach <= most:
        return _split_groups(op, source, most // op.reach * op.reach)
    length = max(32, most // 64 * 32)
    runs, weights = torch.arange(source.shape.c).split(length), op.dense_weight().split(length, 1)
    ops: list[Op] = []
    for number, (channels, weight) in enumerate(zip(runs, weights, strict=True)):
        last, before = number == len(runs) - 1, ops[-1:]
        picked = select_for(op, f"input{number}", source, channels.tolist())
        # The last part keeps the layer's name, so that a plan's row for the layer still has one.
        own = {"bias": op.bias} if last else {"name": f"{op.name}.part{number}", "covers": op.layers, "bias": None}
        part = replace(op, inputs=(picked.name,), weight=weight.contiguous(), groups=1, relu=False, **own)  # type: ignore[arg-type]
        ops += [picked, part]
        if before:
            steps = (Step("add"), Step("relu")) if last and op.relu else (Step("add"),)
            inputs = (part.name, before[0].name)
            ops.append(Map(name=f"{op.name}.sum{number}", covers=op.layers, inputs=inputs, shape=op.shape, steps=steps))
    return ops


def nest_long_concat(graph: Graph, op: Op) -> list[Op] | None:
    """A copy takes only so many tensors."""
    if not isinstance(op, Concat) or len(op.inputs) <= COPY_SOURCES:
        return None
    groups = [op.inputs[first : first + COPY_SOURCES] for first in range(0, len(op.inputs), COPY_SOURCES)]
    shapes = [op.shape._replace(c=sum(graph[name].shape.c for name in group)) for group in groups]
    parts = [
        Concat(name=f"{op.name}.part{number}", covers=op.layers, inputs=group, shape=shape)
        for number, (group, shape) in enumerate(zip(groups, shapes, strict=True))
    ]
    return [*parts, replace(op, inputs=tuple(part.name for part in parts))]


def align_moves(graph: Graph, op: Op) -> list[Op] | None:
    """A concat or flatten gets whole channel groups to move; the padding is dropped after it."""
    if not isinstance(op, Concat | Flatten):
        return None
    sources = [graph[name] for name in op.inputs]
    if not any(source.shape.c % CHANNEL_GROUP for source in (sources[:-1] if isinstance(op, Concat) else sources)):
        return None
    parts, pads = [], []
    for number, source in enumerate(sources):
        spare = [-1] * (-source.shape.c % CHANNEL_GROUP)
        if spare:
            pads.append(select_for(op, f"pad{number}", source, [*range(source.shape.c), *spare]))
        parts.append(pads[-1] if spare else source)
    widths = [source.shape.c for source in sources] * (sources[0].shape.pixels // op.shape.pixels)
    starts = list(accumulate(map(_whole_groups, widths), initial=0))
    moved = replace(op, inputs=tuple(part.name for part in parts), shape=op.shape._replace(c=starts[-1]))
    kept = [start + channel for start, width in zip(starts, widths, strict=False) for channel in range(width)]
    return [*pads, moved, select_for(op, "trim", moved, kept)]


def broadcast_operands(graph: Graph, op: Op) -> list[Op] | None:
    """Every operand of an element-wise op gets the result's shape."""
    if not isinstance(op, Map):
        return None
    added: list[Op] = []
    inputs = []
    for number, name in enumerate(op.inputs):
        x = graph[name]
        if x.shape.c != op.shape.c:
            added.append(x := select_for(op, f"repeat{number}", x, [0] * op.shape.c))
        if x.shape != op.shape:
            images, _, rows, columns = (
                tuple(index % have for index in range(want)) for have, want in zip(x.shape, op.shape, strict=True)
            )
            name = f"{op.name}.broadcast{number}"
            added.append(
                x := Resample(name=name, inputs=(x.name,), shape=op.shape, images=images, rows=rows, columns=columns)
            )
        inputs.append(x.name)
    return [*added, replace(op, inputs=tuple(inputs))] if added else None


def select_as_conv(graph: Graph, op: Op) -> list[Op] | None:
    """Channels that do not move in whole groups are picked by a matrix of ones."""
    if not isinstance(op, Select):
        return None
    starts = (op.channels[place - place % CHANNEL_GROUP] for place in range(op.shape.c))
    pairs = enumerate(zip(op.channels, starts, strict=True))
    if all(
        start % CHANNEL_GROUP == 0 and channel == start + place % CHANNEL_GROUP for place, (channel, start) in pairs
    ):
        return None
    weight = op.run(torch.eye(graph[op.inputs[0]].shape.c)[..., None, None]).transpose(0, 1).contiguous()
    return [Conv(name=op.name, covers=op.covers, inputs=op.inputs, shape=op.shape, weight=weight, copies=True)]

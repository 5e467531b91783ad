"""The weights that a conv is given, on the device and on the emulator alike."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..graph.ops import Conv
from ..plans.rows import Row
from .accumulation import STEP, TRUNCATION_LOSS, WEIGHT_BITS, Accumulation
from .numbers import BFLOAT16_BITS, BLOCK, BLOCK_BITS, TINY, binade

# What rounding assumes of a conv's input: neighbouring pixels' correlation, and the squared mean over the variance.
_CORRELATION = 0.9
_MEAN_POWER = 1.0
# Input channels are rounded in turns that end at these fractions. Each makes up for the mean error of those before.
_TURNS = (1 / 4, 1 / 2, 3 / 4, 15 / 16, 63 / 64)


# By a conv's float32 weight: a row, and the weight as it was rounded for that row.
_ROUNDED = WeakIdKeyDictionary()


def _deciding(row: Row) -> Row:
    """The keys that rounding depends on. Float32 sums do not drift, however they are sharded."""
    return row.formats() if row.accumulate == "fp32" else row


def reuse_rounding(op: Conv, row: Row, rounded: Tensor) -> None:
    """Lets `rounded_conv` skip its work for this row, as long as the op's weight lives."""
    _ROUNDED[op.weight] = _deciding(row), rounded


def rounded_conv(op: Conv, row: Row) -> Conv:
    """`op` with the weight that the device is given. Groups stay apart where they fall evenly into the blocks."""
    known_row, known = _ROUNDED.get(op.weight, (None, None))
    per_group = op.shape.c // op.groups
    if per_group % BLOCK and BLOCK % per_group:
        op = replace(op, weight=op.dense_weight(), groups=1)
    if known_row == _deciding(row) and known.shape == op.weight.shape:
        return replace(op, weight=known.float())
    return replace(op, weight=rounded_weight(op.weight, row, op.bias is not None, op.groups))


def dense_rows(weight: Tensor, groups: int, rows: Tensor) -> Tensor:
    """These output channels of the weight that the conv has without groups."""
    dense = torch.zeros(len(rows), groups, *weight.shape[1:])
    dense[torch.arange(len(rows)), rows // (len(weight) // groups)] = weight[rows]
    return dense.flatten(1, 2)


def sums_of(weight: Tensor, groups: int, row: Row, has_bias: bool) -> tuple[Accumulation, Tensor]:
    """How the device sums a conv, and the mean factor that this puts on each value of `weight`."""
    sums = Accumulation(dense_rows(weight, groups, torch.arange(min(STEP, len(weight)))), row, has_bias)
    gain = sums.gain().unflatten(0, (groups, -1))
    return sums, gain if groups == 1 else gain.repeat_interleave(len(weight) // groups, 0)


def rounded_weight(weight: Tensor, row: Row, has_bias: bool = True, groups: int = 1) -> Tensor:
    """An [out, in / groups, height, width] weight, as values that the row's format and fidelity use in full.

    It undoes the mean effects of the device's arithmetic, which depend on the row's sharding too, and rounds so
    that errors cancel in the conv's result. Zeros stay zeros, and a weight that only picks channels stays as it is.
    """
    if weight.flatten()[:4096].frac().eq(0).all() and weight.square().equal(weight):
        return weight
    sums, gain = sums_of(weight, groups, row, has_bias)
    gain = gain * (1 - TRUNCATION_LOSS * (sums.truncates and "bfloat8_b" not in (row.dtype, row.input_dtype)))
    # Other groups' weights for an input channel are zeros, so they have no say in a shared exponent.
    block = BLOCK if groups == 1 else min(BLOCK, len(weight) // groups)
    outputs, inputs, height, width = weight.shape
    turns = sorted({int(inputs * end) for end in _TURNS} - {0})
    wanted = F.pad((weight / gain).flatten(2), (0, 0, 0, 0, 0, -outputs % block)).permute(2, 0, 1)
    feedback = _feedback(height, width)
    result = torch.empty(wanted.shape)
    excess, left = torch.zeros(wanted.shape[1], 1), inputs
    for part, rounded in zip(wanted.tensor_split(turns, 2), result.tensor_split(turns, 2), strict=True):
        taps, used = part.contiguous(), part.ne(0).contiguous()
        taps = taps - excess / (height * width * left + 1 / _MEAN_POWER)
        errors = torch.empty_like(taps)
        for tap, carried in enumerate(feedback):
            target = taps[tap] + (carried[:tap] @ errors[:tap].flatten(1)).view_as(taps[tap]) if tap else taps[0]
            rounded[tap] = _nearest(target * used[tap], row, block)
            torch.sub(target, rounded[tap], out=errors[tap])
        excess += (rounded - part).sum(2).sum(0)[:, None]
        left -= part.shape[2]
    return result[:, :outputs].permute(1, 2, 0).reshape(weight.shape).contiguous()


def _feedback(height: int, width: int) -> Tensor:
    """[tap, earlier tap]: the share of an earlier tap's error that a tap best makes up for, as in GPTQ."""
    places = torch.cartesian_prod(torch.arange(height), torch.arange(width)).double()
    covariance = _CORRELATION ** torch.cdist(places, places)
    factor = torch.linalg.cholesky(covariance.inverse())
    return (-factor / factor.diagonal()).float()


def _nearest(weight: Tensor, row: Row, block: int) -> Tensor:
    """One rounding of [out, in] onto the values that both the format and the multiplier hold."""
    blocks = weight.view(-1, block, weight.shape[1])
    powers = binade(blocks)
    step = powers * 2.0 ** (1 - (WEIGHT_BITS if row.fidelity == "LoFi" else BFLOAT16_BITS))
    if row.weights_dtype not in BLOCK_BITS:
        return (blocks / step.clamp_(min=TINY)).round_().mul_(step).view_as(weight)
    top = powers.amax(1, keepdim=True).clamp_(min=TINY)
    step = step.clamp_(min=top * 2.0 ** (1 - BLOCK_BITS[row.weights_dtype]))
    # A value that rounded up to the next power of two would coarsen its whole block.
    most = 2 * top - step
    return (blocks / step).round_().mul_(step).clamp_(-most, most).view_as(weight)


def folded_weight(
    weight: Tensor, bias: Tensor | None, fold: int, columns: int, step: int
) -> tuple[Tensor, Tensor | None]:
    """For `fold` neighbouring pixels at once, each padded to `columns` channels. Their windows are `step` apart."""
    spare, shifts = columns - len(weight), range(0, fold * step, step)
    copies = [F.pad(weight, (shift, shifts[-1] - shift, 0, 0, 0, 0, 0, spare)) for shift in shifts]
    return torch.cat(copies), None if bias is None else F.pad(bias, (0, spare)).repeat(fold)

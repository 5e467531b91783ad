"""The device's number formats, as roundings of float32 tensors."""

import torch
import torch.nn.functional as F
from torch import Tensor

# A block format shares one exponent among this many channels, and keeps so many bits of each magnitude.
BLOCK = 16
BLOCK_BITS = {"bfloat8_b": 7, "bfloat4_b": 3}
BFLOAT16_BITS = 8

TINY = 2.0**-100


def binade(x: Tensor) -> Tensor:
    """The largest power of two that is at most |x|."""
    return (x.view(torch.int32) & 0x7F800000).view(torch.float32)


def truncated(x: Tensor, bits: int) -> Tensor:
    """Cut to `bits` significant bits."""
    return (x.view(torch.int32) & -(1 << 24 - bits)).view(torch.float32)


def multiplicand(x: Tensor) -> Tensor:
    """To the multiplier, NaN and infinity are only large numbers: a zero weight leaves nothing of them."""
    most = torch.finfo(torch.bfloat16).max
    return x.nan_to_num(most, most, -most)


def block_step(x: Tensor, bits: int, dim: int) -> Tensor:
    """For each element, the spacing of the values that its block along `dim` can hold."""
    x = x.movedim(dim, -1)
    blocks = F.pad(x.abs(), (0, -x.shape[-1] % BLOCK)).unflatten(-1, (-1, BLOCK))
    step = binade(blocks.amax(-1, keepdim=True)).mul_(2.0 ** (1 - bits)).clamp_(TINY, 1 / TINY)
    return step.expand_as(blocks).flatten(-2)[..., : x.shape[-1]].movedim(-1, dim)


def converted(x: Tensor, dtype: str, dim: int) -> Tensor:
    """As ttnn converts on the host: to the nearest value. Blocks lie along `dim`."""
    if dtype not in BLOCK_BITS:
        return x if dtype == "float32" else x.bfloat16().float()
    step, most = block_step(x, BLOCK_BITS[dtype], dim), 2 ** BLOCK_BITS[dtype] - 1
    return (x / step).round_().clamp_(-most, most).mul_(step)


def packed(x: Tensor, dtype: str) -> Tensor:
    """As a kernel writes its result. bfloat8_b takes two more roundings, each with ties away from zero."""
    if dtype != "bfloat8_b":
        return converted(x, dtype, 1)
    bits = BLOCK_BITS[dtype]
    finite = converted(x, "bfloat16", 1).nan_to_num_(0, 0, 0)
    short = truncated((finite.view(torch.int32) + (1 << 23 - bits)).view(torch.float32), bits)
    step = block_step(short, bits, 1)
    return (
        short.abs_()
        .div_(step)
        .add_(0.5)
        .floor_()
        .clamp_(max=2**bits - 1)
        .mul_(step)
        .copysign_(x)
        .where(x.isfinite(), x)
    )

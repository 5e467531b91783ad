"""How far one tensor is from another."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

# Sums are taken in float64, over pieces that stay in the processor's cache.
_PIECE = 1 << 16


class Agreement(NamedTuple):
    """`error` and `peak` cover the elements that are finite in both tensors."""

    pcc: float
    error: float  # the RMS of the difference over the expected RMS; where that is 0, the difference's own
    peak: float  # the largest difference
    strays: int = 0  # elements that are NaN or Inf in one tensor, and not the same in the other


def pcc(expected: Tensor, actual: Tensor) -> float:
    """Pearson correlation over all elements, in float64.

    Where it is undefined (empty, one-element and constant tensors) the answer is 1 if the tensors agree within
    2%, else 0. NaN or Inf that only one of them has gives 0.
    """
    return agreement(expected, actual).pcc


def agreement(expected: Tensor, actual: Tensor) -> Agreement:
    if expected.shape != actual.shape:
        raise ValueError(f"shapes differ: {tuple(expected.shape)} and {tuple(actual.shape)}")
    if expected.numel() == 0:
        return Agreement(1.0, 0.0, 0.0)
    in_memory = sorted(range(expected.dim()), key=expected.stride, reverse=True)
    x, y = (tensor.detach().permute(in_memory).reshape(-1) for tensor in (expected, actual))
    if result := _finite_agreement(x, y):
        return result
    finite = x.isfinite() & y.isfinite()
    strays = int((~finite & (x != y) & ~(x.isnan() & y.isnan())).sum())
    rest = _finite_agreement(x[finite], y[finite]) if finite.any() else None
    rest = rest or Agreement(1.0, 0.0, 0.0)
    return rest._replace(pcc=0.0, strays=strays) if strays else rest


def _finite_agreement(x: Tensor, y: Tensor) -> Agreement | None:
    """Nothing if an element is NaN or Inf."""
    # Measured from its first element, a constant tensor has a variance of exactly 0.
    x0, y0, count = float(x[0]), float(y[0]), len(x)
    scratch, pieces = torch.empty(3, min(count, _PIECE), dtype=torch.float64), []
    for piece_x, piece_y in zip(x.split(_PIECE), y.split(_PIECE), strict=True):
        u, v, difference = scratch[:, : len(piece_x)]
        torch.sub(v.copy_(piece_y), u.copy_(piece_x), out=difference)
        u, v = u.sub_(x0), v.sub_(y0)
        sums = (u.sum(), v.sum(), u @ u, v @ v, u @ v, difference @ difference, difference.abs_().amax())
        pieces.append([float(value) for value in sums])
    table = torch.tensor(pieces, dtype=torch.float64)
    if not table.isfinite().all():
        return None
    sum_x, sum_y, xx, yy, xy, squared_error, _ = (table.sum(0) / count).tolist()
    variance_x, variance_y = xx - sum_x**2, yy - sum_y**2
    if variance_x > 0 and variance_y > 0:
        correlation = max(-1.0, min(1.0, (xy - sum_x * sum_y) / math.sqrt(variance_x * variance_y)))
    else:
        correlation = float(torch.allclose(x.double(), y.double(), rtol=0.02, atol=1e-6))
    power = variance_x + (x0 + sum_x) ** 2
    return Agreement(correlation, math.sqrt(squared_error / (power or 1)), float(table[:, -1].max()))

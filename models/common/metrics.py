"""How far one tensor is from another."""

import torch


def pcc(expected: torch.Tensor, actual: torch.Tensor) -> float:
    """Pearson correlation over all elements, in float64.

    Where it is undefined (empty, one-element and constant tensors) the answer is 1 if the tensors agree within
    2%, else 0. NaN or Inf that only one of them has gives 0.
    """
    if expected.shape != actual.shape:
        raise ValueError(f"shapes differ: {tuple(expected.shape)} and {tuple(actual.shape)}")
    x, y = expected.flatten().double(), actual.flatten().double()
    finite = x.isfinite() & y.isfinite()
    if not torch.allclose(x[~finite], y[~finite], equal_nan=True):
        return 0.0
    x, y = x[finite], y[finite]
    if x.numel() == 0 or x.min() == x.max() or y.min() == y.max():
        return float(torch.allclose(x, y, rtol=0.02, atol=1e-6))
    x, y = x - x.mean(), y - y.mean()
    return float((x @ y / (x.norm() * y.norm())).clamp(-1, 1))

"""Mish."""

import torch


def quick_mish(x: torch.Tensor) -> torch.Tensor:
    return torch.nn.functional.mish(x)

"""Muon (Jordan et al. 2024) for convolution kernels: momentum, with each update made nearly orthogonal.

AdamW's updates to this UNet's wide layers are close to rank one, so most of their channels learn the same thing.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.9
_ITERATIONS = 4
_COEFFICIENTS = (3.4445, -4.7750, 2.0315)


class Muon(torch.optim.Optimizer):
    def __init__(self, kernels: Iterable[Tensor], weight_decay: float, dtype: torch.dtype) -> None:
        """`dtype` is that of the orthogonalisation's matrix products. The learning rate may be set to a tensor."""
        super().__init__(kernels, {"lr": 0.0, "weight_decay": weight_decay})
        self._dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for kernel in group["params"]:
                if not (state := self.state[kernel]):
                    state["velocity"] = torch.zeros_like(kernel)
                velocity = state["velocity"].lerp_(kernel.grad, 1 - MOMENTUM)
                ahead = kernel.grad.lerp(velocity, MOMENTUM).to(self._dtype).movedim(1, -1)
                update = orthogonalised(ahead.flatten(1))
                size = 0.2 * max(update.shape) ** 0.5  # That of an AdamW update, so that one learning rate suits both.
                kernel.mul_(1 - group["lr"] * group["weight_decay"])
                kernel.sub_(update.reshape(ahead.shape).movedim(-1, 1) * (group["lr"] * size))


def orthogonalised(matrix: Tensor) -> Tensor:
    """`matrix` with its singular values moved near 1, by Newton-Schulz iteration."""
    a, b, c = _COEFFICIENTS
    x = matrix / (matrix.norm() + 1e-12)
    for _ in range(_ITERATIONS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x

"""How much an error in each tensor harms the outputs, from gradients of the float32 graph."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..executor import Feed
from ..graph.graph import Graph
from ..graph.ops import Op

# Random directions in the outputs, along which harm is measured.
_PROBES = 2
_ROUNDING = 1e-6


def spread(x: Tensor) -> float:
    """The norm of what PCC sees of a tensor. One that varies only in float32's last bits counts as constant."""
    varying, whole = float((x - x.mean()).norm()), float(x.norm())
    return (varying if varying > _ROUNDING * whole else whole) or 1.0


class Sensitivity:
    """`unit(name, output)` is the norm of an error that counts as a harm of 1, for all of the output or by channel."""

    def __init__(
        self, graph: Graph, feed: Feed, unit: Callable[[str, Tensor], Tensor | float] = lambda _, x: spread(x)
    ) -> None:
        @torch.enable_grad()
        def evaluate(op: Op, *inputs: Tensor) -> Tensor:
            return op.run(*inputs) if inputs else op.run().detach().requires_grad_()

        # The device's own order, so that no comparison has to reorder a tensor.
        feed = {name: x.detach().clone(memory_format=torch.channels_last).requires_grad_() for name, x in feed.items()}
        values = {op.name: x for op, x in graph.walk(feed, evaluate)}
        self.values = {name: x.detach() for name, x in values.items()}
        self._gradients: dict[str, list[Tensor]] = {name: [] for name in values}
        generator = torch.Generator().manual_seed(0)
        names = list(dict.fromkeys(graph.outputs))
        for _ in range(_PROBES):
            signs = [torch.randn(values[name].shape, generator=generator).sign() for name in names]
            probes = [sign / unit(name, self.values[name]) for sign, name in zip(signs, names, strict=True)]
            outputs = [values[name] for name in names]
            found = torch.autograd.grad(outputs, list(values.values()), probes, retain_graph=True)
            for kept, gradient in zip(self._gradients.values(), found, strict=True):
                kept.append(gradient.bfloat16())

    def harm(self, name: str, error: Tensor) -> float:
        """What this error in the tensor `name` adds to the outputs' squared errors.

        A weight's error is the same at every pixel, so errors add up within a channel before they are squared.
        """
        if not error.sum().isfinite():
            return math.inf
        effects = ((error * gradient).sum((2, 3)).nan_to_num_(0, 0, 0) for gradient in self._gradients[name])
        return sum(float(effect.double().square().sum()) for effect in effects) / _PROBES

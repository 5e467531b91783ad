"""Seeded, untrained weights for checking numerics and speed where the published ones are out of reach.

Plain random weights make a chaotic network, in which rounding to bfloat16 alone ruins the output. These are
calibrated on real photos so that every layer works in its usual range.
"""

from pathlib import Path

import torch
from torch import Tensor, nn

from ...common.files import home
from ..decode import ANCHORS_PER_CELL
from ..media.samples import PHOTOS, bundled, sample_input
from ..reference import MODELS, Conv, Yolo
from .formats import write_weights

_RECIPE = 1  # Names the cached file: raise it with any change here.


def synthetic_weights(model: str) -> Path:
    """A darknet weights file, made on first use."""
    path = home() / "synthetic" / f"{model}-{_RECIPE}.weights"
    if not path.is_file():
        write_weights(synthesise(model, MODELS[model].SIZE), path)
    return path


@torch.no_grad()
def synthesise(model: str, size: tuple[int, int], classes: int = 80) -> Yolo:
    """Gaussian weights, with batch norm and the heads calibrated on eight photos at `size`."""
    network = MODELS[model](classes)
    generator = torch.Generator().manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.normal_(generator=generator)
            if module.bias is not None:
                module.bias.zero_()
        elif isinstance(module, Conv):
            module.norm.momentum = 1.0  # One training pass then leaves exactly its own statistics.
            module.norm.bias.fill_(1.0 if isinstance(module.act, nn.Mish) else 2.0)
    logits = network.train().logits(torch.cat([sample_input(bundled(name), size) for name in PHOTOS]))
    for scale, seen in zip(network.SCALES, logits, strict=True):
        _standardise(network.head.get_submodule(f"out{scale.stride}.logits"), seen)
    network.origin = "synthetic"
    return network.eval()


def _standardise(conv: nn.Module, logits: Tensor) -> None:
    """Give each channel mean 0 and deviation 1, then narrow the sizes and make objects and classes rare."""
    deviation, mean = torch.std_mean(logits, dim=(0, 2, 3))
    gain, shift = 1 / deviation, torch.zeros_like(mean)
    gain.view(ANCHORS_PER_CELL, -1)[:, 2:4] *= 0.4
    shift.view(ANCHORS_PER_CELL, -1)[:, 4:] = -2
    conv.get_parameter("weight").mul_(gain.view(-1, 1, 1, 1))
    conv.get_parameter("bias").copy_(shift - mean * gain)

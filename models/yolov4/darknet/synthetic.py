"""Seeded, untrained weights for checking numerics and speed where the published ones are out of reach.

Plain random weights make a chaotic network, in which rounding to bfloat16 alone ruins the output. These are
calibrated on real photos so that every layer works in its usual range.
"""

from hashlib import sha256
from pathlib import Path

import torch
from torch import Tensor, nn

from ...common.files import home
from ..media.samples import PHOTOS, bundled, sample_input
from ..reference import MODELS, Yolo
from .formats import write_weights
from .network import build

_RECIPE = 2  # Names the cached file: raise it with any change here or to the photos.


def synthetic_weights(model: str, cfg: Path | None = None) -> Path:
    """A darknet weights file for a stock model, or for a `.cfg` file's network, made on first use."""
    name = f"cfg-{sha256(cfg.read_bytes()).hexdigest()[:16]}" if cfg else model
    path = home() / "synthetic" / f"{name}-{_RECIPE}.weights"
    if not path.is_file():
        write_weights(seed_weights(build(cfg) if cfg else MODELS[model]()), path)
    return path


def synthesise(model: str, size: tuple[int, int], classes: int = 80) -> Yolo:
    return seed_weights(MODELS[model](classes), size)


@torch.no_grad()
def seed_weights(network: Yolo, size: tuple[int, int] | None = None) -> Yolo:
    """Give `network` Gaussian weights, with batch norm and the heads calibrated on eight photos at `size`."""
    generator = torch.Generator().manual_seed(0)
    for module in network.modules():
        if isinstance(module, nn.Conv2d):
            module.weight.normal_(generator=generator)
            if module.bias is not None:
                module.bias.zero_()
        elif isinstance(norm := getattr(module, "norm", None), nn.BatchNorm2d):
            norm.momentum = 1.0  # One training pass then leaves exactly its own statistics.
            norm.bias.fill_(1.0 if isinstance(getattr(module, "act", None), nn.Mish) else 2.0)
    logits = network.train().logits(torch.cat([sample_input(bundled(name), network.framing(size)) for name in PHOTOS]))
    for head, scale, seen in zip(network.heads(), network.scales, logits, strict=True):
        if isinstance(conv := network.get_submodule(head), nn.Conv2d) and conv.bias is not None:
            _standardise(conv, seen, len(scale.anchors))
    network.origin = "synthetic"
    return network.eval()


def _standardise(conv: nn.Module, logits: Tensor, anchors: int) -> None:
    """Give each channel mean 0 and deviation 1, then narrow the sizes and make objects and classes rare."""
    deviation, mean = torch.std_mean(logits, dim=(0, 2, 3))
    gain, shift = 1 / deviation, torch.zeros_like(mean)
    gain.view(anchors, -1)[:, 2:4] *= 0.4
    shift.view(anchors, -1)[:, 4:] = -2
    conv.get_parameter("weight").mul_(gain.view(-1, 1, 1, 1))
    conv.get_parameter("bias").copy_(shift - mean * gain)

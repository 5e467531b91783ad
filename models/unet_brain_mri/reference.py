"""The UNet in float32, with the layer names of its authors' checkpoint."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

from ..common.errors import InputError

LEVELS = (1, 2, 3, 4)
STRIDE = 2 ** len(LEVELS)
SIZE = (256, 256)


def check_size(size: tuple[int, int]) -> None:
    if any(side <= 0 or side % STRIDE for side in size):
        raise InputError(f"Size {size[0]}x{size[1]}: the UNet needs a height and width that are multiples of {STRIDE}.")


def _block(name: str, in_channels: int, out_channels: int) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for index, channels in enumerate((in_channels, out_channels), start=1):
        layers[f"{name}conv{index}"] = nn.Conv2d(channels, out_channels, 3, padding=1, bias=False)
        layers[f"{name}norm{index}"] = nn.BatchNorm2d(out_channels)
        layers[f"{name}relu{index}"] = nn.ReLU()
    return nn.Sequential(layers)


class UNet(nn.Module):
    """Four encoders, a bottleneck, four decoders and a 1x1 classifier. Returns logits, not probabilities."""

    def __init__(self, in_channels: int = 3, out_channels: int = 1, features: int = 32) -> None:
        super().__init__()
        widths = (in_channels, *(features * 2**level for level in range(len(LEVELS) + 1)))
        for level in LEVELS:
            self.add_module(f"encoder{level}", _block(f"enc{level}", widths[level - 1], widths[level]))
            self.add_module(f"pool{level}", nn.MaxPool2d(2))
        self.bottleneck = _block("bottleneck", widths[-2], widths[-1])
        for level in reversed(LEVELS):
            self.add_module(f"upconv{level}", nn.ConvTranspose2d(widths[level + 1], widths[level], 2, stride=2))
            self.add_module(f"decoder{level}", _block(f"dec{level}", 2 * widths[level], widths[level]))
        self.conv = nn.Conv2d(features, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips = []
        for level in LEVELS:
            skips.append(self.get_submodule(f"encoder{level}")(x))
            x = self.get_submodule(f"pool{level}")(skips[-1])
        x = self.bottleneck(x)
        for level in reversed(LEVELS):
            x = torch.cat((self.get_submodule(f"upconv{level}")(x), skips.pop()), dim=1)
            x = self.get_submodule(f"decoder{level}")(x)
        return self.conv(x)

"""Seeded random networks of convs, pools, concats, upsamples and element-wise ops, each layer with a sharding."""

import random
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import nn
from ttport import InputError
from ttport.common.port import Ported
from ttport.common.settings import Settings

SHARDS = ("height", "width", "block", "interleaved")
ACTIVATIONS = (nn.ReLU, nn.Mish, nn.SiLU, nn.Hardswish, nn.Sigmoid, nn.Tanh, lambda: nn.LeakyReLU(0.1))
# These keep a network within a few seconds of the simulator.
MOST_VALUES, MOST_PRODUCTS, MOST_WEIGHTS = 250_000, 60_000_000, 1_500_000


class Join(nn.Module):
    def __init__(self, how):
        super().__init__()
        self.how = how

    def forward(self, a, b):
        return torch.cat([a, b], 1) if self.how == "cat" else getattr(torch, self.how)(a, b)

    def extra_repr(self):
        return self.how


class Network(nn.ModuleDict):
    """Tensor 0 is the input, and tensor N the result of `layerN`. Every tensor that nothing reads is an output."""

    def __init__(self):
        super().__init__()
        self.reads = []

    def forward(self, x):
        tensors = [x]
        for layer, reads in zip(self.values(), self.reads, strict=True):
            tensors.append(layer(*(tensors[number] for number in reads)))
        return [y for number, y in enumerate(tensors) if not any(number in reads for reads in self.reads)]


@dataclass
class Case:
    network: Network
    frames: torch.Tensor  # three different inputs
    overrides: dict

    def port(self, backend, **settings):
        """Not every layer can take every sharding. One that is refused by name is left to the planner."""
        while True:
            ported = Ported(self.network, (self.frames[0],), Settings(backend, overrides=self.overrides, **settings))
            try:
                ported.planning.choices  # noqa: B018
            except InputError as error:
                refused = [name for name in self.overrides if name in str(error).split(" Live there")[0]]
                if not refused:
                    raise
                del self.overrides[refused[0]]
            else:
                return ported

    def check(self, frame, outputs):
        """Against torch, pixel by pixel and channel by channel, so that a few wrong values cannot hide."""
        with torch.no_grad():
            for number, (expected, actual) in enumerate(zip(self.network(frame), outputs, strict=True)):
                assert actual.shape == expected.shape, f"output {number}"
                size, error = F.mse_loss(expected, 0 * expected).sqrt(), (actual - expected).abs()
                assert error.square().mean().sqrt() <= 0.03 * size, f"output {number} is off on the whole"
                assert (error <= 0.1 * (expected.abs() + size) + 0.01 * expected.abs().max()).all(), f"output {number}"


def _channels(chance):
    return chance.choice([chance.randint(1, 40), chance.randint(1, 300), chance.randint(257, 1500)])


def _conv(chance, x):
    kernel, stride = chance.choice([1, 1, 2, 3, 3, 3, 5]), chance.choice([1, 1, 2, 3])
    outputs = chance.choice([x.shape[1], _channels(chance), _channels(chance)])
    if chance.random() < 0.1:
        conv = nn.ConvTranspose2d(x.shape[1], outputs, kernel, 2)
    else:
        dilation, groups = chance.choice([1, 1, 1, 2]), chance.choice([1, 1, outputs]) if outputs == x.shape[1] else 1
        padding = chance.choice([0, kernel // 2 * dilation, kernel // 2 * dilation])
        conv = nn.Conv2d(x.shape[1], outputs, kernel, stride, padding, dilation, groups, bias=chance.random() < 0.7)
    weights = x.shape[1] * outputs * kernel**2
    return conv if weights <= min(MOST_WEIGHTS, MOST_PRODUCTS * x.shape[1] / x.numel()) else None


def _pool(chance, _x):
    kernel = chance.choice([2, 2, 3, 3, 5, 7])
    window = {"stride": chance.randint(1, 3), "padding": chance.randint(0, kernel // 2)}
    window["ceil_mode"] = chance.random() < 0.3
    maximum = nn.MaxPool2d(kernel, dilation=chance.choice([1, 1, 1, 2]), **window)
    average = nn.AvgPool2d(kernel, count_include_pad=chance.random() < 0.7, **window)
    return chance.choice(
        [maximum, maximum, maximum, average, average, nn.AdaptiveAvgPool2d(1), nn.AdaptiveMaxPool2d(1)]
    )


def _upsample(chance, x):
    size = [chance.randint(side, 2 * side + 1) for side in x.shape[2:]]
    return chance.choice([nn.Upsample(scale_factor=2), nn.Upsample(size), nn.Upsample(size, mode="bilinear")])


def _layer(chance, tensors):
    """A layer, or None, and the tensors that it reads: mostly the last, and sometimes an earlier one."""
    first = len(tensors) - 1 if chance.random() < 0.8 else chance.randrange(len(tensors))
    x = tensors[first]
    kind = chance.choice([_conv, _conv, _conv, _pool, _pool, _upsample, "activation", "cat", "add", "mul"])
    if callable(kind):
        return kind(chance, x), (first,)
    if kind == "activation":
        return chance.choice(ACTIVATIONS)(), (first,)
    if kind == "cat":
        partners = [number for number, y in enumerate(tensors) if y.shape[2:] == x.shape[2:]]
    else:
        partners = [number for number, y in enumerate(tensors) if y.shape in (x.shape, (*x.shape[:2], 1, 1))]
    return Join(kind), (first, chance.choice(partners))


@torch.no_grad()
def random_case(seed):
    chance = random.Random(seed)
    torch.manual_seed(seed)
    images, channels = chance.randint(1, 3), _channels(chance)
    longest = min(45, int((MOST_VALUES / 2 / images / channels) ** 0.5))
    frames = torch.randn(3, images, channels, chance.randint(1, longest), chance.randint(1, longest))
    network, tensors, overrides, length = Network().eval(), [frames[0]], {}, chance.randint(3, 5)
    while len(network) < length:
        layer, reads = _layer(chance, tensors)
        try:
            y = layer and layer(*(tensors[number] for number in reads))
        except RuntimeError:  # The window is larger than the image.
            continue
        if y is None or y.shape[1] > 1500 or y.numel() > MOST_VALUES or not y.isfinite().all():
            continue
        name = f"layer{len(tensors)}"
        network[name] = layer
        network.reads.append(reads)
        tensors.append(y)
        if chance.random() < 0.8:
            overrides[name] = {"shard": chance.choice(SHARDS)}
            if (hasattr(layer, "weight") and chance.random() < 0.3) or (isinstance(layer, nn.MaxPool2d) and seed % 2):
                overrides[name]["kernel"] = "ttnn"
    return Case(network, frames, overrides)

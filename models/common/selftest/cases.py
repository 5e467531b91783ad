"""A small network for each kernel. Their numbers are so small and whole that bfloat16 holds every result exactly."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..settings import Overrides


class Case(NamedTuple):
    module: nn.Module
    frames: list[tuple[Tensor, ...]]  # two, since a fault can spare the first
    overrides: Overrides


def _whole(generator: torch.Generator, low: int, high: int, *shape: int) -> Tensor:
    return torch.randint(low, high + 1, shape, generator=generator).float()


class _Moves(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        return F.interpolate(torch.cat([a, b], 1), scale_factor=2)[:, 8:]


def _copy(generator: torch.Generator) -> Case:
    """From DRAM through every sharding, and back."""
    frames = [tuple(_whole(generator, -256, 256, 2, channels, 9, 7) for channels in (40, 72)) for _ in range(2)]
    shards = {"cat": "height", "upsample_nearest2d": "block", "slice": "width"}
    overrides = {name: {"shard": shard, "layout": "row_major"} for name, shard in shards.items()}
    return Case(_Moves(), list(frames), overrides)


class _Functions(nn.Module):
    def forward(self, a: Tensor, b: Tensor, far: Tensor) -> tuple[Tensor, Tensor]:
        # `far` is 0, or so large that Mish leaves it as it is and the sigmoid gives 1.
        return F.leaky_relu(a + b, 0.5) * b, F.relu(F.mish(far).sigmoid() - a)


def _map(generator: torch.Generator) -> Case:
    """With a change to tiles and back."""
    shape = (1, 64, 12, 11)

    def frame() -> tuple[Tensor, ...]:
        a, b = (_whole(generator, -7, 7, *shape) for _ in range(2))
        return a, b, _whole(generator, 0, 1, *shape) * _whole(generator, 20, 40, *shape)

    return Case(_Functions(), [frame(), frame()], {"mul": {"layout": "tile"}})


class _Convs(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 128, 3, 2, 1, bias=False)
        self.third = nn.Conv2d(128 + 24, 128, 1, bias=False)

    def forward(self, x: Tensor, signs: Tensor) -> Tensor:
        y = self.second(F.relu(self.first(x)))
        return F.leaky_relu(self.third(torch.cat([y, signs], 1)), 0.5) + y


@torch.no_grad()
def _conv(generator: torch.Generator) -> Case:
    """Each sharding, both weight formats, and all that fuses. The three results stay within 7, 21 and 96."""

    def sparse(like: Tensor, count: int, signed: bool) -> Tensor:
        """With `count` weights of 1 for each output channel."""
        places = torch.rand(like.flatten(1).shape, generator=generator).argsort(1) < count
        return (places * (2 * _whole(generator, 0, 1, *places.shape) - 1 if signed else 1.0)).view_as(like)

    convs = _Convs()
    convs.first.weight.copy_(sparse(convs.first.weight, 3, signed=False))
    convs.first.get_parameter("bias").copy_(_whole(generator, -1, 1, 64))
    convs.second.weight.copy_(sparse(convs.second.weight, 3, signed=True))
    for_y, for_signs = convs.third.weight.split([128, 24], 1)
    for_y.copy_(sparse(for_y, 2, signed=True))
    for_signs.copy_(33 * sparse(for_signs, 1, signed=True))  # Its last bit takes a second pass of the multiplier.
    frames = [(_whole(generator, -2, 2, 2, 3, 13, 18), _whole(generator, -1, 1, 2, 24, 7, 9)) for _ in range(2)]
    overrides = {
        "first": {"kernel": "direct", "shard": "height", "fidelity": "LoFi"},
        "second": {"kernel": "direct", "shard": "block", "fidelity": "HiFi3"},
        "third": {"kernel": "direct", "shard": "width", "fidelity": "HiFi3", "weights_dtype": "bfloat16"},
    }
    return Case(convs, list(frames), overrides)


# Each case needs the copy kernel too, which therefore comes first.
_CASES: dict[str, Callable[[torch.Generator], Case]] = {"copy": _copy, "map": _map, "conv": _conv}
KERNELS = tuple(_CASES)


def case_of(kernel: str) -> Case:
    with torch.random.fork_rng(devices=[]):  # Building a module draws from the user's random numbers.
        return _CASES[kernel](torch.Generator().manual_seed(0))

"""The direct conv's exact case."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..kernel import Case, whole_numbers


class _Convs(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 128, 3, 2, 1, bias=False)
        self.third = nn.Conv2d(128 + 24, 128, 1, bias=False)
        self.up = nn.ConvTranspose2d(128, 32, 2, 2)

    def forward(self, x: Tensor, signs: Tensor) -> tuple[Tensor, Tensor]:
        y = self.second(F.relu(self.first(x)))
        return F.leaky_relu(self.third(torch.cat([y, signs], 1)), 0.5) + y, self.up(y)


@torch.no_grad()
def make_case(generator: torch.Generator) -> Case:
    """Each sharding and number format, and all that fuses. The four results stay within 7, 21, 96 and 43."""

    def sparse(like: Tensor, count: int, signed: bool) -> Tensor:
        """With `count` weights of 1 for each output channel."""
        places = torch.rand(like.flatten(1).shape, generator=generator).argsort(1) < count
        return (places * (2 * whole_numbers(generator, 0, 1, *places.shape) - 1 if signed else 1.0)).view(like.shape)

    convs = _Convs()
    convs.first.weight.copy_(sparse(convs.first.weight, 3, signed=False))
    convs.first.get_parameter("bias").copy_(whole_numbers(generator, -1, 1, 64))
    convs.second.weight.copy_(sparse(convs.second.weight, 3, signed=True))
    for_y, for_signs = convs.third.weight.split([128, 24], 1)
    for_y.copy_(sparse(for_y, 2, signed=True))
    for_signs.copy_(33 * sparse(for_signs, 1, signed=True))  # Its last bit takes a second pass of the multiplier.
    convs.up.weight.copy_(sparse(convs.up.weight.transpose(0, 1), 2, signed=True).transpose(0, 1))
    convs.up.get_parameter("bias").copy_(whole_numbers(generator, -1, 1, 32))
    frames = [
        (whole_numbers(generator, -2, 2, 2, 3, 13, 18), whole_numbers(generator, -1, 1, 2, 24, 7, 9)) for _ in range(2)
    ]
    overrides = {
        "first": {"kernel": "direct", "shard": "height", "fidelity": "LoFi"},
        "second": {"kernel": "direct", "shard": "block", "grid": "14x4", "fidelity": "HiFi3"},
        "up": {"kernel": "direct", "shard": "block", "input_dtype": "bfloat8_b", "dtype": "float32"},
        "third": {"kernel": "direct", "shard": "width", "fidelity": "HiFi3", "weights_dtype": "bfloat16"},
        "leaky_relu": {"shard": "width"},  # On more cores it would be quicker apart, and would not be fused.
        "add": {"shard": "width"},
    }
    return Case(convs, list(frames), overrides)

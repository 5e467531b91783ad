"""The emulator's local errors against the real kernels', for every format, fidelity, sharding and function."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import port

pytestmark = pytest.mark.simulator

KEYS = ("kernel", "shard", "dtype", "weights_dtype", "fidelity", "accumulate")
# name: kernel size, row
CONVS = {
    "best": (3, "ttnn height bfloat16 bfloat16 HiFi4 fp32"),
    "hifi3": (3, "ttnn block bfloat16 bfloat16 HiFi3 packer"),
    "accurate": (3, "ttnn height bfloat16 bfloat8_b HiFi2 packer"),
    "fast": (3, "ttnn block bfloat16 bfloat8_b LoFi packer"),
    "no_bias": (3, "ttnn height bfloat16 bfloat16 LoFi packer"),
    "width": (3, "ttnn width bfloat16 bfloat8_b HiFi2 packer"),
    "long_sum": (3, "ttnn height bfloat16 bfloat16 HiFi2 none"),
    "collapse": (3, "ttnn block bfloat8_b bfloat8_b LoFi none"),
    "four_bits": (3, "ttnn height bfloat16 bfloat4_b LoFi packer"),
    "matmul": (1, "ttnn height bfloat16 bfloat16 LoFi packer"),
    "small_matmul": (1, "ttnn block bfloat8_b bfloat8_b HiFi2 packer"),
    "wide_matmul": (1, "ttnn height float32 bfloat16 HiFi4 fp32"),
    "direct_best": (3, "direct height bfloat16 bfloat16 HiFi4 fp32"),
    "direct_fast": (1, "direct block bfloat16 bfloat8_b LoFi fp32"),
    "fused_mish": (3, "direct block bfloat16 bfloat8_b HiFi2 fp32"),
    "fused_quick": (1, "direct height bfloat16 bfloat8_b LoFi fp32"),
}
FUNCTIONS = {
    "mish": F.mish,
    "quick": F.mish,
    "small": F.leaky_relu,
    "gated": lambda x: x * x.sigmoid(),
    "scaled": lambda x: x * 1.37 + 0.61,
    "residual": lambda x: x + x.tanh(),
    "later_add": lambda x: x.exp() + x,
    "silu": F.silu,
    "gelu": F.gelu,
    "hardswish": F.hardswish,
    "max": lambda x: F.max_pool2d(x, 2),
    "average": lambda x: F.avg_pool2d(x, 3, 1),
}
OVERRIDES = {
    **{name: dict(zip(KEYS, row.split(), strict=True)) for name, (_, row) in CONVS.items()},
    "*quick": {"approximate": True},
    "small": {"dtype": "bfloat8_b"},
}


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Branches(nn.ModuleDict):
    def forward(self, x):
        rectified = x.relu()
        return [branch(rectified if name in CONVS else x) for name, branch in self.items()]


@pytest.fixture(scope="module")
def report():
    torch.manual_seed(0)
    convs = {
        name: nn.Conv2d(128, 128, size, padding="same", bias=name != "no_bias") for name, (size, _) in CONVS.items()
    }
    convs |= {name: nn.Sequential(conv, nn.Mish()) for name, conv in convs.items() if name.startswith("fused")}
    network = Branches(convs | {name: Function(function) for name, function in FUNCTIONS.items()})
    x = F.interpolate(torch.randn(1, 128, 8, 8), scale_factor=2, mode="bilinear") * 2
    with port(network, (x,), backend="simulator", overrides=OVERRIDES) as ported:
        return ported.compare(x)


@pytest.mark.parametrize("branch", [*CONVS, *FUNCTIONS])
def test_local_error_is_within_a_factor_of_one_and_a_half(report, branch):
    ops = [op for op in report.ops if op.name.split(".")[0] == branch]
    assert ops
    for op in ops:
        assert op.local_error / 1.5 <= op.emulated_error <= op.local_error * 1.5, op.name
        assert op.verdict != "wrong kernel"

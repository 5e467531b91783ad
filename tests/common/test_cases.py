"""The pools, muls and convs that have gone wrong in other ports. Shapes here are NCHW."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import port

pytestmark = pytest.mark.usefixtures("seeded")

SHARDS = ("height", "width", "block")
MULS = [
    ([4, 12, 64, 64], [12, 1, 1]),
    ([4, 16, 64, 64], [16, 1, 1]),
    ([64, 3, 64, 64], [3, 1, 1]),
    ([64, 4, 64, 64], [4, 1, 1]),
    ([16, 6, 64, 64], [6, 1, 1]),
    ([16, 8, 64, 64], [8, 1, 1]),
    ([16, 1], [1, 1, 32]),
    ([1], [1]),
    ([0], []),
    ([0, 1], [0, 1]),
    ([], [0, 1]),
    ([], [1, 1, 768]),
    ([], [1, 24, 768]),
    ([], [3234, 1]),
    ([], [8732, 1]),
]


def held_exactly(*shape):
    return torch.randn(shape).bfloat16().float()


@pytest.mark.parametrize("shard", SHARDS)
def test_spp_pools_are_exact(check_port, network, shard):
    # Each pool has its own input: pools of one tensor would be chained into three of 5x5.
    pools = network(lambda _, *xs: [F.max_pool2d(x, k, 1, k // 2) for x, k in zip(xs, (5, 9, 13), strict=True)])
    inputs = tuple(-held_exactly(1, 512, 10, 10).abs() for _ in range(3))
    plan = check_port(pools, inputs, {"*": {"shard": shard}}, exact=True)
    assert [row.shard for row in plan.layers.values()] == [shard] * 3


@pytest.mark.parametrize("kernel", ["direct", "ttnn"])
@pytest.mark.parametrize("shard", SHARDS)
def test_pools_are_exact_after_a_block_sharded_conv(program_backend, network, shard, kernel):
    def forward(self, x):
        x = self.conv(x)
        return x, [F.max_pool2d(x, k, 1, k // 2) for k in (13, 9, 5)]

    module, x = network(forward, conv=nn.Conv2d(64, 512, 1)), torch.randn(1, 64, 10, 10)
    overrides = {"conv": {"shard": "block", "kernel": kernel}, "max_pool2d*": {"shard": shard}}
    with port(module, (x,), backend=program_backend, overrides=overrides) as ported:
        fed, pooled = ported(x)
    assert fed.std() > 0.3
    for size, actual in zip((13, 9, 5), pooled, strict=True):
        assert torch.equal(actual, F.max_pool2d(fed, size, 1, size // 2))


def both_orders(_, *xs):
    return [product for a, b in zip(xs[::2], xs[1::2], strict=True) for product in (a * b, b * a)]


def test_muls_broadcast_as_torch_does(check_port, network):
    module = network(lambda self, empty, *xs: [empty * 0.5, 0.5 * empty, *both_orders(self, *xs)])
    check_port(module, (torch.empty(0), *(held_exactly(*shape) for pair in MULS for shape in pair)), min_pcc=0.9999)


@pytest.mark.parametrize("shard", SHARDS)
def test_muls_take_sharded_operands(check_port, network, shard):
    # Width and block sharding split channels, of which the cases above have too few.
    shapes = [([2, 96, 20, 12], [96, 1, 1]), ([1, 512, 10, 10], [1, 512, 10, 10]), ([40, 256], [])]
    shapes += [pair for pair in MULS if shard == "height" and all(map(all, pair))]
    module = network(lambda self, *xs: both_orders(self, *(F.relu(x) if x.shape[1:2] > (32,) else x for x in xs)))
    inputs = tuple(held_exactly(*shape) for pair in shapes for shape in pair)
    plan = check_port(module, inputs, {"mul": {"shard": shard}, "mul@*": {"shard": shard}}, min_pcc=0.9999)
    assert plan.layers["mul"].shard == plan.layers["mul@4"].shard == shard


def conv(inputs, outputs):
    return nn.Conv2d(inputs, outputs, 3, padding=1)


CONVS = {
    "input and halo do not fit together": (lambda: conv(64, 32), (64, 480, 640), {}),
    "the same in ttnn's conv": (lambda: conv(64, 32), (64, 480, 640), {"kernel": "ttnn"}),
    "buffers over a tensor": (lambda: conv(128, 64), (128, 128, 128), {"kernel": "ttnn"}),
    "transposed": (lambda: nn.ConvTranspose2d(64, 32, 2, 2), (64, 240, 320), {}),
    "tie, by height": (lambda: conv(256, 128), (256, 128, 128), {"shard": "height"}),
    "tie, by block": (lambda: conv(256, 128), (256, 128, 128), {"shard": "block", "kernel": "ttnn"}),
    "relu, block and act_block_h": (
        lambda: nn.Sequential(conv(128, 256), nn.ReLU()),
        (128, 32, 32),
        {"shard": "block", "act_block_h": 64},
    ),
    "the same three in ttnn's conv": (
        lambda: nn.Sequential(conv(128, 256), nn.ReLU()),
        (128, 32, 32),
        {"kernel": "ttnn", "shard": "block", "act_block_h": 64},
    ),
    "last conv": (lambda: nn.Conv2d(32, 1, 1), (32, 480, 640), {"fidelity": "LoFi", "dtype": "bfloat8_b"}),
}


@pytest.mark.slow
@pytest.mark.parametrize("case", CONVS)
def test_convs_plan_and_match(check_port, network, case):
    make, shape, keys = CONVS[case]
    overrides = {"layer": keys} if keys else None
    check_port(network(lambda self, x: self.layer(x), layer=make()), (torch.randn(1, *shape),), overrides)


@pytest.mark.slow
def test_a_conv_fits_beside_live_tensors(check_port, network):
    def forward(self, x, skip):
        skip = F.relu(skip)
        return self.conv(x), skip * 2, skip + 1

    inputs = torch.randn(1, 256, 120, 160), torch.randn(1, 64, 480, 640)
    plan = check_port(network(forward, conv=conv(256, 128)), inputs, {"conv": {"act_block_h": 32}})
    assert plan.layers["conv"].act_block_h == 32


@pytest.mark.parametrize("shard", SHARDS)
def test_a_sharded_concat_is_exact(check_port, network, shard):
    module = network(lambda _, a, b: torch.cat([F.relu(a), F.relu(b)], 1))
    inputs = held_exactly(1, 96, 20, 20), held_exactly(1, 160, 20, 20)
    check_port(module, inputs, {"*": {"shard": shard}}, exact=True)

"""ttport's own kernels against torch. They run for real under --backend simulator or card."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import port
from ttport.common.bench.benchmark import estimated_fps
from ttport.common.kernels.bands.frame import Bands, output_pixels
from ttport.common.machine.windows import Geometry

pytestmark = pytest.mark.usefixtures("seeded")

GEOMETRIES = [
    ((1, 3, 37, 45), dict(out_channels=32, kernel_size=7, stride=2, padding=3)),
    ((3, 16, 9, 7), dict(out_channels=96, kernel_size=3, padding=1)),
    ((2, 40, 15, 13), dict(out_channels=72, kernel_size=3, stride=2, padding=1, bias=False)),
    ((1, 64, 17, 19), dict(out_channels=64, kernel_size=3, padding=2, dilation=2)),
    ((1, 48, 12, 12), dict(out_channels=48, kernel_size=5, padding=2, groups=48)),
    ((2, 64, 11, 11), dict(out_channels=128, kernel_size=1, stride=2)),
    ((1, 32, 20, 23), dict(out_channels=64, kernel_size=(2, 4), stride=(1, 3))),
    ((5, 288, 1, 1), dict(out_channels=1000, kernel_size=1)),
]


@pytest.mark.parametrize("keys", [{}, {"shard": "interleaved", "weights_dtype": "bfloat16", "fidelity": "HiFi3"}])
def test_direct_conv_geometries(check_port, network, keys):
    convs = nn.ModuleList(nn.Conv2d(shape[1], **options) for shape, options in GEOMETRIES)
    module = network(lambda self, *xs: [conv(x) for conv, x in zip(self.convs, xs, strict=True)], convs=convs)
    inputs = tuple(torch.randn(shape) for shape, _ in GEOMETRIES)
    check_port(module, inputs, {"*": {"kernel": "direct", **keys}}, min_pcc=0.9998)


@pytest.mark.parametrize(
    "shards", [("height", "block", "width"), ("block", "width", "height"), ("width", "height", "block")]
)
def test_direct_conv_fuses_across_shardings(check_port, network, shards):
    def forward(self, x):
        a = F.silu(self.a(x))
        b = F.relu(self.b(a) + a)
        return F.mish(self.c(torch.cat([a, x, b], 1))) + b

    layers = {
        name: nn.Conv2d(channels, 128, 3, padding=1) for name, channels in zip("abc", (24, 128, 280), strict=True)
    }
    overrides = {name: {"shard": shard} for name, shard in zip("abc", shards, strict=True)}
    overrides["silu"] = overrides["a"]  # On more cores it would be quicker apart.
    plan = check_port(network(forward, **layers), (torch.randn(2, 24, 7, 9),), overrides, min_pcc=0.9998)
    assert list(plan.layers) == ["a", "b", "c"]


@pytest.mark.parametrize("shard", ["height", "block", "width", "interleaved"])
def test_the_direct_pool_is_exact_on_negative_values(check_port, network, shard):
    """Zeros as padding would win every window at the edge."""
    pools = nn.ModuleList(
        [nn.MaxPool2d(2), nn.MaxPool2d(3, 2, 1), nn.MaxPool2d(5, 1, 2), nn.MaxPool2d((2, 3), (3, 4), ceil_mode=True)]
    )
    module = network(lambda self, x: [pool(x) for pool in self.pools], pools=pools)
    x = -1 - torch.rand(2, 264, 11, 14).bfloat16()
    check_port(module, (x.float(),), {"pools": {"kernel": "direct", "shard": shard}}, exact=True)


@pytest.mark.parametrize("shard", ["height", "block"])
def test_a_transposed_conv_is_one_layer(check_port, shard):
    module = nn.Sequential(nn.ConvTranspose2d(48, 64, 2, 2))
    plan = check_port(module, (torch.randn(2, 48, 7, 9),), {"0": {"shard": shard}}, min_pcc=0.9998)
    assert list(plan.layers) == ["0"]


def test_grouped_convs_skip_the_zeros_between_groups(check_port):
    convs = [nn.Conv2d(144, 144, 3, 2, 1, groups=144), nn.Conv2d(144, 192, 1), nn.Conv2d(192, 192, 3, 1, 1, groups=8)]
    check_port(nn.Sequential(*convs), (torch.randn(2, 144, 15, 14),), min_pcc=0.9997)
    x, grouped, dense = torch.randn(1, 512, 28, 28), *(nn.Conv2d(512, 512, 3, groups=n) for n in (512, 1))
    quick, slow = (estimated_fps(port(conv, (x,), backend="emulator", min_pcc=None)) for conv in (grouped, dense))
    assert quick > 2 * slow


def test_a_gate_is_part_of_its_conv(check_port, network):
    module = network(lambda self, x: self.gate(x).sigmoid() * x, gate=nn.Conv2d(64, 64, 1))
    assert list(check_port(module, (torch.randn(1, 64, 40, 52),), min_pcc=0.9998).layers) == ["gate"]


@pytest.mark.parametrize(
    "keys",
    [
        {"shard": "block", "grid": "4x16"},
        {"shard": "block", "grid": "2x32"},
        {"shard": "height", "grid": 1, "act_block_h": 128, "fidelity": "LoFi"},
    ],
    ids=["stacked twice", "stacked four times", "tall blocks"],
)
def test_direct_conv_grids_and_blocks(check_port, keys):
    conv = nn.Conv2d(32, 1024 if keys["shard"] == "block" else 32, 3, padding=1)
    check_port(nn.Sequential(conv), (torch.randn(1, 32, 16, 16),), {"0": keys}, min_pcc=0.999)


def test_attention_multiplies_two_computed_tensors(check_port, network):
    def forward(self, x):
        query, key, value = self.qkv(x).view(2, 2, 128, -1).split([32, 32, 64], 2)
        weights = (query.mT @ key * 0.17).softmax(-1)
        return (value @ weights.mT).view(x.shape)

    check_port(network(forward, qkv=nn.Conv2d(128, 256, 1)), (torch.randn(2, 128, 7, 6),))


def test_norms_and_shuffles(check_port):
    norms = [nn.GroupNorm(4, 48), nn.InstanceNorm2d(48, affine=True), nn.PixelShuffle(2), nn.ChannelShuffle(3)]
    check_port(nn.Sequential(nn.Conv2d(3, 48, 3), *norms, nn.LayerNorm(20)), (torch.randn(2, 3, 14, 12),))


def test_argmax_and_transposition_are_exact(program_backend, network):
    """bfloat16 has many ties among a thousand values, and cannot count beyond 256."""
    module = network(lambda _, x: (x.argmax(1), x[:, :21].argmax(1), x.amax((2, 3)), x.transpose(1, 3).relu()))
    x = torch.randn(2, 1000, 3, 4).bfloat16().float()
    with port(module, (x,), backend=program_backend) as ported:
        torch.testing.assert_close(ported(x), module(x), rtol=0, atol=0)


def test_upright_bands_cover_an_image_whose_last_band_is_narrow(check_port):
    bands = Bands(Geometry(1, (16, 44), (3, 3), (1, 1), (1, 1, 1, 1), (1, 1)), share=352, pixels=64)
    assert bands.can_be_upright
    pixels = output_pixels(bands._replace(upright=True))
    assert sorted(pixels[pixels >= 0]) == list(range(16 * 44))
    overrides = {"*": {"shard": "height", "grid": 2, "act_block_h": 64}}
    check_port(nn.Conv2d(32, 32, 3, padding=1), (torch.randn(1, 32, 16, 44),), overrides, min_pcc=0.9998)


def test_a_packed_input_loses_only_what_is_small_beside_its_neighbours(program_backend):
    conv, x = nn.Conv2d(32, 32, 1, bias=False), torch.full((1, 32, 4, 4), 2.0**-10)
    conv.weight.data, x[:, 0] = torch.eye(32)[..., None, None], 1
    overrides = {"0": {"input_dtype": "bfloat8_b"}}
    with port(nn.Sequential(conv), (x,), backend=program_backend, overrides=overrides, min_pcc=None) as ported:
        expected = x.clone()
        expected[:, 1:16] = 0  # These share channel 0's exponent.
        torch.testing.assert_close(ported(x), expected, rtol=2**-6, atol=0)


def test_a_factor_on_an_exponential_goes_into_the_conv(check_port, network):
    anchors = torch.linspace(10, 400, 6).view(1, 6, 1, 1)
    module = network(lambda self, x: self.conv(x).exp() * anchors, conv=nn.Conv2d(32, 6, 1))
    assert list(check_port(module, (torch.randn(1, 32, 9, 9),), min_pcc=0.9998).layers) == ["conv"]


def test_a_large_bias_keeps_its_small_neighbours(program_backend):
    conv = nn.Conv2d(32, 32, 1)
    with torch.no_grad():
        conv.weight.zero_()
        conv.bias.copy_(torch.logspace(-2, 1, 32) * (-1) ** torch.arange(32))
    x = torch.randn(1, 32, 4, 4)
    with port(nn.Sequential(conv), (x,), backend=program_backend, preset="fast") as ported:
        torch.testing.assert_close(ported(x), conv(x).detach(), rtol=2**-8, atol=0)


@pytest.fixture(scope="module")
def activations(program_backend, network):
    """Each function's exact and actual results, over the usual range and far beyond."""
    functions = {
        "mish": F.mish,
        "quick mish": F.mish,
        "leaky_relu": lambda x: F.leaky_relu(x, 0.1),
        "steep leaky_relu": lambda x: F.leaky_relu(x, -2.0),
        "relu6": F.relu6,
        **{f.__name__: f for f in (F.hardswish, F.hardsigmoid, F.silu, F.gelu, F.elu, torch.sigmoid, torch.tanh)},
    }
    far = torch.tensor([20, 40, 90, 300, 1e4])
    x = torch.cat([torch.linspace(-12, 12, 8192 - 10), far, -far]).view(1, 32, 16, 16).bfloat16().float()
    module = network(lambda _, x: {name: function(x) for name, function in functions.items()})
    with port(module, (x,), backend=program_backend, overrides={"mish@2": {"approximate": True}}) as ported:
        return module(x), ported(x)


@pytest.mark.parametrize(
    "name", ["mish", "relu6", "hardswish", "hardsigmoid", "silu", "gelu", "elu", "sigmoid", "tanh"]
)
def test_activations_are_right_to_bfloat16(activations, name):
    expected, actual = activations
    torch.testing.assert_close(actual[name], expected[name], rtol=2**-7, atol=2e-3)


@pytest.mark.parametrize("name", ["leaky_relu", "steep leaky_relu"])
def test_leaky_relu_has_its_slope(activations, name):
    expected, actual = activations
    torch.testing.assert_close(actual[name], expected[name], rtol=2**-8, atol=0)


def test_quick_mish_is_within_0_08_everywhere(activations):
    expected, actual = activations
    assert 0.01 < (actual["quick mish"] - expected["quick mish"]).abs().max() < 0.08

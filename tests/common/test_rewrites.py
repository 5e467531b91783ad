import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from ttport import port
from ttport.common.graph.trace import trace
from ttport.common.planner import rewriting

pytestmark = pytest.mark.usefixtures("seeded")


def norm(channels):
    layer = nn.BatchNorm2d(channels)
    for tensor in (layer.weight, layer.bias, layer.running_mean):
        nn.init.normal_(tensor)
    nn.init.uniform_(layer.running_var, 0.5, 2)
    return layer


CASES = {
    "fold_batch_norm": (lambda self, x: self.norm(self.conv(x)), ["conv"]),
    "fuse_relu": (lambda self, x: F.relu(self.conv(x)), ["conv"]),
    "chain_pools": (lambda _, x: sum(F.max_pool2d(x, k, 1, k // 2) * k for k in (13, 5, 9)), None),
    "fold_select_into_producer": (lambda self, x: self.conv(x)[:, 3:7], ["slice"]),
    "fold_select_into_user": (lambda self, x: self.half_conv(x[:, 8:]), ["half_conv"]),
    "fuse_concat": (lambda self, x: self.wide(torch.cat([x, x], 1)), ["wide"]),
    "split_concat_conv": (lambda self, x: self.wide(torch.cat([x, x], 1)), ["wide.first", "wide.second", "wide.sum"]),
    "fuse_elementwise": (lambda _, x: (x.sigmoid() * x).tanh(), ["tanh"]),
    "fuse_activation": (lambda self, x: x + self.conv(x), ["conv"]),
    "fuse_shuffle": (lambda self, x: self.up(x), ["up"]),
    "fold_scale_into_exp": (lambda self, x: self.conv(x).exp() * torch.arange(1.0, 17).view(16, 1, 1), ["conv", "mul"]),
}


def test_every_optional_rewrite_has_a_case():
    assert set(CASES) == set(rewriting.OPTIONAL)


@pytest.mark.parametrize("name", CASES)
def test_a_rewrite_applies_and_keeps_the_result(network, name):
    forward, layers = CASES[name]
    convs = {key: nn.Conv2d(width, 16, 3, padding=1) for key, width in (("conv", 16), ("half_conv", 8), ("wide", 32))}
    module, x = (
        network(forward, norm=norm(16), up=nn.ConvTranspose2d(16, 32, 2, 2), **convs),
        torch.randn(2, 16, 10, 10),
    )
    graph = rewriting.rewritten(trace(module, (x,)), [name])
    torch.testing.assert_close(graph(x), module(x), atol=1e-4, rtol=1e-4)
    if layers:
        assert [op.name for op in graph.layers] == layers
    else:
        assert [op.kernel for op in graph.layers if op.kind == "max_pool"] == [(5, 5)] * 3


def test_a_rewrite_that_would_defeat_an_override_is_skipped(network):
    module, x = network(lambda self, x: F.mish(self.conv(x)), conv=nn.Conv2d(32, 64, 3)), torch.zeros(1, 32, 10, 10)

    def layers(overrides):
        return port(module, (x,), backend="emulator", overrides=overrides).plan.layers

    assert list(layers({"mish": {"shard": "block"}})) == ["conv"]
    assert list(layers({"conv": {"double_buffer": False}})) == ["conv", "mish"]
    assert [row.shard for row in layers({"conv": {"shard": "height"}, "mish": {"shard": "block"}}).values()] == [
        "height",
        "block",
    ]


KINDS = ("conv", "norm", "relu", "mish", "pool", "add", "mul", "cat", "slice", "down_up", "scale")


class RandomNetwork(nn.Module):
    """Each step reads earlier tensors, all of which have one height and width."""

    def __init__(self, steps):
        super().__init__()
        self.steps, self.layers, widths = [], nn.ModuleList(), [5]
        for kind, first, second, size in steps:
            first, second = len(widths) - 1 - first % len(widths), second % len(widths)
            width, layer = widths[first], nn.Identity()
            if kind in ("add", "mul") and widths[second] != width:
                second = first
            if kind == "conv":
                layer, width = nn.Conv2d(width, 4 * size, 1 + size % 2 * 2, padding=size % 2), 4 * size
            elif kind == "down_up":
                layer = nn.Sequential(nn.AvgPool2d(2), nn.ConvTranspose2d(width, width, 2, 2))
            elif kind == "norm":
                layer = norm(width)
            widths.append({"cat": width + widths[second], "slice": width - width // 3}.get(kind, width))
            self.layers.append(layer)
            self.steps.append((kind, first, second, size))

    def forward(self, x):
        made = [x]
        for (kind, first, second, size), layer in zip(self.steps, self.layers, strict=True):
            made.append(self.step(kind, layer(made[first]), made[second], size))
        return made[-1], made[len(made) // 2]

    @staticmethod
    def step(kind, a, b, size):
        functions = {
            "relu": lambda: F.relu(a),
            "mish": lambda: F.mish(a),
            "pool": lambda: F.max_pool2d(a, 2 * size + 1, 1, size),
            "add": lambda: b + a,
            "mul": lambda: a * b.tanh(),
            "cat": lambda: torch.cat([a, b], 1),
            "slice": lambda: a[:, a.shape[1] // 3 :],
            "scale": lambda: a * 0.5 - size,
        }
        return functions.get(kind, lambda: a)()


STEPS = st.tuples(
    st.sampled_from(KINDS + ("conv",) * 3), st.sampled_from([0, 0, 0, 1, 2]), st.integers(0, 9), st.integers(1, 4)
)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(STEPS, min_size=4, max_size=12), st.sets(st.sampled_from(rewriting.OPTIONAL), max_size=2))
def test_random_graphs_keep_their_result(steps, left_out):
    module, x = RandomNetwork(steps).eval(), torch.randn(2, 5, 6, 8)
    graph = rewriting.rewritten(trace(module, (x,)), set(rewriting.OPTIONAL) - left_out)
    torch.testing.assert_close(graph(x), module(x), atol=1e-3, rtol=1e-3)

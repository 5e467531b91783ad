"""Every override is honoured or refused."""

import pytest
import torch
from torch import nn
from ttport import InputError, port
from ttport.cli.networks import load_network
from ttport.cli.options import parse_overrides
from ttport.common.settings import Settings

X = (torch.randn(1, 32, 16, 16),)
PRECISE = {"weights_dtype": "bfloat16"}


@pytest.fixture
def twice(network):
    """`conv` is called twice, and so is `block`, which holds a conv too."""

    def forward(self, x):
        return self.block(self.block(self.conv(self.pool(self.conv(x)))))

    return network(forward, conv=nn.Conv2d(32, 32, 1), pool=nn.MaxPool2d(2), block=nn.Sequential(nn.Conv2d(32, 32, 1)))


def precise(module, overrides):
    layers = port(module, X, backend="emulator", overrides=overrides, min_pcc=None).plan.layers
    return [name for name, row in layers.items() if row.weights_dtype == "bfloat16"]


@pytest.mark.parametrize(
    ("glob", "reached"),
    [
        ("conv", ["conv", "conv@2"]),
        ("conv@1", ["conv"]),
        ("conv@2", ["conv@2"]),
        ("conv@*", ["conv@2"]),
        ("block", ["block.0", "block.0@2"]),
        ("block.0", ["block.0", "block.0@2"]),
        ("*.0", ["block.0", "block.0@2"]),
    ],
)
def test_a_modules_name_reaches_every_call(twice, glob, reached):
    assert precise(twice, {glob: PRECISE}) == reached


def test_the_last_of_several_assignments_wins(twice):
    assignments = ["conv.fidelity=LoFi", "*.weights_dtype=bfloat8_b", "conv.weights_dtype=bfloat16"]
    assert precise(twice, parse_overrides(assignments)) == ["conv", "conv@2"]


@pytest.mark.parametrize("backend_", ["emulator", "reference"])
@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"conv@3": PRECISE}, "No layer matches 'conv@3'"),
        ({"pool": {"act_block_h": 32}}, "'pool' has 'act_block_h'"),
        ({"conv": {"approximate": True}}, "'conv' has 'approximate'"),
        ({"conv": {}}, "sets no key"),
    ],
)
def test_a_key_that_a_layer_lacks_is_refused(twice, backend_, overrides, message):
    with pytest.raises(InputError, match=message):
        port(twice, X, backend=backend_, overrides=overrides)


@pytest.mark.parametrize(("key", "most"), [("spill", 0), ("slices", 8)])
def test_a_count_that_a_layer_cannot_use_is_refused(twice, key, most):
    assert getattr(port(twice, X, backend="emulator", overrides={"pool": {key: most}}).plan.layers["pool"], key) == most
    with pytest.raises(InputError, match=f"{key} = {most + 1} cannot hold. Its layers take {most} at most"):
        port(twice, X, backend="emulator", overrides={"pool": {key: most + 1}}).__enter__()


def test_one_module_is_no_way_round_the_check(said):
    unet = load_network("unet", None, "64", 1)
    for overrides in ({"pool1": {"act_block_h": 32}}, {"pol1": {"shard": "height"}}):
        with pytest.raises(InputError, match="No layer"):
            unet.port(Settings("emulator", overrides=overrides), "pool1").__enter__()
    unet.port(Settings("emulator", overrides={"pool2": {"shard": "height"}}), "pool1").__enter__()
    assert said[0].startswith("Not all overrides bear on pool1. No layer matches 'pool2'.")

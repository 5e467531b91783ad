"""The UNet, module by module, on a card if there is one, else on the emulator or the chosen --backend."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from ttport import port
from ttport.cli.networks import load_network
from ttport.common.graph.ops import Conv
from ttport.common.metrics import pcc
from ttport.common.settings import Settings

LEVELS = (1, 2, 3, 4)


@pytest.fixture(scope="module")
def unet(pytestconfig):
    return load_network("unet", pytestconfig.getoption("--weights"), pytestconfig.getoption("--size"), 1)


def agreement(network, settings, module=None):
    with network.port(settings, module) as ported, torch.no_grad():
        return pcc(ported.module(*ported.example_inputs), ported(*ported.example_inputs))


@pytest.mark.parametrize("level", LEVELS)
def test_ttnn_encoder(unet, model_settings, level, measured):
    assert measured(agreement(unet, model_settings, f"encoder{level}")) >= 0.999


def test_ttnn_bottleneck(unet, model_settings, measured):
    assert measured(agreement(unet, model_settings, "bottleneck")) >= 0.999


@pytest.mark.parametrize("level", LEVELS)
def test_ttnn_decoder(unet, model_settings, level, measured):
    assert measured(agreement(unet, model_settings, f"decoder{level}")) >= 0.999


def test_ttnn_classifier(unet, model_settings, measured):
    assert measured(agreement(unet, model_settings, "conv")) >= 0.999


def test_ttnn_unet(unet, model_settings, measured):
    assert measured(agreement(unet, model_settings)) >= 0.999


@pytest.fixture(scope="module")
def full_size(pytestconfig):
    return load_network("unet", pytestconfig.getoption("--weights"), "480x640", 1)


@pytest.fixture
def e150(settings):
    if settings.backend == "card":
        pytest.skip("no card runs the e150's plans")
    return replace(settings, target="e150")


@pytest.mark.slow
def test_ttnn_unet_on_the_e150(full_size, e150, measured):
    assert measured(agreement(full_size, e150)) >= 0.999


@pytest.mark.slow
def test_unet_brain_conv(full_size, e150):
    """Each conv at 480x640 by itself, on its real input, at LoFi and with bfloat8_b weights and outputs."""
    convs = {
        name: layer for name, layer in full_size.port(Settings()).module.named_modules() if isinstance(layer, nn.Conv2d)
    }
    assert len(convs) == 19
    keys = {"fidelity": "LoFi", "weights_dtype": "bfloat8_b", "dtype": "bfloat8_b"}
    inputs = [full_size.port(Settings(), name).example_inputs[0] for name in convs]

    class Each(nn.ModuleList):
        def forward(self, *xs):
            return [conv(x) for conv, x in zip(self, xs, strict=True)]

    with port(Each(convs.values()), inputs, "e150", e150.backend, {"*": keys}) as ported, torch.no_grad():
        assert all(
            ported.plan.layers[op.name].dtype == "bfloat8_b" for op in ported.graph.layers if isinstance(op, Conv)
        )
        found = {
            name: pcc(conv(x), y) for (name, conv), x, y in zip(convs.items(), inputs, ported(*inputs), strict=True)
        }
    assert min(found.values()) >= 0.99, found

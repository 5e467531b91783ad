"""YOLOv4, module by module, on a card if there is one, else on the emulator or the chosen --backend."""

from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.utils._pytree import tree_leaves
from ttport import port
from ttport.cli.networks import load_network
from ttport.common.metrics import pcc
from ttport.common.plans.plan import read_plan
from ttport.common.settings import Settings
from ttport.yolov4.darknet.formats import write_weights
from ttport.yolov4.device import TtYolov4
from ttport.yolov4.reference import flatten
from ttport.yolov4.weights import load_yolo


@pytest.fixture(scope="module")
def yolo(pytestconfig):
    return load_network(
        "yolov4", pytestconfig.getoption("--weights") or "synthetic", pytestconfig.getoption("--size"), 1
    )


@pytest.fixture(scope="module")
def tiny(shared_data):
    darknet = shared_data / "darknet"
    return load_network("yolov4-tiny", str(darknet / "yolov4-tiny.weights"), None, 1, darknet / "dog.jpg")


def both(ported):
    with ported, torch.no_grad():
        return ported.module(*ported.example_inputs), ported(*ported.example_inputs)


def worst(ported):
    return min(map(pcc, *map(tree_leaves, both(ported))))


def boxes_and_scores(ported):
    return tuple(map(pcc, *map(flatten, both(ported))))


class Logits(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x):
        return self.network.logits(x)


def head_logits(network, settings):
    logits = Logits(network.port(Settings()).module)
    return worst(port(logits, network.inputs, backend=settings.backend, overrides=settings.overrides, min_pcc=None))


def test_ttnn_downsample1(yolo, model_settings, measured):
    assert measured(worst(yolo.port(model_settings, "down1"))) >= 0.99


def test_ttnn_downsample2(yolo, model_settings, measured):
    assert measured(worst(yolo.port(model_settings, "down2"))) >= 0.99


def test_ttnn_downsample3(yolo, model_settings, measured):
    assert measured(worst(yolo.port(model_settings, "down3"))) >= 0.99


def test_ttnn_downsample4(yolo, model_settings, measured):
    assert measured(worst(yolo.port(model_settings, "down4"))) >= 0.99


def test_ttnn_downsample5(yolo, model_settings, measured):
    assert measured(worst(yolo.port(model_settings, "down5"))) >= 0.99


def test_ttnn_neck(yolo, model_settings, measured):
    assert measured(worst(yolo.port(model_settings, "neck"))) >= 0.99


def test_ttnn_head(yolo, model_settings, measured):
    assert measured(worst(yolo.port(model_settings, "head"))) >= 0.99


def test_ttnn_yolov4(yolo, model_settings, measured):
    boxes, scores = map(measured, boxes_and_scores(yolo.port(model_settings)), ("box PCC", "score PCC"))
    assert boxes >= 0.999
    assert scores >= 0.99


@pytest.mark.slow
def test_head_logits(yolo, settings):
    assert head_logits(yolo, settings) >= 0.97


@pytest.mark.slow
def test_bfloat16_weights(yolo, settings):
    settings = replace(settings, overrides={"*": {"weights_dtype": "bfloat16"}})
    assert min(*boxes_and_scores(yolo.port(settings)), head_logits(yolo, settings)) >= 0.99


def test_the_fast_preset(yolo, settings):
    assert boxes_and_scores(yolo.port(replace(settings, preset="fast")))[1] >= 0.9


def test_the_trained_tiny_model(tiny, settings):
    assert min(*boxes_and_scores(tiny.port(settings)), head_logits(tiny, settings)) >= 0.99


def test_boxes_are_decoded_to_within_a_pixel(settings):
    ported = load_network("yolov4", "synthetic", "640", 1).port(settings, "decode")
    logits = tuple(x.bfloat16().float() for x in ported.example_inputs)
    with ported:
        expected, actual = flatten(ported.module(*logits))[0], flatten(ported(*logits))[0]
    assert expected.max() > 640
    assert (expected - actual).abs().max() < 1


@pytest.mark.parametrize("model", ["yolov4-tiny", "yolov4"])
def test_the_weights_that_a_plan_was_made_for_keep_it(model, shared_data, said):
    weights = str(shared_data / "darknet/yolov4-tiny.weights") if model == "yolov4-tiny" else "synthetic"
    planning = load_network(model, weights, None, 1).port(Settings("emulator")).planning
    assert planning.rows == read_plan(planning.source).layers
    assert all("beside the weights" in message for message in said)


def test_a_users_own_weights_get_the_precision_that_they_need(shared_data, tmp_path):
    """The published network, but for one channel that is scaled up in one layer and down again in the next."""
    network = load_yolo("yolov4-tiny", str(shared_data / "darknet/yolov4-tiny.weights"))
    with torch.no_grad():
        for parameter in network.down1.norm.parameters():
            parameter[[0, 16]] *= 200
        network.get_submodule(f"{network.layers()[1]}.conv").weight[:, [0, 16]] /= 200
    write_weights(network, tmp_path / "own.weights")
    own = load_network("yolov4-tiny", str(tmp_path / "own.weights"), None, 1, shared_data / "darknet/dog.jpg")
    assert boxes_and_scores(own.port(Settings("emulator", min_pcc=None)))[1] < 0.9
    ported = TtYolov4(load_yolo("yolov4-tiny", str(tmp_path / "own.weights")), settings=Settings("emulator"))
    assert ported.precision.raised["down1.conv"]["weights_dtype"] == "bfloat16"
    assert pcc(flatten(network(*own.inputs))[1], flatten(ported(*own.inputs))[1]) > 0.999

"""Trained timm classifiers, ported on one photo with default settings and judged on forty others."""

from statistics import median

import pytest
import timm
import torch
from PIL import Image
from ttport import port
from ttport.common.bench.benchmark import estimated_fps
from ttport.common.metrics import pcc

pytestmark = pytest.mark.slow


USUAL = ["resnet18.a1_in1k", "resnet50.a1_in1k", "mobilenetv2_100.ra_in1k", "mobilenetv3_small_100.lamb_in1k"]
OTHER_FAMILIES = ["efficientnet_b0.ra_in1k", "convnext_atto.d2_in1k", "densenet121.ra_in1k", "regnety_002.pycls_in1k"]


@pytest.fixture
def trained(request, shared_data):
    try:
        module = timm.create_model(request.param, pretrained=True).eval()
    except OSError:
        pytest.skip(f"needs timm/{request.param} from Hugging Face")
    transform = timm.data.create_transform(**timm.data.resolve_data_config({}, model=module))
    paths = sorted((shared_data / "coco/val2017").glob("*.jpg"))[:41]
    return module, [transform(Image.open(path).convert("RGB"))[None] for path in paths]


@pytest.mark.parametrize("trained", OTHER_FAMILIES, indirect=True)
def test_other_families_hold(trained, measured):
    module, (example, *others) = trained
    with port(module, (example,), backend="emulator") as ported, torch.no_grad():
        found = [pcc(module(x), ported(x)) for x in others[:15]]
    assert measured(median(found), "median PCC") >= 0.99


@pytest.mark.parametrize("trained", USUAL, indirect=True)
def test_other_photos_hold_too_at_little_cost(trained, measured):
    module, (example, *others) = trained
    with port(module, (example,), backend="emulator") as ported, torch.no_grad():
        found = [pcc(module(x), ported(x)) for x in others]
    assert measured(median(found), "median PCC") >= 0.99
    assert measured(min(found), "lowest PCC") >= 0.98
    unchecked = port(module, (example,), backend="emulator", min_pcc=None)
    assert measured(estimated_fps(unchecked) / estimated_fps(ported), "estimated time, times that unchecked:") <= 1.1

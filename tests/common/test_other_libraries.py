"""Other libraries' networks, whole and with default settings. Their weights are seeded, and their inputs small."""

import pytest
import torch
import torchvision
from torch import nn

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("seeded")]

# One of each family, with its input's side.
TORCHVISION = {
    "alexnet": 96,
    "convnext_tiny": 32,
    "densenet121": 32,
    "efficientnet_b0": 32,
    "efficientnet_v2_s": 32,
    "googlenet": 32,
    "inception_v3": 75,
    "mnasnet0_5": 32,
    "mobilenet_v2": 32,
    "mobilenet_v3_small": 32,
    "regnet_y_400mf": 32,
    "resnet18": 32,
    "resnext50_32x4d": 32,
    "shufflenet_v2_x0_5": 32,
    "squeezenet1_1": 64,
    "vgg11": 32,
    "deeplabv3_mobilenet_v3_large": 32,
    "fcn_resnet50": 32,
    "lraspp_mobilenet_v3_large": 32,
}


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision(check_port, name):
    segments = name in torchvision.models.list_models(torchvision.models.segmentation)
    module = torchvision.models.get_model(name, **({"weights_backbone": None} if segments else {}))
    check_port(module.eval(), (torch.randn(1, 3, TORCHVISION[name], TORCHVISION[name]),), min_pcc=0.99)


@pytest.mark.parametrize("name", ["yolov8n", "yolo11n"])
def test_ultralytics(check_port, name, monkeypatch, tmp_path):
    monkeypatch.setenv("YOLO_OFFLINE", "true")
    monkeypatch.setenv("YOLO_CONFIG_DIR", str(tmp_path))
    tasks = pytest.importorskip("ultralytics.nn.tasks", reason="needs Ultralytics, which `make setup` installs")
    module = tasks.DetectionModel(f"{name}.yaml", verbose=False)
    check_port(module.eval(), (torch.rand(1, 3, 64, 64),), min_pcc=0.99)


@pytest.mark.parametrize("name", ["UNet", "SegResNet"])
def test_monai(check_port, name, monkeypatch):
    # MONAI 1.6 decorates a class with this, which torch 2.16 no longer has.
    monkeypatch.setattr(torch.jit, "interface", lambda kind: kind, raising=False)
    from monai.networks import nets

    if name == "UNet":
        module: nn.Module = nets.UNet(2, 3, 2, (16, 32, 64, 128), (2, 2, 2), num_res_units=2)
    else:
        module = nets.SegResNet(2, in_channels=3)
    check_port(module.eval(), (torch.randn(1, 3, 64, 64),), min_pcc=0.99)


def test_segmentation_models_pytorch(check_port):
    import segmentation_models_pytorch as smp

    check_port(smp.FPN("resnet18", encoder_weights=None).eval(), (torch.randn(1, 3, 64, 64),), min_pcc=0.99)

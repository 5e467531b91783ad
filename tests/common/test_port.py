import copy

import pytest
import torch
import torch.nn.functional as F
import torchvision
from torch import nn
from ttport import InputError, port
from ttport.common import toolchain
from ttport.yolov4.media.samples import sample_input

pytestmark = pytest.mark.usefixtures("seeded")


def imagenet(size=224):
    return torchvision.transforms.functional.normalize(
        sample_input(None, (size, size)), [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
    )


def test_mobilenet_v3_small(check_port):
    module = torchvision.models.mobilenet_v3_small()
    # Without statistics of real inputs, seeded weights shrink every activation to nothing.
    for layer in module.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
            nn.init.ones_(layer.bias)
    with torch.no_grad():
        module(torch.cat([imagenet(), imagenet().flip(2), imagenet().flip(1, 3), -imagenet()]))
    check_port(module.eval(), (imagenet(),), min_pcc=0.99)


def test_ordinary_layers(check_port, network):
    def forward(self, x):
        a, b = self.norm(self.grouped(x)).split([20, 12], 1)
        y = torch.cat([F.interpolate(F.avg_pool2d(a, 2), scale_factor=2), b.sigmoid()], 1)
        y = self.up(y) - 0.5
        return {"map": y, "classes": self.linear(F.adaptive_avg_pool2d(y, 2).flatten(1)), "given": x}

    layers = {"grouped": nn.Conv2d(8, 32, 3, padding=2, dilation=2, groups=4), "norm": nn.BatchNorm2d(32)}
    layers |= {"up": nn.ConvTranspose2d(32, 20, 3, 2, 1, 1), "linear": nn.Linear(80, 10)}
    check_port(network(forward, **layers), (torch.randn(2, 8, 12, 20),))


def test_unsupported_layers_are_listed_at_once(network):
    module = network(lambda self, x: self.act(self.conv(x)).cumsum(1), conv=nn.Conv2d(3, 8, 1), act=nn.Hardshrink())
    with pytest.raises(InputError, match=r"(?s)act: hardshrink.*cumsum: cumsum"):
        port(module, (torch.zeros(1, 3, 4, 4),), backend="emulator")


def test_the_users_module_is_left_unchanged():
    module, x = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)), torch.randn(2, 3, 8, 8)
    before = copy.deepcopy(module.state_dict())
    with port(module, (x,), backend="emulator") as ported:
        ported(x)
    assert module.training
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "gpu"}, "Unknown backend 'gpu'. Choose from: auto, card"),
        ({"backend": "mock", "trace": True}, "mock device crashes when it captures a trace"),
        ({"target": "n15"}, "Did you mean 'n150'"),
        ({"overrides": {"cnov": {"shard": "block"}}}, "No layer matches 'cnov'. Did you mean 'conv'"),
        ({"overrides": {"conv": {"shrad": "block"}}}, "unknown key 'shrad'. Did you mean 'shard'"),
        ({"overrides": {"conv": {"shard": "diagonal"}}}, "'height', 'width', 'block' or 'interleaved'"),
        ({"overrides": {"pool": {"act_block_h": 32}}}, "No layer that matches 'pool' has 'act_block_h'"),
        ({"overrides": {"conv": {"grid": 2, "fold": 1, "act_block_h": 96}}}, "Valid values: 32, 64, 128"),
        ({"overrides": {"pool": {"shard": "width"}}}, "pool: shard = width cannot hold. Valid values: height, block"),
        ({"overrides": {"conv": {"shard": "block", "grid": "1x1"}}}, "grid = 1x1 cannot hold with shard = block"),
        ({"overrides": {"conv": {"kernel": "direct", "accumulate": "none"}}}, "cannot hold with accumulate = none"),
        ({"target": "e150", "overrides": {"conv": {"accumulate": "fp32"}}}, "the e150 has no accumulate = fp32"),
        ({"plan": "missing.toml"}, "Cannot read the plan missing.toml"),
    ],
)
def test_what_cannot_hold_is_refused(network, options, message):
    module = network(
        lambda self, x: self.pool(self.conv(x)), conv=nn.Conv2d(32, 32, 3, padding=1), pool=nn.MaxPool2d(2)
    )
    with pytest.raises(InputError, match=message):
        port(module, (torch.zeros(1, 32, 16, 16),), **{"backend": "emulator", **options}).__enter__()


def test_inputs_must_have_the_ported_shapes():
    with pytest.raises(InputError, match="tuple of tensors"):
        port(nn.ReLU(), torch.zeros(1, 3, 4, 4))
    with pytest.raises(InputError, match=r"ported for inputs of \[\[1, 3, 4, 4\]\], not \[\[3, 1, 4, 4\]\]"):
        port(nn.ReLU(), (torch.zeros(1, 3, 4, 4),), backend="emulator")(torch.zeros(3, 1, 4, 4))


@pytest.mark.mock
@pytest.mark.parametrize(("cards", "message"), [([], "There is no card 0"), (["e150"], "export MODEL --target e150")])
def test_a_card_that_cannot_open_is_never_replaced(monkeypatch, cards, message):
    monkeypatch.setattr(toolchain, "cards", lambda: cards)
    with pytest.raises(InputError, match=message):
        port(nn.ReLU(), (torch.zeros(1, 3, 4, 4),), backend="auto" if cards else "card").__enter__()

"""Short batches, and batches that run in several passes."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import CheckFailed, InputError, load, port
from ttport.common import passes
from ttport.common.bench.benchmark import estimated_fps
from ttport.common.graph.batches import with_images
from ttport.common.graph.trace import trace
from ttport.common.plans.plan import write_plan
from ttport.common.port import Ported
from ttport.common.settings import Settings

pytestmark = pytest.mark.usefixtures("seeded")

SEPARABLE = {
    "a flattened head": lambda x: torch.cat([x.view(4, 8, -1), F.max_pool2d(x, 2).flatten(2)], 2).mT,
    "attention": lambda x: (x.view(4, 2, 4, -1).mT @ x.view(4, 2, 4, -1)).softmax(-1),
    "a norm": lambda x: F.group_norm(x, 2),
    "upsampling": lambda x: F.interpolate(x, scale_factor=2, mode="bilinear"),
    "a constant for each pixel": lambda x: x + torch.arange(36.0).view(6, 6),
    "a joined constant": lambda x: torch.cat([x, torch.ones(4, 3, 6, 6)], 1),
    "the batch size as a number": lambda x: x / len(x),
    "an argmax": lambda x: x.argmax(1),
}
MIXING = {
    "the batch's mean": lambda x: x - x.mean(0),
    "reversed images": lambda x: x.flip(0).relu(),
    "the first image": lambda x: x + x[:1],
    "a constant for each image": lambda x: x * torch.arange(4.0).view(4, 1, 1, 1),
    "images that are no longer first": lambda x: x[:, :4].relu().transpose(0, 1),
    "pairs of images": lambda x: x.flatten(1) @ x.flatten(1).T,
}


@pytest.mark.parametrize("case", SEPARABLE)
@pytest.mark.parametrize("images", [1, 3])
def test_a_graph_for_fewer_images_gives_their_results(network, case, images):
    module, x = network(lambda _, x: SEPARABLE[case](x)), torch.randn(4, 8, 6, 6)
    torch.testing.assert_close(with_images(trace(module, (x,)), 4, images)(x[-images:]), module(x)[-images:])


@pytest.mark.parametrize("case", MIXING)
def test_a_network_that_mixes_images_takes_only_whole_batches(network, case):
    module, x = network(lambda _, x: MIXING[case](x)), torch.randn(4, 8, 6, 6)
    with port(module, (x,), backend="emulator") as ported, pytest.raises(InputError, match="ported for inputs of"):
        ported(x[:3])


@pytest.fixture
def module(network):
    return network(lambda self, x: {"map": self.conv(x), "pooled": x.view(6, 8, -1).amax(2)}, conv=nn.Conv2d(8, 8, 3))


@pytest.fixture
def room_for_two(monkeypatch):
    monkeypatch.setattr(passes, "_TENSORS_SHARE", 8e-5)


def test_each_image_gets_its_own_result_in_any_batch(module, program_backend, room_for_two, said):
    x = torch.randn(6, 8, 10, 10)
    with port(module, (x,), backend=program_backend) as ported:
        assert ported.plan.inputs == ((2, 8, 10, 10),) and "passes of 2" in said[0]
        whole, *others = ported.stream([(x,), (x[:3],), (x[:1],), (x,)])
        assert ported.compare(x[:3]).passed
    torch.testing.assert_close(whole, module(x), atol=0.03, rtol=0.02)
    for found, count in zip(others, (3, 1, 6), strict=True):
        torch.testing.assert_close(found, {name: y[:count] for name, y in whole.items()}, atol=0, rtol=0)


def test_passes_are_saved_and_planned(module, room_for_two, monkeypatch, tmp_path):
    x = torch.randn(6, 8, 10, 10)
    ported = port(module, (x,), backend="emulator")
    ported.save(tmp_path / "net")
    write_plan(ported.planning.plan(), tmp_path / "plan.toml")
    monkeypatch.undo()
    for again in (
        load(tmp_path / "net", "emulator"),
        port(module, (x,), backend="emulator", plan=tmp_path / "plan.toml"),
    ):
        assert again.plan.inputs == ((2, 8, 10, 10),)
        torch.testing.assert_close(again(x[:5]), ported(x[:5]), atol=0, rtol=0)


def test_an_image_that_goes_wrong_in_a_later_pass_is_found(network, room_for_two):
    """bfloat16 loses a small difference between large values, which only the last two images have."""
    module, x = network(lambda _, x: x[:, :4] - x[:, 4:]), torch.randn(6, 8, 10, 10)
    x[4:] += 300
    ported = port(module, (x,), backend="emulator", min_pcc=None)
    assert ported.plan.inputs[0][0] < 4
    assert ported.compare(x[:4]).passed and not ported.compare(x).passed
    with pytest.raises(CheckFailed, match="No formats"):
        port(module, (x,), backend="emulator")


def test_a_part_is_saved_with_its_batch(module, tmp_path):
    x = torch.randn(6, 8, 10, 10)
    part = Ported(nn.Sequential(nn.Conv2d(3, 8, 1), module), (x[:, :3],), Settings("emulator"), part="1")
    part.save(tmp_path / "part")
    torch.testing.assert_close(load(tmp_path / "part", "emulator")(x[:2]), part(x[:2]), atol=0, rtol=0)


def test_the_users_sharding_is_for_the_whole_batch(module, room_for_two):
    ported = port(module, (torch.randn(6, 8, 10, 10),), backend="emulator", overrides={"conv": {"grid": 12}})
    assert ported.plan.inputs == ((6, 8, 10, 10),)


def test_a_batch_that_would_leave_l1_is_no_slower_than_its_frames():
    module = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 64, 3, padding=1), nn.MaxPool2d(8))
    one, eight = (port(module, (torch.zeros(n, 3, 256, 256),), backend="emulator", min_pcc=None) for n in (1, 8))
    assert estimated_fps(eight) >= estimated_fps(one)

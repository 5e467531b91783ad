"""numpy arrays, `torch.compile`, ONNX files and several cards."""

import numpy as np
import pytest
import torch
from torch import nn
from ttport import InputError, port
from ttport.cli.networks import load_network
from ttport.common import toolchain
from ttport.common.device.client import Worker
from ttport.common.metrics import pcc
from ttport.common.settings import Settings

pytestmark = pytest.mark.usefixtures("seeded")


def classifier():
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2)]
    module = nn.Sequential(*layers, nn.Flatten(), nn.Linear(32, 10))
    module(torch.randn(4, 3, 16, 16) * 3)  # gives the norm its statistics
    return module.eval()


def test_numpy_arrays_count_as_the_tensors_that_they_hold():
    bgr = np.random.default_rng(0).random((1, 16, 16, 3))
    bgr.setflags(write=False)
    rgb = bgr[..., ::-1].transpose(0, 3, 1, 2)
    with port(classifier(), (rgb,), backend="emulator") as ported:
        expected = ported(torch.tensor(rgb.copy()))
        assert torch.equal(ported(rgb), expected) and torch.equal(ported(rgb.astype(">f8")), expected)
        assert ported.compare(rgb).passed


def compiled(module, backend):
    return torch.compile(module, backend="ttport", options={"backend": backend})


@torch.no_grad()
def test_a_compiled_module_follows_its_shapes_and_weights(program_backend):
    torch.compiler.reset()
    first, second = classifier(), classifier()
    calls = [(first, 16), (first, 24), (first, 32), (second, 32), (first, 32)]
    for module, side in calls:
        x = torch.randn(2, 3, side, side)
        found = compiled(module, program_backend)(x)
        assert pcc(module(x), found) > 0.999 and not torch.equal(module(x), found)
    first.load_state_dict(second.state_dict())
    assert pcc(second(x), compiled(first, program_backend)(x)) > 0.999


def test_what_torch_compile_leaves_on_the_host_is_said(network, said):
    torch.compiler.reset()
    x = torch.rand(1, 8, 4, 4)
    on_host = torch.compiler.disable(lambda x: x.cumsum(1))
    found = compiled(network(lambda _, x: on_host(x.exp()).sqrt()), "emulator")(x)
    assert pcc(x.exp().cumsum(1).sqrt(), found) > 0.999
    assert any("on the host" in message for message in said)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    module, path = classifier(), tmp_path_factory.mktemp("onnx") / "net.onnx"
    torch.onnx.export(module, (torch.zeros(2, 3, 32, 32),), path, dynamic_shapes=({0: "batch"},), verbose=False)
    return module, path


@pytest.mark.slow
def test_an_onnx_file_is_a_model(exported):
    module, path = exported
    loaded = load_network(str(path), None, None, 3)
    assert loaded.inputs[0].shape == (3, 3, 32, 32)
    with loaded.port(Settings("emulator")) as ported, torch.no_grad():
        assert pcc(module(*loaded.inputs), ported(*loaded.inputs)) > 0.999
    with pytest.raises(InputError, match="fixed to inputs of"):
        load_network(str(path), None, "64", 1)


@pytest.mark.slow
def test_a_bad_onnx_file_says_why(exported, tmp_path):
    (tmp_path / "cut.onnx").write_bytes(exported[1].read_bytes()[:200])
    for name, message in (("cut.onnx", "cut short"), ("none.onnx", "No such file")):
        with pytest.raises(InputError, match=message):
            load_network(str(tmp_path / name), None, None, 1)


@pytest.mark.mock
def test_frames_are_spread_over_all_cards_of_a_kind(monkeypatch, said):
    """The mock computes nothing, so each card's results are marked with the first value of their frames."""
    monkeypatch.setattr(toolchain, "cards", lambda: ["n150", "p150", "n150"])
    submit, collect, given = Worker.submit, Worker.collect, {0: [], 2: []}

    def noting(worker, feeds):
        given[worker.opening.device_id] += [torch.tensor(feed["input"].flat[:1]).view(torch.bfloat16) for feed in feeds]
        worker.frames = getattr(worker, "frames", None) or iter(given[worker.opening.device_id])
        submit(worker, feeds)

    def marking(worker):
        return [{name: np.full_like(x, next(worker.frames).item()) for name, x in y.items()} for y in collect(worker)]

    monkeypatch.setattr(Worker, "submit", noting)
    monkeypatch.setattr(Worker, "collect", marking)
    frames = [(torch.full((1, 32, 4, 4), float(n)),) for n in range(7)]
    with port(nn.ReLU(), frames[0], backend="mock", device_id="all", min_pcc=None) as ported:
        assert [int(y.mean()) for y in ported.stream(frames)] == list(range(7))
    assert {card: list(map(int, seen)) for card, seen in given.items()} == {0: [0, 2, 4, 6], 2: [1, 3, 5]}
    assert "Only 2 of the 3 cards" in said[0]


@pytest.mark.parametrize("device_id", [-1, "every", 0.5])
def test_a_device_id_is_a_number_or_all(device_id):
    with pytest.raises(InputError, match="device id"):
        port(nn.ReLU(), (torch.zeros(1, 8),), device_id=device_id)

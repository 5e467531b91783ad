"""`Ported.save` and `ttport.load`."""

import json
import subprocess
import sys
from collections import OrderedDict, namedtuple
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn
from torch.utils._pytree import tree_leaves
from ttport import InputError, load, port
from ttport.cli.networks import load_network
from ttport.common.planner import search
from ttport.common.settings import Settings

pytestmark = pytest.mark.usefixtures("seeded")

Pair = namedtuple("Pair", "scores boxes")


@pytest.fixture
def module(network):
    """Every kind of op, and a layer that is called twice."""

    def forward(self, x):
        x = F.mish(self.twice(self.twice(self.norm(self.first(x)))))
        y = torch.cat([self.up(F.max_pool2d(x, 2))[:, 3:], F.interpolate(F.avg_pool2d(x, 2), scale_factor=2)], 1)
        return {"pair": Pair(self.linear(y.flatten(1)), y.clamp(min=0.1)), 3: [self.narrow(x), (x * 2,)]}

    convs = {"first": (3, 32), "twice": (32, 32), "narrow": (32, 4)}
    layers = {name: nn.Conv2d(*channels, 3, padding=1) for name, channels in convs.items()}
    others = {"norm": nn.BatchNorm2d(32), "up": nn.ConvTranspose2d(32, 11, 2, 2), "linear": nn.Linear(40 * 24, 5)}
    return network(forward, **layers, **others)


@pytest.fixture
def saved(module, tmp_path):
    x = torch.randn(2, 3, 4, 6)
    port(module, (x,), backend="emulator", overrides={"twice": {"fidelity": "HiFi3"}}).save(
        path := tmp_path / "a.ttport"
    )
    return path, x


def test_it_gives_the_same_bits_in_the_same_structure(module, program_backend, tmp_path):
    x = torch.randn(2, 3, 4, 6)
    with port(module, (x,), backend=program_backend, overrides={"first": {"shard": "height", "grid": 2}}) as ported:
        ported.save(tmp_path / "net.ttport")
        expected = ported(x)
    with load(tmp_path / "net.ttport", program_backend) as loaded:
        actual = loaded(x)
        assert loaded.plan == ported.plan
        assert loaded.compare(x).passed
    assert all(map(torch.equal, tree_leaves(expected), tree_leaves(actual)))
    assert (list(actual), actual["pair"]._fields, type(actual[3][1])) == (["pair", 3], Pair._fields, tuple)


def test_the_emulator_gives_the_same_bits_whether_or_not_it_had_planned(module, tmp_path):
    x = torch.randn(2, 3, 4, 6)
    with port(module, (x,), backend="emulator") as ported:
        ported.save(tmp_path / "net.ttport")
        expected = tree_leaves(ported(x))
    assert all(map(torch.equal, expected, tree_leaves(load(tmp_path / "net.ttport", "emulator")(x))))


def test_it_keeps_the_float32_network_but_not_the_example(saved, module):
    path, x = saved
    torch.testing.assert_close(tree_leaves(load(path, "reference")(x)), tree_leaves(module(x)))
    assert x.numpy().tobytes()[:64] not in path.read_bytes()
    with pytest.raises(InputError, match="no example inputs"):
        load(path, "emulator").compare()
    with pytest.raises(InputError, match="ported for inputs of"):
        load(path, "emulator")(x[:, :, :1])


def test_loading_searches_nothing(saved, monkeypatch):
    widths, advance = [], search._Search._advance
    monkeypatch.setattr(
        search._Search, "_advance", lambda *given: widths.append(len(found := advance(*given))) or found
    )
    loaded = load(saved[0], "interpreter")
    assert loaded.program.frame
    assert widths == [1] * len(loaded.graph.layers)


@pytest.mark.parametrize("model", ["yolov4-tiny", pytest.param("yolov4", marks=pytest.mark.slow)])
def test_a_process_that_cannot_import_the_model_gives_the_same_bits(model, tmp_path):
    network = load_network(model, "synthetic", None, 1)
    with network.port(Settings("emulator")) as ported:
        ported.save(tmp_path / "net.ttport")
        torch.save((network.inputs, tree_leaves(ported(*network.inputs))), tmp_path / "expected.pt")
    script = """
import sys, torch, ttport
sys.modules["ttport.yolov4"] = None
torch.export.export = None
inputs, expected = torch.load("expected.pt")
with ttport.load("net.ttport", "emulator") as loaded:
    assert all(map(torch.equal, expected, torch.utils._pytree.tree_leaves(loaded(*inputs))))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def rewritten(path, change):
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    tensors = {name: x.clone() for name, x in load_file(path).items()}
    change(metadata, tensors)
    save_file(tensors, path, metadata)


def with_op(name):
    return lambda metadata, _: metadata.update(network=metadata["network"].replace('"MaxPool"', json.dumps(name)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "is cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:100]), "is cut short"),
        (lambda path: path.write_bytes(b""), "is cut short"),
        (lambda path: torch.save(OrderedDict(), path), "not a file that `ported.save"),
        (lambda path: save_file({"weight": torch.ones(1)}, path), "holds tensors, but no network"),
        (Path.unlink, "No such file"),
        (lambda path: rewritten(path, lambda metadata, _: metadata.update(ttport_format="2")), "is format 2"),
        (lambda path: rewritten(path, lambda _, tensors: tensors.pop("first:weight")), "is damaged"),
        (lambda path: rewritten(path, with_op("Tensor")), "is damaged"),
    ],
)
def test_a_cut_or_foreign_file_gets_a_clear_error(saved, spoil, message):
    spoil(saved[0])
    with pytest.raises(InputError, match=message) as refusal:
        load(saved[0], "emulator")
    assert "a.ttport" in str(refusal.value)


def test_a_failed_save_keeps_the_earlier_file(saved, network):
    path, x = saved
    before = path.read_bytes()
    with pytest.raises(InputError, match="cannot be saved"):
        port(network(lambda _, x: {(1, 2): x.relu()}), (x,), backend="emulator").save(path)
    assert path.read_bytes() == before

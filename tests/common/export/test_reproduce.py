import ast
import re

import numpy as np
import pytest
import torch
from torch import nn
from ttport import InputError, port
from ttport.common.export.listing import Listing
from ttport.common.export.reproduce import write_reproduction
from ttport.common.program.program import Program

OVERRIDES = {"pool": {"kernel": "ttnn"}, "stock": {"kernel": "ttnn", "shard": "block"}, "mul": {"dtype": "bfloat8_b"}}
CALLS = {"own": "semaphores=2", "stock": "ttnn.conv2d(", "pool": "ttnn.max_pool2d(", "mul": "over=["}


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.pool = nn.Conv2d(3, 64, 3, padding=1), nn.MaxPool2d(2)
        self.own, self.stock = nn.Conv2d(64, 64, 3, padding=1), nn.Conv2d(64, 64, 3, padding=1)

    def forward(self, x):
        x = self.pool(self.stem(x))
        return self.own(x) * self.stock(x)


@pytest.fixture(scope="module")
def ported(backend):
    torch.manual_seed(0)
    with port(Net(), (torch.randn(1, 3, 20, 28),), "n150", backend, OVERRIDES) as ported:
        yield ported


def test_an_unknown_op_gets_the_nearest_name(ported, tmp_path):
    with pytest.raises(InputError, match="Did you mean 'pool'"):
        write_reproduction(ported, "pol", tmp_path)


@pytest.mark.parametrize("name", CALLS)
def test_the_file_holds_one_op_with_the_inputs_that_the_device_had(ported, name, tmp_path):
    path = write_reproduction(ported, name, tmp_path)
    text, op = path.read_text(encoding="utf-8"), ported.graph[name]
    ast.parse(text)
    assert text.split(f"        # {name}\n")[1].count(CALLS[name]) >= 1
    assert text.split("def frame")[1].count("conv") == 0 or op.kind == "conv"
    row = ported.planning.plan().layers[name]
    assert f"shard={row.shard}, grid={row.grid}" in text
    held = {source.name: x for source, x in ported.executor.tap(ported.graph.feed(ported.example_inputs))}
    with np.load(path.with_suffix(".npz"), allow_pickle=False) as arrays:
        for number, source in enumerate(op.inputs):
            assert np.array_equal(arrays[f"input{number}"], held[source])
        assert np.allclose(arrays["expected0"], op.run(*(held[source] for source in op.inputs)), atol=1e-6)


@pytest.mark.parametrize("name", ["own", "mul"])
def test_the_kernels_are_those_of_the_network(ported, name, tmp_path):
    path = write_reproduction(ported, name, tmp_path)
    written = {file.read_text(encoding="utf-8") for file in path.parent.glob("*/*.cpp")}
    own = (Listing(Program(frame=[line])).frame for line in ported.program.frame if line.layer == name)
    text = [text for text in own if CALLS[name] in text][-1]
    used = {ported.program.data[key] for key in re.findall(r"data\['(kernel\d+)'\]", text)}
    assert used
    assert used <= written


@pytest.mark.simulator
@pytest.mark.parametrize("name", CALLS)
def test_it_passes_without_ttport(ported, name, tmp_path, without_ttport):
    result = without_ttport(write_reproduction(ported, name, tmp_path / "report"))
    print(*re.findall(r"\w+: PCC.*", result.stdout))
    assert result.returncode == 0 and "PCC" in result.stdout, result.stdout + result.stderr


@pytest.mark.simulator
@pytest.mark.parametrize(("spoil", "message"), [(np.flip, "PCC"), (lambda x: x * 1.1, "relative error")])
def test_it_fails_on_a_wrong_expected_value(ported, spoil, message, tmp_path, without_ttport):
    path = write_reproduction(ported, "pool", tmp_path / "report")
    arrays = dict(np.load(path.with_suffix(".npz")))
    np.savez(path.with_suffix(".npz"), **arrays | {"expected0": spoil(arrays["expected0"])})
    result = without_ttport(path)
    assert result.returncode == 1
    assert f"AssertionError: {message}" in result.stderr


def test_every_op_of_a_mixed_network_can_be_written(mixed, tmp_path):
    with port(*mixed, "n150", "emulator", {"box": {"dtype": "float32"}, "down": {"slices": 1}}) as ported:
        paths = {write_reproduction(ported, op.name, tmp_path) for op in ported.graph.layers}
        assert len(paths) == len(ported.graph.layers)
    for path in paths:
        compile(path.read_text(encoding="utf-8"), path, "exec")

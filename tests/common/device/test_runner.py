import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import port
from ttport.common.device.opening import Opening
from ttport.common.hardware.targets import TARGETS
from ttport.common.interpreter.device import Interpreter
from ttport.common.metrics import pcc
from ttport.common.program.runner import COMPUTE, TRANSFER

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.fixture
def module(network):
    def forward(self, x):
        x = F.mish(self.first(x))
        y = F.max_pool2d(self.stock(x), 2)
        return self.last(torch.cat([self.up(y), x], 1)), y * y

    convs = {
        "first": nn.Conv2d(3, 32, 3, padding=1),
        "stock": nn.Conv2d(32, 64, 3, padding=1),
        "last": nn.Conv2d(64, 32, 1),
    }
    return network(forward, up=nn.ConvTranspose2d(64, 32, 2, 2), **convs)


def test_traced_two_queue_output_equals_plain_output(module, program_backend):
    frames = [(torch.randn(1, 3, 16, 16),) for _ in range(5)]
    results = []
    for trace in (False, True):
        with port(
            module, frames[0], backend=program_backend, overrides={"stock": {"kernel": "ttnn"}}, trace=trace
        ) as ported:
            results.append([*ported.stream(frames), ported(*frames[0])])
    for frame, plain, traced in zip([*frames, frames[0]], *results, strict=True):
        assert pcc(module(*frame)[0], plain[0]) > 0.999
        assert all(map(torch.equal, plain, traced))


@pytest.mark.parametrize("lost", [COMPUTE, TRANSFER], ids=["upload", "download"])
def test_the_interpreter_notices_a_queue_that_does_not_wait(monkeypatch, lost):
    wait = Interpreter.wait_for_event
    monkeypatch.setattr(
        Interpreter, "wait_for_event", lambda self, queue, event: queue == lost or wait(self, queue, event)
    )
    frames = [(torch.full((1, 32, 4, 4), float(n)),) for n in range(1, 7)]
    with port(nn.ReLU(), frames[0], backend="interpreter", trace=True) as ported:
        assert [int(y.mean()) for y in ported.stream(frames)] != [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("trace", [False, True])
def test_calls_and_abandoned_streams_keep_their_own_results(program_backend, trace):
    frames = [(torch.full((1, 32, 4, 4), float(n)),) for n in range(6)]
    with port(nn.ReLU(), frames[0], backend=program_backend, trace=trace) as ported:
        stream = ported.stream(frames)
        seen = [next(stream), ported(*frames[5]), next(stream), next(ported.stream(frames[3:])), *stream]
    assert [int(y.mean()) for y in seen] == [0, 5, 1, 3, 2, 3, 4, 5]


@pytest.mark.mock
def test_an_n300_takes_frames_in_pairs(module):
    frames = [(torch.randn(1, 3, 16, 16),) for _ in range(3)]
    with port(module, frames[0], "n300", "mock") as ported:
        assert ported.executor.chips == 2
        assert [y.shape for y, _ in ported.stream(frames)] == [(1, 32, 16, 16)] * 3


@pytest.mark.own_device
@pytest.mark.parametrize(
    "on", [pytest.param("mock", marks=pytest.mark.mock), pytest.param("simulator", marks=pytest.mark.simulator)]
)
def test_a_device_that_the_caller_opened(on, tmp_path):
    """The mock computes nothing, so there only the calls, the shapes and the freeing are checked."""
    script = """
import sys, torch, ttnn, ttport
device = ttnn.open_device(device_id=0, l1_small_size=32768)
module = torch.nn.Sequential(torch.nn.Conv2d(3, 32, 3), torch.nn.Mish(), torch.nn.MaxPool2d(2))
with ttport.port(module, (x := torch.randn(1, 3, 16, 16),), device=device) as ported:
    assert ported.backend == "card" and ported(x).shape == module(x).shape
    if sys.argv[1] == "simulator":
        torch.testing.assert_close(ported(x), module(x), atol=0.03, rtol=0.02)
assert ttnn.get_memory_view(device, ttnn.BufferType.L1).total_bytes_allocated_per_bank == 0
ttnn.close_device(device)
"""
    variables = {key: text for key, text in Opening(on, TARGETS["n150"]).environment().items() if text}
    subprocess.run([sys.executable, "-c", script, on], env=os.environ | variables, cwd=tmp_path, check=True)

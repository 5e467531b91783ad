"""A device that hangs, aborts or is interrupted, on the mock."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from torch import nn
from ttport import DeviceError, port
from ttport.common.device.client import Worker
from ttport.common.device.opening import Opening
from ttport.common.hardware.targets import TARGETS
from ttport.common.program.calls import DEVICE, LAYOUTS, Do, call, named
from ttport.common.program.program import Calls, Line, Program

pytestmark = pytest.mark.mock


def run(value):
    lines = [Line("neck.fine", Calls(calls=())), Line("neck.guilty", Calls(calls=(Do(value),)))]
    with Worker(Opening("mock", TARGETS["n150"])) as worker:
        worker.load(Program(frame=lines))
        worker.patience = 2
        try:
            worker.submit([{}])
            worker.collect()
        finally:
            assert worker.process.poll() is not None


def test_a_hang_names_its_layer():
    with pytest.raises(DeviceError, match=r"hung for 2 s .* at neck\.guilty"):
        run(call("np.sum", call("np.broadcast_to", 1, 1 << 50)))


def test_an_abort_names_its_layer_and_its_last_words():
    with pytest.raises(DeviceError, match=r"aborted at neck\.guilty\. ERROR: bad address"):
        run([call("ttnn.os.write", 1, b"ERROR: bad address\n"), call("ttnn.os.abort")])


def test_a_request_that_ttnn_ignored_is_an_error():
    made = call(
        "ttnn.allocate_tensor_on_device", call("ttnn.Shape", [64, 32]), named("bfloat16"), LAYOUTS["tile"], DEVICE
    )
    with pytest.raises(DeviceError, match=r"at neck\.guilty: ttnn made .* where the plan has"):
        run(call("expect", made, call("sharding", "height", 2, (32, 32), 8), named("bfloat16")))


def test_a_closed_port_refuses_work():
    x = torch.zeros(1, 32, 8, 8)
    with port(nn.ReLU(), (x,), backend="mock") as ported:
        assert ported(x).shape == x.shape
    with pytest.raises(DeviceError, match="closed"):
        ported(x)


def test_ctrl_c_closes_the_device_and_leaves_nothing(tmp_path):
    script = """
import signal, torch, ttport
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
x = torch.zeros(1, 32, 8, 8)
with ttport.port(torch.nn.ReLU(), (x,), backend="mock") as ported:
    ported(x)
    print(ported.worker.process.pid, flush=True)
    while True:
        ported(x)
"""
    work, scratch = tmp_path / "work", tmp_path / "scratch"
    work.mkdir(), scratch.mkdir()
    options = {"cwd": work, "env": {**os.environ, "TMPDIR": str(scratch)}, "start_new_session": True}
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, **options) as parent:
        worker = int(parent.stdout.readline())
        time.sleep(0.2)
        os.killpg(parent.pid, signal.SIGINT)
        try:
            parent.wait(60)
        finally:
            parent.kill()
    assert not Path(f"/proc/{worker}").exists()
    assert not list(work.iterdir())
    assert not list(scratch.glob("ttport-*"))

import ast

import pytest
import torch
from torch import nn
from ttport import port
from ttport.common.device.client import Worker
from ttport.common.device.executor import DeviceExecutor
from ttport.common.device.opening import Opening
from ttport.common.export.listing import Listing
from ttport.common.export.stock import auto_shard_baseline
from ttport.common.metrics import agreement
from ttport.common.program.program import Program


def code(program):
    listing = Listing(program)
    return f"{listing.setup}\n{listing.frame}"


def test_the_baseline_is_the_same_network_in_stock_ops(mixed):
    module, inputs = mixed
    graph, program = auto_shard_baseline(port(module, inputs, "n150", "emulator"))
    torch.testing.assert_close(graph(*inputs), module(*inputs))
    assert [line.layer for line in program.frame if line.result] == [op.name for op in graph.layers]
    calls = {ast.unparse(node.func) for node in ast.walk(ast.parse(code(program))) if isinstance(node, ast.Call)}
    assert {"ttnn.conv2d", "ttnn.conv_transpose2d", "ttnn.mish", "ttnn.concat"} <= calls
    assert {name for name in calls if not name.startswith("ttnn.")} <= {"tensor_of", "zeros", "scheme_of"}
    assert "ttnn.generic_op" not in calls
    assert "_SHARDED" not in Listing(program).frame


def test_it_takes_the_formats_of_the_plan(mixed):
    overrides = {"body": {"fidelity": "HiFi3", "weights_dtype": "bfloat16"}, "up": {"fidelity": "HiFi4"}}
    _, program = auto_shard_baseline(port(*mixed, "n150", "emulator", overrides, min_pcc=None))
    for layer, words in (("body", ("HiFi3", "weights_dtype=ttnn.bfloat16")), ("up", ("HiFi4",))):
        own = code(Program(frame=[line for line in (*program.setup, *program.frame) if line.layer == layer]))
        assert all(word in own for word in words)
    assert "fp32_dest_acc_en=True" not in code(program)


@pytest.mark.parametrize(("side", "in_l1"), [(64, True), (1024, False)])
def test_only_what_does_not_fit_l1_runs_from_dram(side, in_l1):
    module = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.Conv2d(64, 64, 3, padding=1))
    _, program = auto_shard_baseline(port(module, (torch.zeros(1, 3, side, side),), "n150", "emulator"))
    assert code(program).count("Conv2dL1FullSliceConfig") == 2 * in_l1


@pytest.mark.simulator
def test_the_runner_runs_it_plain_and_traced(mixed):
    ported = port(*mixed, "n150", "simulator")
    graph, program = auto_shard_baseline(ported)
    feed = graph.feed(mixed[1])
    expected = graph.collect(graph.walk(feed))
    for traced in (False, True):
        worker = Worker(Opening("simulator", ported.target, traced=traced))
        worker.load(program)
        for outputs in DeviceExecutor(graph, worker, 1).stream([feed, feed]):
            for name, x in expected.items():
                assert agreement(x, outputs[name]).error < 0.03
        worker.close()


class Odd(nn.Module):
    """Moves that cut through tiles."""

    def __init__(self):
        super().__init__()
        self.conv, self.linear = nn.Conv2d(40, 24, 1), nn.Linear(64 * 6, 10)

    def forward(self, x):
        y = self.conv(x)
        y = torch.cat([y * y[:, :, 1:2, 2:3], x], 1)[:, :, 1:3, 1:]
        return self.linear(y.flatten(1)), torch.cat([y[:, 8:32], y[:, 40:56]], 1)


@pytest.mark.simulator
def test_crops_broadcasts_and_uneven_channels():
    torch.manual_seed(0)
    module, inputs = Odd(), (torch.randn(2, 40, 4, 4),)
    ported = port(module, inputs, "n150", "simulator")
    graph, program = auto_shard_baseline(ported)
    worker = Worker(Opening("simulator", ported.target))
    worker.load(program)
    (outputs,) = DeviceExecutor(graph, worker, 1).stream([graph.feed(inputs)])
    worker.close()
    for expected, actual in zip(module(*inputs), graph.returned(outputs), strict=True):
        assert agreement(expected, actual).error < 0.03

"""What ttnn really runs, read back from its mock device."""

import re
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import port
from ttport.common.device.client import Worker
from ttport.common.device.executor import as_arrays
from ttport.common.device.opening import Opening
from ttport.common.errors import DoesNotFitError
from ttport.common.planner.lower import lower
from ttport.common.port import Ported
from ttport.common.settings import Settings

pytestmark = pytest.mark.mock

GRIDS = {"height": "8", "width": "4", "block": "2x4"}
SHARD_SHAPES = {"height": (32, 128), "width": (256, 32), "block": (128, 32)}


@pytest.fixture(scope="module")
def launches(network):
    """The programs that ttnn launched for each layer."""

    def forward(self, x):
        # A direct kernel would write a network's output straight to DRAM, so another layer reads its result.
        convs = [self.ttnn[shard](self.direct[shard](x)) for shard in GRIDS]
        return convs, [(self.pool[shard](x), self.mul[shard](x)) for shard in GRIDS], self.blocks(x)

    makers = {
        "ttnn": lambda: nn.Conv2d(128, 128, 3, padding=1),
        "direct": lambda: nn.Conv2d(128, 128, 3, padding=1),
        "pool": lambda: nn.MaxPool2d(3, 1, 1),
        "mul": lambda: network(lambda _, x: x * x),
    }
    layers = {kind: nn.ModuleDict({shard: make() for shard in GRIDS}) for kind, make in makers.items()}
    overrides = {
        **{f"*.{shard}": {"shard": shard, "grid": grid} for shard, grid in GRIDS.items()},
        "ttnn": {"kernel": "ttnn"},
        "pool": {"kernel": "ttnn"},
        "blocks": {"kernel": "ttnn", "shard": "height", "grid": 2, "act_block_h": 64},
    }
    module = network(forward, blocks=makers["ttnn"](), **layers)
    with port(module, (torch.zeros(1, 128, 16, 16),), backend="mock", overrides=overrides) as ported:
        found = {}
        for layer, operation, arguments in ported.worker.probe("launches"):
            found.setdefault(layer, []).append((operation, arguments))
        return found


def shardings(arguments):
    found = re.findall(r"TensorMemoryLayout::(\w+)_SHARDED.*?shape=\[(\d+), (\d+)\]", arguments)
    return [(shard.lower(), (int(height), int(width))) for shard, height, width in found]


@pytest.mark.parametrize("shard", GRIDS)
@pytest.mark.parametrize(("layer", "operation"), [("ttnn.{}", "Conv2dDeviceOperation"), ("pool.{}", "Pool2D")])
def test_ttnn_ops_get_the_plans_sharding(launches, layer, operation, shard):
    (arguments,) = [arguments for name, arguments in launches[layer.format(shard)] if name == operation]
    assert shardings(arguments)[0] == (shard, SHARD_SHAPES[shard])


@pytest.mark.parametrize("shard", GRIDS)
def test_a_mul_gets_the_plans_sharding(launches, shard):
    *_, (_, computing), (_, copying_out) = launches[f"mul.{shard}.mul"]
    _table, copied = shardings(copying_out)[:2]
    assert shardings(computing)[-1] == copied == (shard, SHARD_SHAPES[shard])


@pytest.mark.parametrize("shard", GRIDS)
def test_a_direct_conv_gets_the_plans_sharding(launches, shard):
    *_, (_, computing) = launches[f"direct.{shard}"]
    assert shardings(computing)[-1] == (shard, SHARD_SHAPES[shard])


def test_act_block_h_reaches_the_conv(launches):
    (arguments,) = [arguments for name, arguments in launches["blocks"] if name == "Conv2dDeviceOperation"]
    assert int(re.search(r"Conv2dBlockConfig\((\d+)", arguments)[1]) * 32 == 64


@pytest.mark.parametrize("kernel", ["direct", "ttnn"])
def test_the_l1_estimate_is_close_to_ttnns_allocator(network, kernel):
    """The plan runs in exactly its estimated peak, and ttnn refuses it in 10% less."""
    module = network(lambda self, x: F.max_pool2d(self.conv(x), 2), conv=nn.Conv2d(64, 64, 3, padding=1))
    x = torch.zeros(1, 64, 256, 256)
    ported = Ported(module, (x,), Settings("emulator", overrides={"conv": {"kernel": kernel, "shard": "height"}}))
    choices = ported.planning.choices
    program = lower(ported.graph, ported.planning.plan().layers, choices, ported.target, fill_l1=False)

    def run(l1_bytes):
        with Worker(Opening("mock", replace(ported.target, l1_bytes=l1_bytes // 64 * 64))) as worker:
            worker.load(program)
            worker.submit([as_arrays(ported.graph.feed([x]), program)])
            worker.collect()

    peak = max(choice.peak for choice in choices)
    run(peak + 63)
    with pytest.raises(DoesNotFitError, match="conv does not fit L1"):
        run(peak * 9 // 10)

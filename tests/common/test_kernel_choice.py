"""Which kernel runs a layer, what it fuses, and what `act_block_h` means to it."""

from dataclasses import dataclass, replace

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import InputError, port
from ttport.cli.networks import load_network
from ttport.common.graph.ops import Window
from ttport.common.graph.trace import trace
from ttport.common.hardware.targets import TARGETS
from ttport.common.planner import fusing
from ttport.common.planner.planning import Planning, Recipe
from ttport.common.settings import Settings


def test_an_op_that_no_kernel_takes_is_refused():
    @dataclass(frozen=True, eq=False, kw_only=True)
    class MinPool(Window):
        kind = "min_pool"

    graph = trace(nn.Sequential(nn.MaxPool2d(2)), (torch.zeros(1, 32, 4, 4),))
    source, pool = graph.ops
    graph = replace(graph, ops=(source, MinPool(name="0", inputs=pool.inputs, shape=pool.shape, kernel=(2, 2))))
    with pytest.raises(InputError, match="0: ttport has no kernel for min_pool"):
        Planning(graph, (source.shape,), Settings(), TARGETS["n150"], Recipe())


def test_act_block_h_changes_a_unet_convs_l1_and_time_but_not_its_programs():
    unet, name = load_network("unet", None, None, 1), "encoder2.enc2conv2"

    def choice(overrides):
        planning = unet.port(Settings("emulator", overrides=overrides, min_pcc=None)).planning
        assert planning.rows[name].kernel == "direct"
        return next(choice for choice in planning.choices if choice.job.op.name == name)

    planned, small = choice({}), choice({name: {"act_block_h": 32}})
    assert small.row.act_block_h == 32 < planned.row.act_block_h
    assert small.peak < planned.peak and small.cost.seconds > planned.cost.seconds
    assert small.cost.programs == planned.cost.programs == 1


@pytest.mark.parametrize("keys", [{"kernel": "direct"}, {"kernel": "ttnn", "fold": 1}, {"kernel": "ttnn", "fold": 4}])
def test_act_block_h_counts_output_pixels_on_every_kernel(keys):
    overrides = {"*": {"shard": "height", "grid": 2, "act_block_h": 128, **keys}}
    ported = port(nn.Conv2d(32, 32, 3, padding=1), (torch.zeros(1, 32, 32, 32),), "n150", "emulator", overrides)
    (conv,) = (line.instruction for line in ported.program.frame if hasattr(line.instruction, "weights"))
    blocks = conv.bands if keys["kernel"] == "direct" else conv.window.m // conv.window.block_h
    assert blocks == 32 * 32 // 2 // 128


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"grid": 2, "act_block_h": 64}, "act_block_h = 64 cannot hold with .*Valid values: 1 to 32"),
        ({"kernel": "ttnn", "act_block_h": 32}, "has 'act_block_h'"),
        ({"kernel": "direct", "fold": 2}, "kernel = direct cannot hold with fold = 2"),
    ],
)
def test_a_block_that_cannot_hold_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        port(nn.Conv2d(32, 32, 1), (torch.zeros(1, 32, 8, 8),), "n150", "emulator", {"*": keys}).__enter__()


def test_a_fusion_is_declined_where_it_is_slower(network, monkeypatch):
    """The second time, the price of a single op is made eight times what the search finds."""
    module = network(lambda self, x: F.mish(self.conv(x)), conv=nn.Conv2d(32, 64, 3, padding=1))

    def layers():
        return list(port(module, (torch.zeros(1, 32, 32, 32),), backend="emulator", min_pcc=None).plan.layers)

    assert layers() == ["conv"]
    searched = fusing.FusionPrices._searched
    monkeypatch.setattr(fusing.FusionPrices, "_searched", lambda *given: searched(*given) * (3 - len(given[2])) ** 3)
    assert layers() == ["conv", "mish"]

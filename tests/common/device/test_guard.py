"""Guard mode finds writes that no result shows."""

import pytest
import torch
from torch import nn
from ttport import CheckFailed, InputError, port
from ttport.common.kernels.ttnn_pool import kernel as pool
from ttport.common.planner import planning


@pytest.mark.simulator
def test_it_finds_the_fault_of_ttnns_pool(monkeypatch, network, tmp_path):
    monkeypatch.setattr(planning, "home", lambda: tmp_path)  # A plan made without the cure must not be cached.
    monkeypatch.setattr(pool, "pool_block_tiles", lambda *_: 1 << 10)

    def forward(self, x):
        waiting = self.conv(x)  # It takes the top of L1, past which the simulator itself would stop the pool.
        return self.pool(x) + waiting

    module = network(forward, conv=nn.Conv2d(264, 264, 2, 2), pool=nn.MaxPool2d(2))
    x, overrides = torch.randn(1, 264, 32, 32), {"pool": {"kernel": "ttnn", "shard": "height", "layout": "row_major"}}
    with (
        port(module, (x,), backend="simulator", overrides=overrides, guard=True) as ported,
        pytest.raises(CheckFailed, match=r"pool wrote outside its buffers: \d+ bytes .* L1 bank 0, over a live tensor"),
    ):
        ported(x)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("stray", "message"),
    [
        ("noc_async_write(own, get_noc_addr(0x80000), 16);", "16 bytes from 0x80000 in L1 bank 0, over free memory"),
        ("copy_dram<true>(argument(REMOTES), 0, own + 64, 16, bounce);", "in DRAM bank 0, over a live tensor"),
    ],
)
def test_it_finds_a_stray_write_of_ttports_own(plant, stray, message):
    plant("copy/copy.cpp", "    noc_async_write_barrier();", f"    {stray} noc_async_write_barrier();")
    x = torch.randn(1, 32, 4, 4)
    with port(nn.ReLU(), (x,), backend="simulator", guard=True) as ported, pytest.raises(CheckFailed, match=message):
        ported(x)


def test_it_needs_the_simulator():
    with pytest.raises(InputError, match="Guard mode needs the simulator"):
        port(nn.ReLU(), (torch.randn(1, 4),), backend="emulator", guard=True)

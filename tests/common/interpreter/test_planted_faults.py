"""Faults in tables, packing, padding and lifetimes. With no device, the interpreter has to catch each."""

import inspect
import textwrap

import pytest
import torch
import torch.nn.functional as F
from matching import assert_matches_emulator
from torch import nn
from ttport import DeviceError, port
from ttport.common.arithmetic.weights import folded_weight
from ttport.common.kernels.bands import frame, streams
from ttport.common.kernels.bands import tables as band_tables
from ttport.common.kernels.copy import tables as copy_tables
from ttport.common.kernels.direct_conv import weights
from ttport.common.kernels.halo.kernel import WindowKernel
from ttport.common.kernels.map import kernel as map_kernel
from ttport.common.kernels.runs import routes
from ttport.common.kernels.runs import tables as run_tables
from ttport.common.kernels.ttnn_pool import kernel as ttnn_pool
from ttport.common.planner import planning
from ttport.common.planner.lower import Lowering

# The function, a piece of its source, and what takes that piece's place.
FAULTS = {
    "table: a gather reads the next row": (frame.input_pixels, "(image * height + y)", "(image * height + y.clip(1))"),
    "table: a scatter lands 16 bytes on": (
        band_tables.Table._own_channels,
        '["remote"] += start',
        '["remote"] += 16 + start',
    ),
    "table: the second mover's half begins too early": (
        routes._halves,
        '["remote"] += count',
        '["remote"] += 0 * count',
    ),
    "table: a copy forgets the cores across": (copy_tables._addresses, "(across << 32) + column", "column"),
    "table: the step between planes is halved": (run_tables.table_of, "// 16 << 16", "// 32 << 16"),
    "packing: a weight's faces are transposed": (
        weights.weight_stream,
        "permute(2, 0, 3, 1, 4)",
        "permute(2, 0, 3, 4, 1)",
    ),
    "packing: the bias keeps only its first term": (weights._bias_terms, "terms[:_BIAS_TERMS]", "terms[:1]"),
    "packing: a fold's weights are not shifted": (
        folded_weight,
        "(shift, shifts[-1] - shift,",
        "(0, shifts[-1],",
    ),
    "padding: a conv's border is not zeroed": (band_tables._zeros, "short[rest > 0]", "short[rest < 0]"),
    "padding: a pool's channels are not whole blocks": (
        ttnn_pool._call,
        "round_up(result.width, block)",
        "result.width",
    ),
    "lifetime: ttnn frees an input that is still needed": (
        WindowKernel.compute,
        '"consumes": consumes',
        '"consumes": True',
    ),
    "lifetime: a map overwrites a live tensor": (
        map_kernel._launch,
        "writes=variable(result)",
        "writes=variable(sources[0] if steps else result)",
    ),
    "lifetime: the last page of weights never comes": (
        streams.Stream.bring,
        "self.end * size",
        "(self.end - 1) * size",
    ),
    "lifetime: nothing is freed": (Lowering.on_free, "not self._outlives_the_frame(buffer)", "False"),
}


@pytest.fixture
def run(network, monkeypatch, tmp_path):
    monkeypatch.setattr(planning, "home", lambda: tmp_path)  # A faulty planner's plans must not be cached.

    def forward(self, x):
        a = self.first(x)
        b = F.mish(self.second(a * a.sigmoid())) + a
        wide = self.pool(torch.cat([a, b, a[:, :8]], 1))
        return self.narrow(b), wide, b.tanh()

    torch.manual_seed(0)
    convs = {"first": (3, 128), "second": (128, 128), "narrow": (128, 8)}
    layers = {name: nn.Conv2d(*channels, 3, padding=1) for name, channels in convs.items()}
    module, x = network(forward, pool=nn.MaxPool2d(2), **layers), torch.randn(2, 3, 10, 16)
    overrides = {
        **{name: {"shard": "block", "grid": "4x4"} for name in ("first", "mul")},
        "pool": {"shard": "height", "kernel": "ttnn"},
        "narrow": {"fold": 4},
    }

    def two_frames():
        with port(module, (x,), backend="interpreter", overrides=overrides, min_pcc=None) as ported:
            for image in (x, -x):
                assert_matches_emulator(ported, [image])

    return two_frames


def test_without_a_fault_it_passes(run):
    run()


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_caught(run, fault, monkeypatch):
    function, old, new = FAULTS[fault]
    source, changed = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(old) == 1
    exec(source.replace(old, new), function.__globals__, changed)
    monkeypatch.setattr(function, "__code__", changed[function.__name__].__code__)
    with pytest.raises((DeviceError, AssertionError), match=r"interpreter found a fault| off") as caught:
        run()
    print(str(caught.value)[:200])

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport.common.arithmetic.accumulation import Accumulation
from ttport.common.arithmetic.numbers import converted, packed
from ttport.common.emulator.executor import Emulator, emulated
from ttport.common.graph.ops import Conv, Map, MaxPool, Shape, Step
from ttport.common.graph.trace import trace
from ttport.common.hardware.targets import TARGETS
from ttport.common.metrics import agreement
from ttport.common.plans.rows import Row

BEST = Row(dtype="bfloat16", weights_dtype="bfloat16", fidelity="HiFi4", accumulate="fp32")
USUAL = Row(dtype="bfloat16", weights_dtype="bfloat8_b", fidelity="HiFi2", accumulate="packer")
DTYPES = {"x": "bfloat16", "op": "bfloat16"}


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def image(*shape):
    return torch.randn(shape).bfloat16().float()


def conv(x, channels=32, kernel=(3, 3), groups=1, **fields):
    weight = torch.randn(channels, x.shape[1] // groups, *kernel) / 10
    fields |= {"name": "op", "inputs": ("x",), "weight": weight, "kernel": kernel, "groups": groups}
    return Conv(shape=Shape(*Conv(shape=None, **fields).run(x).shape), **fields)


def error(op, row, x):
    return agreement(op.run(x), emulated(op, row, DTYPES)(x)).error


@pytest.mark.parametrize(
    "fields",
    [
        {"kernel": (1, 1)},
        {"kernel": (3, 5), "stride": (2, 1), "padding": (1, 0, 2, 1), "relu": True},
        {"dilation": (2, 3), "padding": (2, 2, 3, 3), "channels": 5, "bias": torch.arange(5.0)},
        {"groups": 4},
        {"groups": 24, "channels": 24},
    ],
)
def test_any_conv_is_near_torch_but_not_equal(fields):
    x = image(2, 24, 9, 11)
    op = conv(x, **fields)
    assert 0.001 < error(op, BEST, x) < 0.003
    assert error(op, BEST, x) < error(op, USUAL, x) < 0.025


def test_each_cheaper_format_adds_error():
    x = image(1, 256, 8, 8).relu()
    op, row = conv(x), BEST
    errors = [error(op, row, x)]
    for key, value in [
        ("accumulate", "packer"),
        ("accumulate", "none"),
        ("fidelity", "LoFi"),
        ("dtype", "bfloat8_b"),
        ("weights_dtype", "bfloat4_b"),
    ]:
        errors.append(error(op, row := row | Row(**{key: value}), x))
    assert errors == sorted(set(errors))


def test_a_long_sum_drifts_away_from_zero_unless_the_packer_restarts_it():
    weight = torch.ones(16, 512, 3, 3)
    none, packer, wide = (
        Accumulation(weight, USUAL | Row(accumulate=kind)).gain() for kind in ("none", "packer", "fp32")
    )
    assert none.mean() > packer.mean() > wide.mean() == 1
    assert none[0, 0, 0] > none[-1, -1, -1]


def test_an_image_gets_the_same_result_alone_and_in_a_batch():
    x = image(3, 32, 8, 8)
    run = emulated(conv(x), USUAL, DTYPES)
    assert agreement(run(x)[1:2], run(x[1:2])).error < 1e-3


def test_a_black_image_gives_the_bias():
    x = torch.zeros(1, 8, 4, 4)
    op = conv(x, 4, bias=torch.tensor([1.0, -2, 0, 0.5]))
    assert emulated(op, USUAL, DTYPES)(x).equal(op.run(x))


def test_a_max_pool_is_exact_unless_it_packs_blocks_anew():
    x = packed(image(1, 32, 8, 8) * torch.rand(8, 8) * 10, "bfloat8_b")
    op = MaxPool(name="op", inputs=("x",), shape=Shape(1, 32, 4, 4), kernel=(2, 2), stride=(2, 2))
    assert error(op, Row(dtype="bfloat16"), x) == 0
    in_blocks = emulated(op, Row(dtype="bfloat8_b"), {"x": "bfloat8_b", "op": "bfloat8_b"})(x)
    assert not in_blocks.equal(op.run(x))
    assert in_blocks.equal(packed(op.run(x), "bfloat8_b"))


def test_a_chain_of_functions_rounds_between_them_unless_it_is_float32():
    x = image(1, 8, 4, 4)
    steps = (Step("add", (1000.0,)), Step("sub", (1000.0,)))
    op = Map(name="op", inputs=("x",), shape=Shape(*x.shape), steps=steps)
    assert error(op, Row(dtype="bfloat16"), x) > 0.5
    assert error(op, Row(dtype="float32"), x) < 1e-4


def test_only_an_approximate_row_gets_the_quick_mish():
    x = image(1, 8, 8, 8)
    op = Map(name="op", inputs=("x",), shape=Shape(*x.shape), steps=(Step("mish"),))
    assert error(op, Row(approximate=False), x) < 0.003 < error(op, Row(approximate=True), x) < 0.1


def test_the_executor_streams_what_it_taps_and_leaves_its_input_alone():
    x = torch.randn(1, 8, 6, 6)
    graph = trace(nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU()).eval(), (x,))
    emulator = Emulator(graph, {"0": USUAL, "1": Row(dtype="bfloat16")}, TARGETS["n150"])
    feed, before = graph.feed([x]), x.clone()
    held = {op.name: result for op, result in emulator.tap(feed)}
    first, second = emulator.stream([feed, graph.feed([-x])])
    assert held["input"].equal(converted(x, "bfloat16", 1))
    assert first["1"].equal(F.relu(held["0"]))
    assert not second["1"].equal(first["1"])
    assert x.equal(before)

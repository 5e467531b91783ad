"""Networks that once went wrong with default settings. Each runs over three frames: some faults spare the first."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import port
from ttport.common.graph.ops import AvgPool, MaxPool
from ttport.common.metrics import agreement

pytestmark = pytest.mark.usefixtures("seeded")


@pytest.fixture
def three_frames(program_backend):
    """Gives torch's result and the port's for each frame. On the simulator, no kernel may leave its buffers."""

    def run(module, shape, **options):
        frames = torch.randn(3, *shape).bfloat16().float()
        guard = program_backend == "simulator"
        with (
            port(module.eval(), (frames[0],), backend=program_backend, guard=guard, **options) as ported,
            torch.no_grad(),
        ):
            return [(module(frame), ported(frame)) for frame in frames]

    return run


@pytest.mark.parametrize("channels", [264, 320, 384, 576])
def test_a_max_pool_of_many_channels_is_exact(three_frames, channels):
    assert all(torch.equal(*pair) for pair in three_frames(nn.MaxPool2d(2), (1, channels, 32, 32)))


@pytest.mark.parametrize("layout", ["tile", "row_major"])
@pytest.mark.parametrize(
    ("pool", "channels", "shard", "block"),
    [
        (nn.MaxPool2d(2), 264, "height", 256),
        (nn.MaxPool2d(2), 2400, "block", 256),
        (nn.AvgPool2d(2), 576, "height", 256),
        (nn.AvgPool2d(7, 1), 160, "height", 128),
        (nn.AvgPool2d(7, 1), 1280, "block", 128),
    ],
)
def test_each_core_of_ttnns_pool_has_whole_blocks_of_channels(pool, channels, shard, block, layout):
    keys = {"shard": shard, "layout": layout} | ({"kernel": "ttnn"} if isinstance(pool, nn.MaxPool2d) else {})
    ported = port(pool, (torch.randn(1, channels, 14, 14),), backend="emulator", overrides={"*": keys})
    (result,) = (line.instruction.window.result for line in ported.program.frame if hasattr(line.instruction, "window"))
    assert result.width > block
    assert result.width % block == 0


def test_mobilenet_v2s_tail(three_frames):
    tail = nn.Sequential(nn.Conv2d(320, 1280, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 1000))
    assert all(agreement(*pair).error < 0.03 for pair in three_frames(tail, (1, 320, 7, 7)))


def test_a_global_average_by_itself(three_frames):
    assert all(agreement(*pair).error < 0.01 for pair in three_frames(nn.AdaptiveAvgPool2d(1), (1, 1280, 7, 7)))


CEIL_MODE = [
    (nn.MaxPool2d(3, 2, 1, ceil_mode=True), 14),
    (nn.MaxPool2d(3, 3, ceil_mode=True), 13),
    (nn.MaxPool2d(3, 3, 1, dilation=2, ceil_mode=True), 13),
    (nn.AvgPool2d(3, 3, ceil_mode=True), 13),
    (nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False), 14),
]


@pytest.mark.parametrize(("pool", "side"), CEIL_MODE, ids=str)
def test_pools_in_ceil_mode(three_frames, pool, side):
    for pair in three_frames(pool, (1, 32, side, side)):
        assert agreement(*pair).error <= (0 if isinstance(pool, nn.MaxPool2d) else 0.01)
    for op in port(pool, (torch.randn(1, 32, side, side),), backend="emulator").graph.layers:
        assert not isinstance(op, MaxPool | AvgPool) or max(op.padding) <= 1  # ttnn refuses more than half a window.


@pytest.mark.parametrize("shape", [(1, 96, 7, 7), (2, 40, 57, 61)])
def test_a_global_maximum_is_exact(three_frames, shape):
    assert all(torch.equal(*pair) for pair in three_frames(nn.AdaptiveMaxPool2d(1), shape))


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (lambda: nn.Linear(9216, 40), (1, 9216)),
        (lambda: nn.Linear(8192, 64), (3, 8192)),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(25088, 48), nn.ReLU()), (1, 512, 7, 7)),
    ],
)
def test_linear_layers_of_many_inputs(three_frames, module, shape):
    assert all(agreement(*pair).error < 0.02 for pair in three_frames(module(), shape))


def test_a_concat_of_more_tensors_than_a_copy_takes(three_frames, network):
    module = network(lambda _, x: torch.cat([x[:, :8], x[:, 8:]] * 150, 1))
    assert all(torch.equal(*pair) for pair in three_frames(module, (1, 16, 2, 3)))


@pytest.mark.parametrize("gain", [20, 100])
@pytest.mark.parametrize("after", [nn.Identity(), nn.Sequential(nn.ReLU(), nn.MaxPool2d(2))], ids=["", "pooled"])
def test_a_loud_channel_leaves_its_neighbours_right(three_frames, gain, after):
    module = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.BatchNorm2d(32), after)
    module[1].weight.data[3] = gain

    def worst_channel(expected, actual):
        return float(((actual - expected).square().sum((0, 2, 3)) / expected.square().sum((0, 2, 3))).max().sqrt())

    unchecked = three_frames(module, (1, 32, 16, 16), min_pcc=None)[0]
    assert agreement(*unchecked).pcc > 0.999 and worst_channel(*unchecked) > 0.03
    assert all(worst_channel(*pair) < 0.03 for pair in three_frames(module, (1, 32, 16, 16)))


@pytest.mark.parametrize(("before", "after"), [(14, 46), (26, 44)])
def test_nearest_upsampling_picks_torchs_pixels(three_frames, network, before, after):
    module = network(lambda _, x: F.interpolate(x, after))
    assert all(torch.equal(*pair) for pair in three_frames(module, (1, 8, before, before)))


@pytest.mark.parametrize(
    ("conv", "shape"),
    [
        (lambda: nn.Conv2d(40, 3, 3, padding=1), (2, 40, 20, 1)),  # too many runs of pixels for ttnn's reader
        (lambda: nn.Conv2d(3, 16, 14, 14), (40, 3, 14, 14)),
        (lambda: nn.Conv2d(1433, 22, 5, padding=2), (1, 1433, 3, 3)),  # more weights than a core holds
        (lambda: nn.Sequential(nn.ReLU(), nn.Conv2d(1200, 5, 3)), (1, 1200, 5, 5)),  # too long a sum for bfloat16
    ],
)
def test_convs_of_odd_proportions(three_frames, conv, shape):
    assert all(agreement(*pair).error < 0.015 for pair in three_frames(conv(), shape))

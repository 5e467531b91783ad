"""What the chip needs and the simulator forgives."""

import re
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import port
from ttport.cli.networks import load_network
from ttport.common import toolchain
from ttport.common.errors import DoesNotFitError
from ttport.common.export.listing import Listing
from ttport.common.hardware import limits
from ttport.common.hardware.targets import TARGETS
from ttport.common.kernels.direct_conv.instruction import RunDirectConv
from ttport.common.kernels.formats import upgrades
from ttport.common.plans.rows import Row
from ttport.common.precision.searching import search_formats
from ttport.common.settings import Settings

pytestmark = pytest.mark.usefixtures("seeded")


def unpacker_steps(ported):
    """Of each tap of each direct conv."""
    convs = (line.instruction for line in ported.program.frame if isinstance(line.instruction, RunDirectConv))
    return [taps.steps for conv in convs for taps in conv.compute.taps]


def test_a_wide_linear_layer_stays_within_the_unpackers_counter():
    steps = unpacker_steps(port(nn.Linear(8192, 64), (torch.randn(1, 8192),), backend="emulator"))
    assert steps and max(steps) <= limits.UNPACKER_STEPS


def test_so_does_an_input_whose_shards_are_padded_past_it(check_port, network):
    """4,096 channels over 43 cores take 4,128."""
    module = network(lambda self, x: self.conv(x.relu()), conv=nn.Conv2d(4096, 32, 1))
    inputs, overrides = (torch.randn(1, 4096, 2, 2),), {"relu": {"shard": "width", "grid": 43}}
    assert unpacker_steps(port(module, inputs, backend="emulator", overrides=overrides)) == [256, 2]
    check_port(module, inputs, overrides)


def test_a_halo_stays_within_its_16_bit_places():
    conv = nn.Conv2d(3, 32, 3, stride=(64, 8), padding=(400, 0))
    keys = {"kernel": "ttnn", "shard": "height", "grid": 1, "slices": 0, "fold": 1}
    with pytest.raises(DoesNotFitError):
        port(conv, (torch.randn(1, 3, 1, 88),), backend="emulator", overrides={"*": keys}).__enter__()


@pytest.mark.parametrize("target", ["n150", "n300"])
def test_ttport_never_chooses_hifi4_with_float32_sums_on_a_wormhole(target, network, said):
    rows = [*load_network("yolov4-tiny", "synthetic", "64", 1).port(Settings("emulator", target)).plan.layers.values()]
    module = network(lambda self, x: self.conv(x.relu()[:, 1::2]), conv=nn.Conv2d(40, 32, 3))
    ported = port(module, (torch.randn(1, 80, 8, 8),), target, "emulator", min_pcc=0.99999)
    search_formats(ported.planning, [ported.graph.feed(ported.example_inputs)], 0.99999)
    rows += ported.planning.rows.values()
    for start in ("HiFi2", "HiFi3"):
        rows += upgrades(ported.graph["conv"], Row(fidelity=start, accumulate="fp32"), TARGETS[target])
    assert {row.fidelity for row in rows} & {"HiFi3", "HiFi4"} == {"HiFi3"}
    assert not any("HiFi4" in message for message in said)


def test_nor_does_it_let_ttnn_choose_that_for_a_large_average():
    program = port(nn.AvgPool2d(7), (torch.randn(1, 32, 14, 14),), backend="emulator").program
    assert "MathFidelity.HiFi3" in Listing(program).setup


def test_a_user_who_sets_it_gets_it_with_a_warning(said):
    ported = port(nn.Conv2d(32, 32, 1), (torch.randn(1, 32, 4, 4),), "n150", "emulator", {"*": {"fidelity": "HiFi4"}})
    assert ported.plan.layers["conv2d"].fidelity == "HiFi4"
    assert "use HiFi3" in said[0]


@pytest.mark.mock
@pytest.mark.parametrize("grid", ["8x8", "7x8"])
def test_an_n300_uses_all_eight_rows_and_plans_for_seven_still_run(grid):
    x, convs = torch.randn(1, 256, 56, 32), nn.Sequential(nn.Conv2d(256, 256, 1), nn.Conv2d(256, 256, 1))
    overrides = {"*": {"shard": "block", "grid": grid}, "1": {"kernel": "ttnn"}}
    with port(convs, (x,), "n300", "mock", overrides) as ported:
        assert ported(x).shape == x.shape


@pytest.mark.simulator
def test_the_copy_and_map_kernels_on_blackhole(network):
    module = network(lambda _, x: F.interpolate(torch.cat([F.mish(x), x.sigmoid() * x], 1), scale_factor=2))
    with port(module, (x := torch.randn(2, 72, 9, 7),), "p150", "simulator", guard=True) as ported:
        torch.testing.assert_close(ported(x), module(x), rtol=0.02, atol=0.005)


@pytest.fixture(scope="module")
def compiled(tmp_path_factory, network):
    """The instructions of convs' compute kernels, by core, as the chip would be given them."""
    functions = [F.mish, F.mish, torch.sigmoid, F.hardswish, F.leaky_relu, lambda x: F.leaky_relu(x, -1)]
    convs = nn.ModuleList(nn.Conv2d(32, 32, 3) for _ in functions)
    module = network(lambda self, x: [f(conv(x)) for f, conv in zip(functions, self.convs, strict=True)], convs=convs)
    overrides = {"*": {"shard": "height", "grid": 1}, "mish@2": {"approximate": True}}
    cache, x = tmp_path_factory.mktemp("kernels"), torch.randn(1, 32, 6, 12)  # 46 positions: a tile and a half
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TT_METAL_CACHE", str(cache))
        with port(module, (x,), backend="mock", overrides=overrides, min_pcc=None) as ported:
            ported(x)
    objdump = toolchain.sfpi_folder() / "compiler/bin/riscv-tt-elf-objdump"

    def instructions(path):
        text = subprocess.run([objdump, "-d", "--no-show-raw-insn", path], capture_output=True, text=True).stdout
        return [(int(at, 16), name, rest) for at, name, rest in re.findall(r"^ *(\w+):\t(\S+)\t?(.*)$", text, re.M)]

    found = {core: list(cache.glob(f"**/kernels/**/trisc{n}.elf")) for n, core in enumerate(["unpack", "math", "pack"])}
    assert all(len(paths) == len(functions) for paths in found.values())
    return {core: list(map(instructions, paths)) for core, paths in found.items()}


def stalls(instruction, blocked, until):
    """Whether it is a STALLWAIT with these bits of its block mask and of its condition mask."""
    _, name, operands = instruction
    masks = list(map(int, operands.split(","))) if name == "ttstallwait" else [0, 0]
    return masks[0] & blocked == blocked and masks[1] & until == until


@pytest.mark.slow
@pytest.mark.mock
def test_the_first_unpack_waits_for_the_risc_vs_configuration(compiled):
    for code in compiled["unpack"]:
        first = [name for _, name, _ in code].index("ttunpacr")
        assert any(stalls(instruction, blocked=1 << 3, until=1 << 13) for instruction in code[:first])


@pytest.mark.slow
@pytest.mark.mock
def test_the_packers_finish_their_pieces_of_strips_before_they_get_new_addresses(compiled):
    for code in compiled["pack"]:
        tensix = [instruction for instruction in code if instruction[1].startswith("tt")]
        last = [name for _, name, _ in tensix].index("ttpacr")
        while tensix[last + 1][1] in ("ttpacr", "ttsetadc"):
            last += 1
        assert stalls(tensix[last + 1], blocked=1 << 6, until=0b1111 << 3)


@pytest.mark.slow
@pytest.mark.mock
def test_each_activations_loop_fits_the_math_cores_cache(compiled):
    for code in compiled["math"]:
        jumps = ((at, re.search(r"(\w+) <", operands)) for at, name, operands in code if name[0] == "b" or name == "j")
        loops = [range(int(to[1], 16), at + 4, 4) for at, to in jumps if to and int(to[1], 16) < at]
        vector = [at for at, name, _ in code if name.startswith("sfp")]
        assert 40 < len(vector) <= 2 * limits.MATH_CACHE_INSTRUCTIONS  # for a whole tile, and for half of one
        stores = {at for at, name, _ in code if name == "sfpstore"}
        assert min(len(loop) for loop in loops if stores.intersection(loop)) <= limits.MATH_CACHE_INSTRUCTIONS

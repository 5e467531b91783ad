"""`ttport selftest`, and what later runs make of its result."""

import json
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from ttport import CheckFailed, DeviceError, InputError, port
from ttport.cli.main import main
from ttport.common import toolchain
from ttport.common.device.opening import Opening
from ttport.common.hardware.targets import TARGETS
from ttport.common.metrics import pcc
from ttport.common.plans.plan import write_plan
from ttport.common.selftest import record, run

CONV = nn.Sequential(nn.Conv2d(32, 64, 3), nn.Mish()), (torch.randn(1, 32, 12, 12),)


@pytest.fixture(autouse=True)
def own_records(monkeypatch, tmp_path):
    monkeypatch.setattr(record, "home", lambda: tmp_path)


@pytest.fixture
def selftest(capsys):
    def command(*arguments):
        with pytest.raises(SystemExit) as stop:
            main(["selftest", "--backend", "simulator", *arguments])
        printed = capsys.readouterr()
        return stop.value.code, dict(line.split() for line in printed.out.splitlines()[1:]), printed.err

    return command


@pytest.mark.parametrize("on", ["emulator", "interpreter"])
@pytest.mark.parametrize("kernel", run.tested_kernels())
def test_each_case_is_exact_in_the_devices_formats_and_runs_its_kernel(kernel, on):
    case = run.tested_kernels()[kernel].make_case(torch.Generator().manual_seed(0))
    ported = port(case.module, case.frames[0], backend=on, overrides=case.overrides, min_pcc=None)
    launched = {type(line.instruction).__name__ for line in ported.program.frame if line.instruction.writes}
    # The pool reads and writes DRAM itself. The map kernel makes tiles for the last two.
    expected = {
        "copy": {"RunCopy"},
        "map": {"RunCopy", "RunMap"},
        "conv": {"RunCopy", "RunDirectConv"},
        "pool": {"RunDirectPool"},
        "matmul": {"RunCopy", "RunMap", "RunMatMul"},
        "channel_max": {"RunCopy", "RunMap", "RunChannelMax"},
    }
    assert launched == expected[kernel]
    for frame in case.frames:
        torch.testing.assert_close(ported(*frame), case.module(*frame), rtol=0, atol=1e-6)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("target", "checks"),
    [("n150", "copy map conv pool matmul channel_max trace"), ("p150", "copy map matmul channel_max trace")],
)
def test_it_passes(selftest, target, checks):
    assert selftest("--target", target)[:2] == (0, dict.fromkeys(checks.split(), "passed"))


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("kernel", "fault"),
    [
        ("copy", ("copy/copy.cpp", "run->count; run", "run->count && !MOVER; run")),
        ("map", ("map/map.cpp", "first + t, first + t, t)", "first + t, first, t)")),
        ("map", ("activations/activations.cpp", "MAD(B, A, 4, ZERO) AT_LEAST(A, B)", "AT_LEAST(A, ZERO)")),
    ],
)
def test_a_fault_without_a_fallback_is_named_and_stops_later_runs(selftest, plant, kernel, fault):
    plant(*fault)
    code, results, message = selftest()
    assert (code, list(results.items())[-1]) == (1, (kernel, "FAILED"))
    assert f"The {kernel} kernel failed" in message
    with pytest.raises(CheckFailed, match=f"The {kernel} kernel failed.* No network can run without it"):
        port(*CONV, backend="simulator").__enter__()


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        (
            ("direct_conv/wormhole.cpp", "(position + step * STRIP", "(position + 1 + step * STRIP"),
            "values of third are wrong",
        ),
        (("direct_conv/conv.cpp", "PACK((packing::end_band()));", ""), "hung for 40 s"),
    ],
)
def test_a_faulty_conv_is_named_and_ttnns_takes_its_place(selftest, plant, monkeypatch, tmp_path, fault, symptom):
    plant(*fault)
    monkeypatch.setenv("TTPORT_TIMEOUT", "40")
    code, results, message = selftest()
    assert (code, results) == (1, dict.fromkeys([*run.tested_kernels(), "trace"], "passed") | {"conv": "FAILED"})
    assert "The conv kernel failed" in message and symptom in message
    (kept,) = tmp_path.glob("selftest/*")
    assert {"result.json", "conv.py", "conv.npz", "conv_found.npz", "conv.log"} <= {
        path.name for path in kept.iterdir()
    }
    with port(*CONV, backend="simulator") as ported:
        assert pcc(CONV[0](*CONV[1]), ported(*CONV[1])) > 0.999
        assert ported.plan.layers["0"].kernel == "ttnn"


@pytest.mark.simulator
def test_a_faulty_pool_is_named_and_ttnns_takes_its_place(selftest, plant):
    plant("direct_pool/pool.cpp", "TTI_SFPSWAP(0, 0, 1,", "TTI_SFPSWAP(0, 1, 0,")
    code, results, message = selftest()
    assert (code, [check for check in results if results[check] == "FAILED"]) == (1, ["pool"])
    assert "The pool kernel failed" in message
    x = torch.randn(1, 32, 8, 8).bfloat16().float()
    with port(nn.Sequential(nn.MaxPool2d(2)), (x,), backend="simulator") as ported:
        assert ported(x).equal(nn.MaxPool2d(2)(x)) and ported.plan.layers["0"].kernel == "ttnn"


@pytest.fixture
def card(monkeypatch):
    """An n150 that fails the checks in `faults`, and notes those that `ran`."""

    state = SimpleNamespace(faults={}, ran=[], firmware="19.1")

    def fault(_self, kernel, frames, traced):
        state.ran.append((kernel, frames, traced))
        return state.faults.get((kernel, frames, traced))

    monkeypatch.setattr(toolchain, "cards", lambda: ["n150"])
    monkeypatch.setattr(toolchain, "firmware", lambda _: state.firmware)
    monkeypatch.setattr(Opening, "lacks", lambda _: None)
    monkeypatch.setattr(run.SelfTest, "_fault", fault)
    return state


def test_a_card_is_tested_once_for_each_firmware(card, tmp_path):
    whole = [(kernel, 2, False) for kernel in ("copy", "map", "conv", "pool", "matmul", "channel_max")]
    whole += [("conv", 50, True)]
    ported = port(*CONV)
    assert card.ran == []  # Planning alone opens nothing.
    assert ported.opening().traced and port(*CONV).opening().traced
    assert card.ran == whole
    card.firmware = "19.2"
    port(*CONV).opening()
    assert card.ran == 2 * whole
    assert {json.loads(path.read_text())["firmware"] for path in tmp_path.glob("**/result.json")} == {"19.1", "19.2"}


def test_a_stored_plan_falls_back_too_but_the_conv_cannot_be_forced(card, said, tmp_path):
    write_plan(port(*CONV).planning.plan(), tmp_path / "plan.toml")
    card.faults["conv", 2, False] = "It is wrong."
    ported = port(*CONV, plan=tmp_path / "plan.toml")
    assert ported.plan.layers["0"].kernel == "direct"
    ported.opening()
    assert ported.plan.layers["0"].kernel == "ttnn"
    assert "The conv kernel failed" in said[-1] and "It is wrong." in said[-1] and str(tmp_path) in said[-1]
    forced = port(*CONV, overrides={"0": {"kernel": "direct"}})
    forced.opening()
    with pytest.raises(InputError, match="failed `ttport selftest`"):
        forced.plan  # noqa: B018


def test_a_failed_kernel_that_few_networks_need_stops_only_those(card, network):
    card.faults["matmul", 2, False] = "It is wrong."
    assert port(*CONV).opening().traced
    product = port(network(lambda _, x: x @ x), (torch.randn(1, 1, 32, 32),))
    product.opening()
    with pytest.raises(InputError, match="matmul"):
        product.plan  # noqa: B018


@pytest.mark.parametrize(("also_untraced", "traced", "kernel"), [(False, False, "direct"), (True, True, "ttnn")])
def test_unsteady_replays_are_laid_to_the_trace_or_the_kernel(card, also_untraced, traced, kernel):
    card.faults.update({("conv", 50, True): "Frame 9 differs.", ("conv", 50, False): also_untraced and "So does this."})
    ported = port(*CONV)
    assert (ported.opening().traced, ported.plan.layers["0"].kernel) == (traced, kernel)


def test_a_device_that_does_not_open_is_no_kernels_fault(monkeypatch):
    def busy(_):
        raise DeviceError("The card failed to open: busy")

    monkeypatch.setattr(run, "Worker", busy)
    opening = Opening("card", TARGETS["n150"])
    with pytest.raises(DeviceError, match="busy"):
        run.SelfTest(opening, record.Record(opening)).run()
    assert record.Record(opening).results == {}

"""plan, check, bench and eval, on a user's own small network where the model does not matter."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from ttport.cli.main import main
from ttport.cli.networks import load_network
from ttport.common.bench import benchmark, measure
from ttport.common.device.executor import as_arrays, as_tensors
from ttport.common.emulator.executor import Emulator
from ttport.common.metrics import pcc
from ttport.common.plans.plan import read_plan
from ttport.common.settings import Settings
from ttport.yolov4.media.samples import PHOTOS, bundled

SOURCE = """
from torch import nn

def small():
    return nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(64, 64, 3), nn.Mish())

def wrong():
    return 3
"""
SMALL = ("my_networks:small", "--size", "32")


@pytest.fixture
def run(tmp_path, monkeypatch, capfd):
    (tmp_path / "my_networks.py").write_text(SOURCE)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return SimpleNamespace(code=stop.value.code, out=out, err=err)

    return call


def test_help_does_not_import_torch():
    code = "import sys; from ttport.cli.main import _app; _app(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_plan_keeps_set_rows_and_check_shows_them(run, tmp_path):
    planned = run("plan", *SMALL, "--set", "3.shard=block", "--set", "3.grid=4x2", "--no-mock", "--out", "p.toml")
    plan = read_plan(tmp_path / "p.toml")
    assert (planned.code, plan.checked, plan.layers["3"].grid) == (0, False, "4x2")
    assert "Unchecked" in planned.out
    checked = run("check", *SMALL, "--plan", "p.toml", "--no-mock")
    assert checked.code == 0
    assert ["3", "conv", "(direct)", "block", "4x2"] in [line.split()[:5] for line in checked.out.splitlines()]


@pytest.mark.mock
def test_a_plan_is_confirmed_on_the_mock(run, tmp_path):
    assert run("plan", *SMALL).code == 0
    assert read_plan(tmp_path / "plan.toml").checked
    assert {path.name for path in tmp_path.iterdir()} - {"__pycache__"} == {"my_networks.py", "plan.toml"}


def test_a_lower_pcc_buys_cheaper_formats(run, tmp_path):
    fidelities = []
    for least in (0.99999, 0.99):
        assert run("plan", *SMALL, "--min-pcc", least, "--no-mock").code == 0
        fidelities.append({row.fidelity for row in read_plan(tmp_path / "plan.toml").layers.values()} - {None})
    assert fidelities[1] == {"LoFi"} != fidelities[0]


def test_the_formats_found_keep_the_pcc_on_every_sample(run, tmp_path):
    photos = [bundled(name) for name in PHOTOS[1:3]]
    result = run("plan", *SMALL, "--min-pcc", 0.99998, "--sample", photos[0], "--sample", photos[1], "--no-mock")
    assert (result.code, "on 2 sample(s)" in result.out) == (0, True)
    network = load_network(SMALL[0], None, "32", 1)
    with network.port(Settings("emulator", plan=tmp_path / "plan.toml")) as ported:
        assert min(pcc(ported.module(*x), ported(*x)) for x in map(network.read, photos)) >= 0.99998


@pytest.mark.parametrize(("command", "code"), [("check", 1), ("bench", 2)])
def test_a_plan_that_does_not_fit(run, command, code):
    result = run(command, "my_networks:small", "--size", "512", "--set", "0.grid=8", "--set", "0.slices=0")
    assert result.code == code
    assert result.err.startswith("ttport: 0 does not fit the n150's L1, by ")
    assert "nearest config that fits has" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("bench", "unte"), "Did you mean 'unet'?"),
        (("bench", "my_networks:absent"), "Cannot build my_networks:absent: AttributeError"),
        (("bench", "my_networks:wrong"), "must return an nn.Module"),
        (("bench", "unet", "--size", "100"), "multiples of 16"),
        (("bench", "unet", "--weights", "none.pt"), "none.pt"),
        (("bench", *SMALL, "--backend", "reference"), "no speed to report"),
        (("check", "unet", "--module", "encodr1"), "Did you mean 'encoder1'?"),
        (("plan", *SMALL, "--measure", "--backend", "emulator"), "--measure needs a card"),
        (("plan", *SMALL, "--sample", "photo.jpg"), "--sample gives the inputs for --min-pcc"),
        (("plan", *SMALL, "--min-pcc", "0.99", "--sample", "none.jpg"), "none.jpg"),
        (("eval", "resnet", "."), "no metric for 'resnet'"),
    ],
)
def test_bad_input_is_one_message(run, arguments, message):
    result = run(*arguments)
    assert (result.code, result.err.count("\n")) == (2, 1)
    assert message in result.err


@pytest.mark.parametrize(("target", "layers"), [("n150", 3), ("e150", 4), ("n300", 3), ("p150", 4)])
def test_an_estimate_is_called_an_estimate(run, target, layers):
    result = json.loads(run("bench", *SMALL, "--backend", "emulator", "--target", target, "--json").out)
    assert result.keys() & {"fps", "clocks", "estimated_fps"} == {"estimated_fps"}
    assert (result["backend"], result["target"]) == ("emulator", target)
    assert result["programs"] >= len(result["layers"]) == layers  # Only the direct conv fuses its Mish.
    assert result["dram_bytes"] >= 2 * (32 * 32 * 3 + 14 * 14 * 64)


def test_bench_checks_the_output_that_it_timed(run, monkeypatch):
    stream = Emulator.stream
    monkeypatch.setattr(Emulator, "stream", lambda *args: ({k: x.flip(1) for k, x in y.items()} for y in stream(*args)))
    result = run("bench", *SMALL, "--backend", "emulator", "--keep-formats")
    assert (result.code, result.out) == (1, "")
    assert "speed means nothing" in result.err


@pytest.mark.simulator
def test_the_simulator_gives_clocks_only_in_lock_step(run, monkeypatch):
    result = json.loads(run("bench", *SMALL, "--backend", "simulator", "--json").out)
    assert not result.keys() & {"fps", "estimated_fps"}
    if "note" not in result:
        assert result["clocks"] == sum(layer["clocks"] for layer in result["layers"]) > 1000
    probe = measure.Worker.probe
    monkeypatch.setattr(
        measure.Worker, "probe", lambda self, name, *rest: None if name == "clock_kind" else probe(self, name, *rest)
    )
    result = json.loads(run("bench", *SMALL, "--backend", "simulator", "--json").out)
    assert ("clocks" in result, result["note"]) == (False, measure.NOT_LOCK_STEP)


@pytest.mark.simulator
def test_a_cards_timing_code_runs(run):
    """Traced on the simulator, whose seconds mean nothing, but whose outputs must be right."""
    with load_network(SMALL[0], None, "32", 1).port(Settings("simulator", trace=True)) as ported:
        feed = ported.graph.feed(ported.example_inputs)
        _, outputs = ported.worker.probe("frame_seconds", as_arrays(feed, ported.program), 2)
        assert pcc(ported.module(*ported.example_inputs), ported.graph.returned(as_tensors(outputs))) > 0.999
        assert list(ported.worker.probe("layer_seconds", 1)) == ["0", "2", "3"]
        assert list(benchmark.end_to_end(ported, 3)["latency_ms"]) == ["p50", "p90", "p99"]


def test_eval_puts_the_backend_beside_float32(run, shared_data):
    patient = next((shared_data / "lgg").glob("*CS_4944*"))
    result = json.loads(run("eval", "unet", patient, "--backend", "emulator", "--json").out)
    assert result["reference_dice"] > 0.75
    assert 0 < abs(result["dice"] - result["reference_dice"]) < 0.005


def test_check_shows_what_an_override_changes(run):
    checked = run("check", *SMALL, "--no-mock", "--set", "0.act_block_h=8")
    before, after = (line.split() for line in checked.out.partition("What --set changes:")[2].splitlines()[2:4])
    assert (before[:2], after[:2], after[6]) == (["0", "before"], ["0", "after"], "8")
    assert before[6] != "8" and "Without --set, n150: L1 peak" in checked.out
    assert "--set changes" not in run("check", *SMALL, "--no-mock").out


def test_calibrate_needs_a_device_that_takes_time(run):
    result = run("calibrate", *SMALL, "--backend", "emulator")
    assert result.code == 2 and "The emulator backend times nothing" in result.err

import json
import shlex
from collections import OrderedDict
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from ttport.cli.main import main
from ttport.common.emulator.executor import Emulator
from ttport.common.pcc import tracker

ODD = "[red]it's[0]"


def factory():
    body = nn.Sequential(nn.Conv2d(16, 16, 3), nn.BatchNorm2d(16), nn.ReLU())
    layers = {"stem": nn.Conv2d(8, 16, 3), "body": body, ODD: nn.Conv2d(16, 16, 1), "pool": nn.MaxPool2d(2)}
    return nn.Sequential(OrderedDict(layers)), (torch.randn(1, 8, 12, 12),)


def strict(constant):
    raise AssertionError(f"{constant} is not JSON")


@pytest.fixture
def run(tmp_path, capsys):
    def run(*arguments, model=f"{__name__}:factory"):
        with pytest.raises(SystemExit) as stop:
            main(["pcc", model, "--backend", "emulator", "--out", str(tmp_path), *map(str, arguments)])
        path, printed = tmp_path / "report.json", capsys.readouterr()
        report = json.loads(path.read_text(), parse_constant=strict) if path.exists() else None
        return SimpleNamespace(code=stop.value.code, report=report, path=path, out=printed.out, err=printed.err)

    return run


@pytest.fixture
def plant(monkeypatch):
    """Makes the device's pool wrong."""

    def plant(fault):
        right = Emulator.evaluate
        monkeypatch.setattr(
            Emulator,
            "evaluate",
            lambda self, op, *x: (fault if op.name == "pool" else torch.clone)(right(self, op, *x)),
        )
        monkeypatch.setattr(tracker, "Emulator", SimpleNamespace)  # So that it takes this one for a device.

    return plant


def test_a_healthy_report(run, tmp_path):
    result = run("--min-pcc", 0.999)
    report = result.report
    assert (result.code, report["format"], report["backend"], report["worst_op"]) == (0, 2, "emulator", None)
    assert [(op["name"], op["kind"]) for op in report["ops"]][2:] == [
        ("body.0", "conv"),
        (ODD, "conv"),
        ("pool", "max_pool"),
    ]
    assert report["output_pcc"] == pytest.approx(report["ops"][-1]["cumulative_pcc"])
    assert report["ops"][-1]["cumulative_pcc"] < report["ops"][-1]["local_pcc"] == 1
    for op in report["ops"]:
        assert any(line.startswith(op["name"]) and f"{op['local_pcc']:.6f}" in line for line in result.out.splitlines())
    assert "No op is to blame" in (tmp_path / "report.html").read_text(encoding="utf-8")


def test_the_gate_fails_and_the_printed_advice_passes_it(run):
    lossy = ("--min-pcc", 0.999, "--set", "*it's*.weights_dtype=bfloat4_b")
    result = run(*lossy)
    assert (result.code, result.report["worst_op"]) == (1, ODD)
    assert "below --min-pcc" in result.err
    assert run(*lossy[2:]).code == 0
    advice = shlex.split(result.out.split("Try ")[1].split(", which")[0])
    assert run(*lossy, *advice).code == 0


def test_the_gate_fails_on_a_wrong_kernel_that_pcc_cannot_see(run, plant):
    plant(lambda x: 2 * x)
    result = run("--min-pcc", 0.99)
    assert result.report["output_pcc"] > 0.99
    assert result.code == 1
    assert "pool is a wrong kernel" in result.err


def test_a_report_of_nans_is_still_json(run, plant):
    plant(lambda x: x * torch.nan)
    report = run().report
    assert (report["worst_op"], report["output_pcc"], report["ops"][-1]["nans"]) == ("pool", 0, 16 * 4 * 4)


def test_against_the_report_that_it_replaces(run):
    path = run().path
    assert "nothing has changed" in run("--against", path).out
    changes = run("--against", path, "--set", "body.weights_dtype=bfloat4_b").out.split("earlier report:")[1]
    assert "worst_op: None -> body.0" in changes
    assert "body.0: ok -> lost precision, local error" in changes
    assert "weights_dtype bfloat8_b -> bfloat4_b" in changes
    assert "stem" not in changes
    assert "stem: gone" in run("--against", path, "--module", "body").out


def test_one_module_under_its_full_names(run):
    report = run("--module", "body").report
    assert [op["name"] for op in report["ops"]] == ["input", "body.0"]
    assert report["inputs"] == [[1, 16, 10, 10]]


def test_reproduce_takes_a_layer_that_was_merged_into_an_op(run, tmp_path):
    result = run("--reproduce", "body.2")
    (script,) = tmp_path.rglob("*.py")
    assert result.code == 0
    assert str(script) in result.out
    assert "body.0" in script.read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b"\xff<html>", "not JSON"),
        (b"[]", "has no 'format'"),
        (b'{"format": 3}', "is format 3"),
        (b'{"format": 1}', "damaged"),
    ],
)
def test_a_bad_earlier_report_stops_the_run_before_it_starts(run, tmp_path, content, message):
    if content:
        (tmp_path / "old.json").write_bytes(content)
    result = run("--against", tmp_path / "old.json", model="no_such:model")
    assert result.code == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("--min-pcc", "99", "between -1 and 1"),
        ("--min-pcc", "nan", "between -1 and 1"),
        ("--module", "bdy", "'body'"),
        ("--reproduce", "stm", "'stem'"),
        ("--backend", "mock", "no device numerics"),
    ],
)
def test_bad_options(run, option, value, message):
    result = run(option, value)
    assert (result.code, result.report) == (2, None)
    assert message in result.err


def drifting():
    """Forty convs that each lose a little, in a network that makes much of small errors."""
    layers = [layer for _ in range(40) for layer in (nn.Conv2d(32, 32, 1, bias=False), nn.Tanh())]
    for conv in layers[::2]:
        nn.init.normal_(conv.weight, std=1.55 / 32**0.5)
    return nn.Sequential(*layers), (torch.randn(1, 32, 8, 8),)


def test_many_small_errors_are_a_finding_with_a_cure(run, tmp_path):
    rough = ("--set", "*.weights_dtype=bfloat8_b", "--set", "*.fidelity=LoFi")
    result = run(*rough, "--min-pcc", 0.9, model=f"{__name__}:drifting")
    report = result.report
    assert (result.code, report["passed"], report["worst_op"]) == (1, False, None)
    assert 0.5 < report["output_pcc"] < 0.9
    assert run(*rough, model=f"{__name__}:drifting").code == 1
    assert 'id="finding" class="wrong_kernel"' in (tmp_path / "report.html").read_text(encoding="utf-8")
    shares = {op["name"]: op["share"] for op in report["ops"]}
    assert sum(shares.values()) == pytest.approx(1)
    # The network amplifies an error at every layer, so the first ones count most.
    assert sum(list(shares.values())[:11]) > 0.6
    assert f"The largest shares: {max(shares, key=shares.get)} (" in report["finding"]
    cure = [word for assignment in report["suggestion"] for word in ("--set", assignment)]
    assert not any(assignment.startswith(("*", "78.")) for assignment in report["suggestion"])
    assert run(*rough, *cure, "--keep-formats", "--min-pcc", 0.9, model=f"{__name__}:drifting").code == 0


def loud():
    module = nn.Sequential(nn.Conv2d(32, 32, 3), nn.BatchNorm2d(32))
    module[1].weight.data[3] = 100
    return module, (torch.randn(1, 32, 16, 16),)


def test_a_spoilt_channel_fails_a_report_whose_pcc_is_fine(run):
    result = run("--keep-formats", model=f"{__name__}:loud")
    assert (result.code, result.report["suggestion"]) == (1, ["0.weights_dtype=bfloat16"])
    assert result.report["output_pcc"] > 0.999
    assert "The output is bad: channel" in result.report["finding"]
    assert run(model=f"{__name__}:loud").code == 0


def test_a_wrong_kernel_fails_without_being_asked(run, plant):
    plant(lambda x: 1.1 * x)
    assert run().code == 1

import sys
from pathlib import Path

import pytest
from ttport.cli import doctor
from ttport.common import toolchain

NO_TTNN = {"ttnn_python": None, "ttnn_version": None}


@pytest.mark.parametrize(
    ("found", "said", "unsaid"),
    [
        (NO_TTNN, ["run `ttport setup`, or set TTPORT_TTNN_PYTHON", " emulator, reference"], "simulator, emulator"),
        (NO_TTNN | {"ttnn_has_wheel": False}, ["wheels only for x86-64 Linux"], "ttport setup"),
        ({}, [f"{sys.executable} (ttport's own)"], "ttport setup"),
        ({"ttnn_python": Path("made/python")}, ["python (from `ttport setup`)"], "ttport's own"),
        ({"ttnn_version": "0.60.0"}, ["0.60.0", f"tested: {toolchain.TESTED_TTNN}", "not the tested"], "ttport setup"),
        ({"sfpi_folder": None}, ["Run `ttport setup`"], "simulator, emulator"),
        ({"sfpi_mismatch": "SFPI 1 is not 2"}, ["- SFPI 1 is not 2"], "pip install"),
        ({"simulator_library": None}, ["`ttport setup` to get the simulator"], "simulator, emulator"),
        ({"cards": ["n300", "e150"]}, ["0: n300, 1: e150", "card, simulator", "v0.55"], "pip install"),
    ],
)
def test_doctor(found, said, unsaid, monkeypatch, capsys):
    complete = {"ttnn_version": toolchain.TESTED_TTNN, "sfpi_folder": "sfpi", "simulator_library": "sim", "cards": []}
    complete |= {"sfpi_mismatch": None, "ttnn_python": Path(sys.executable), "ttnn_has_wheel": True}
    for name, value in (complete | found).items():
        monkeypatch.setattr(toolchain, name, lambda *_, value=value: value)
    monkeypatch.delenv("TT_METAL_SIMULATOR", raising=False)
    monkeypatch.delenv("TTPORT_TTNN_PYTHON", raising=False)
    doctor.command()
    report = capsys.readouterr().out
    assert [text for text in said if text not in report] == []
    assert unsaid not in report


def test_a_wrong_ttnn_python_is_the_next_thing_to_fix(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(toolchain, "_own_ttnn", lambda: None)
    monkeypatch.setenv("TTPORT_TTNN_PYTHON", str(tmp_path / "gone"))
    doctor.command()
    assert f"Next:\n- TTPORT_TTNN_PYTHON is {tmp_path / 'gone'}, which cannot be run" in capsys.readouterr().out

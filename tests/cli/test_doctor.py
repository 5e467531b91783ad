import pytest
from ttport.cli import doctor
from ttport.common import toolchain


@pytest.mark.parametrize(
    ("found", "said", "unsaid"),
    [
        ({"ttnn_version": None}, ["pip install ttnn==", " emulator, reference"], "ttport setup"),
        ({"ttnn_version": "0.60.0"}, ["0.60.0", f"tested: {toolchain.TESTED_TTNN}", "not the tested"], "ttport setup"),
        ({"sfpi_folder": None}, ["Run `ttport setup`"], "simulator, emulator"),
        ({"sfpi_mismatch": "SFPI 1 is not 2"}, ["- SFPI 1 is not 2"], "pip install"),
        ({"simulator_library": None}, ["`ttport setup` to get the simulator"], "simulator, emulator"),
        ({"cards": ["n300", "e150"]}, ["0: n300, 1: e150", "card, simulator", "v0.55"], "pip install"),
    ],
)
def test_doctor(found, said, unsaid, monkeypatch, capsys):
    complete = {"ttnn_version": toolchain.TESTED_TTNN, "sfpi_folder": "sfpi", "simulator_library": "sim", "cards": []}
    complete["sfpi_mismatch"] = None
    for name, value in (complete | found).items():
        monkeypatch.setattr(toolchain, name, lambda *_, value=value: value)
    monkeypatch.delenv("TT_METAL_SIMULATOR", raising=False)
    doctor.command()
    report = capsys.readouterr().out
    assert [text for text in said if text not in report] == []
    assert unsaid not in report

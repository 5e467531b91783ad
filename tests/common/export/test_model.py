import re

import numpy as np
import pytest
from ttport.cli.networks import load_network
from ttport.common.export.model import export_model
from ttport.common.settings import Settings


def export_unet(size, folder):
    ported = load_network("unet", None, size, 1).port(Settings("emulator", "n150"))
    return export_model(ported, "unet", "bundled", 0.99, folder)


@pytest.mark.simulator
def test_an_exported_unet_runs_without_ttport_and_fails_on_a_wrong_output(tmp_path, without_ttport):
    script = export_unet("64x64", tmp_path / "export")
    result = without_ttport(script)
    assert result.returncode == 0, result.stdout + result.stderr
    print(figures := re.search(r"conv: PCC (\S+),.*", result.stdout))
    assert float(figures[1]) > 0.999
    assert "The simulator took" in result.stdout
    assert "frames per second" not in result.stdout

    arrays = dict(np.load(script.with_suffix(".npz")))
    np.savez(script.with_suffix(".npz"), **arrays | {"expected0": -arrays["expected0"]})
    result = without_ttport(script, traced=True)  # as a card runs it
    assert result.returncode == 1
    assert f"FAILED: a PCC of -{figures[1]} " in result.stderr

import ast

import numpy as np
import pytest
import torch
from torch import nn
from ttport.cli.main import main

ODD = 'a"""\\N\nb'


def factory():
    module = nn.Sequential(nn.Conv2d(8, 32, 3), nn.ReLU(), nn.MaxPool2d(2))
    module.add_module(ODD, nn.Conv2d(32, 8, 1))
    return module, (torch.randn(2, 8, 12, 12),)


def nothing():
    return nn.Identity(), (torch.randn(1, 8, 4, 4),)


def export(folder, *arguments, model="factory"):
    with pytest.raises(SystemExit) as stop:
        main(["export", f"{__name__}:{model}", "--out", str(folder), *arguments])
    return stop.value.code


@pytest.mark.parametrize("target", ["n150", "n300", "p150", "e150"])
def test_the_script_imports_no_ttport_and_its_data_holds_the_float32_result(target, tmp_path, capsys):
    assert export(tmp_path, "--target", target, "--min-pcc", "0.95") == 0
    (script,) = tmp_path.glob("*.py")
    assert str(script) in capsys.readouterr().out
    text = script.read_text(encoding="utf-8")
    compile(text, script, "exec")
    nodes = list(ast.walk(ast.parse(text)))
    imported = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert imported <= {"argparse", "collections.abc", "numpy", "os", "pathlib", "sys", "time", "typing", "ttnn"} | (
        {"torch"} if target == "e150" else set()
    )
    assert "default=0.95" in text
    assert ("TT_METAL_SLOW_DISPATCH_MODE" in ast.get_docstring(ast.parse(text))) == (target != "e150")
    torch.manual_seed(0)
    module, (image,) = factory()
    with np.load(script.with_suffix(".npz"), allow_pickle=False) as arrays, torch.no_grad():
        assert np.array_equal(arrays["input0"], image)
        assert np.allclose(arrays["expected0"], module(image), atol=1e-6)


def test_overrides_reach_the_script(tmp_path):
    assert export(tmp_path, "--set", "0.kernel=ttnn", "--set", "0.fidelity=HiFi3") == 0
    assert "MathFidelity.HiFi3" in next(tmp_path.glob("*.py")).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "model", "message"),
    [
        (["--min-pcc", "99"], "factory", "between -1 and 1"),
        (["--target", "e15"], "factory", "'e150'"),
        ([], "nothing", "computes nothing"),
    ],
)
def test_bad_input_ends_with_one_message(arguments, model, message, tmp_path, capsys):
    assert export(tmp_path, *arguments, model=model) == 2
    assert message in capsys.readouterr().err


def test_a_folder_that_cannot_be_made_is_bad_input(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert export(tmp_path / "file") == 2
    assert "Cannot write" in capsys.readouterr().err

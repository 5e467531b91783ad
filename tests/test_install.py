"""ttport installed outside its checkout. Its dependencies are those of this environment."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_segments_beside_a_foreign_models_package(source, tmp_path):
    if not (ROOT / ".git").exists() or not shutil.which("git"):
        pytest.skip("needs a git checkout")
    pip, site, work = (sys.executable, "-m", "pip"), tmp_path / "site", tmp_path / "work"
    what = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run("git", "clone", "--quiet", ROOT, tmp_path / "clone")
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, tmp_path / "clone")
        (what,) = tmp_path.glob("*.whl")
    run(*pip, "install", "--no-deps", "--target", site, what)
    (work / "models" / "common").mkdir(parents=True)
    (work / "models" / "__init__.py").write_text("raise ImportError('this is the models package of tt-metal')")
    options = {"cwd": work, "env": {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (work, site)))}}

    assert run(sys.executable, "-c", "import ttport; print(ttport.__file__)", **options).startswith(str(site))
    run(sys.executable, site / "bin" / "ttport", "segment", "--out", "result", **options)
    assert json.loads((work / "result" / "summary.json").read_text())["weights"] == "bundled"
    assert list((work / "result" / "overlays").iterdir())
    tracked = run("git", "ls-tree", "-r", "--name-only", "HEAD", "models", cwd=ROOT).splitlines()
    assert [name for name in tracked if not (site / "ttport" / name.removeprefix("models/")).exists()] == []

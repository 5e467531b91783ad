"""The manual's commands and examples, run as they are written."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer
from ttport.cli.main import _app, main
from ttport.cli.networks import load_network
from ttport.common.settings import Settings
from ttport.yolov4.media.samples import bundled

ROOT = Path(__file__).parents[1]
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md")),
    *sorted(ROOT.glob("models/*/README.md")),
    *sorted(ROOT.glob("models/common/kernels/*/README.md")),
    ROOT / "weights/README.md",
]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))

# These need a card, the simulator, a download or files that only the reader has. Their options are still checked.
ONLY_PARSED = re.compile(r"--backend (card|sim)|--reproduce|^(setup|train|eval|segment |bench all)|[A-Z]{4,}")


def commands(page):
    lines = re.findall(r"^    (?:\.venv/bin/)?ttport (.*)$", page.read_text(), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@each_page
def test_commands_parse(page):
    group = typer.main.get_command(_app())
    for name, *arguments in commands(page):
        assert group.commands[name].make_context(name, arguments).command.name == name


@pytest.mark.slow
@each_page
def test_commands_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for name in ("photo.jpg", "photos/photo.jpg"):
        shutil.copy(bundled("rocket.jpg"), name)
    for arguments in commands(page):
        if ONLY_PARSED.search(" ".join(arguments)):
            continue
        uses_yolo = arguments[0] == "detect" or any(word.startswith("yolov4") for word in arguments)
        extra = ["--weights", "synthetic"] * (uses_yolo and "--weights" not in arguments)
        with pytest.raises(SystemExit) as stop:
            main([*arguments, *extra, *["--no-mock"] * (arguments[0] in ("plan", "check"))])
        assert stop.value.code == 0, arguments
    if page.parent.parent.name == "models":
        (rows,) = blocks(page, "toml")
        assert set(rows.splitlines()) <= set(Path("plan.toml").read_text().splitlines())


@pytest.mark.slow
@each_page
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)


def test_the_example_plan_loads(tmp_path):
    (text,) = blocks(ROOT / "docs/plans.md", "toml")
    (path := tmp_path / "plan.toml").write_text(text)
    layers = load_network("unet", None, None, 1).port(Settings("emulator", plan=path)).plan.layers
    assert (layers["encoder1.enc1conv2"].act_block_h, layers["pool4"].shard) == (128, "width")


@each_page
def test_links_lead_somewhere(page):
    for link, _, anchor in (text.partition("#") for text in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        target = page.parent / link if link else page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"^#+ (.*)$", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]

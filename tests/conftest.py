import os
import shutil
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from loguru import logger
from matching import assert_matches_emulator
from torch import nn
from torch.utils._pytree import tree_leaves
from ttport import port
from ttport.cli.options import parse_overrides
from ttport.common import toolchain
from ttport.common.device.opening import Opening
from ttport.common.hardware.targets import TARGETS
from ttport.common.kernels import sources
from ttport.common.metrics import pcc
from ttport.common.notices import warn_once
from ttport.common.settings import Settings

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--backend", default="auto", help="auto, card, simulator or emulator")
    parser.addoption("--plan", type=Path, help="a plan file for the per-module tests")
    parser.addoption("--set", action="append", metavar="GLOB.KEY=VALUE", help="an override for the per-module tests")
    parser.addoption("--weights", help="a checkpoint for the per-module tests")
    parser.addoption("--size", metavar="HxW", help="the input size for the per-module tests")
    parser.addoption("--seeds", default="0..20", metavar="FIRST..END", help="the random networks to run")


def pytest_configure(config):
    config.addinivalue_line("markers", "simulator: needs real kernels, so runs only with --backend simulator")
    config.addinivalue_line("markers", "mock: runs real ttnn on its mock device, so needs ttnn and SFPI")
    config.addinivalue_line("markers", "own_device: opens ttnn in the test's own Python, so needs ttnn beside torch")
    config.addinivalue_line("markers", "slow: takes minutes, so `make test` leaves it out and CI runs it")


def _backend(config):
    chosen = config.getoption("--backend")
    return ("card" if toolchain.cards() else "emulator") if chosen == "auto" else chosen


def pytest_generate_tests(metafunc):
    if "backend" in metafunc.fixturenames:
        metafunc.parametrize("backend", [_backend(metafunc.config)], scope="session")


def pytest_runtest_setup(item):
    if item.get_closest_marker("simulator") and _backend(item.config) != "simulator":
        pytest.skip("needs --backend simulator")
    if item.get_closest_marker("own_device") and not find_spec("ttnn"):
        pytest.skip("needs a Python that has ttnn")
    if item.get_closest_marker("mock") and (missing := Opening("mock", TARGETS["n150"]).lacks()):
        (pytest.fail if os.environ.get("TTPORT_REQUIRE_MOCK") else pytest.skip)(missing)


@pytest.fixture(scope="session")
def program_backend(backend):
    """One that runs the lowered program, which the emulator does not."""
    return "interpreter" if backend == "emulator" else backend


@pytest.fixture(scope="session")
def settings(backend):
    return Settings(backend)


@pytest.fixture(scope="session")
def model_settings(settings, pytestconfig):
    """With the plan and overrides of the command line."""
    overrides = parse_overrides(pytestconfig.getoption("--set"))
    return replace(settings, plan=pytestconfig.getoption("--plan"), overrides=overrides)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("needs the third-party test data in ../shared/data")
    return SHARED_DATA


class _Function(nn.Module):
    def __init__(self, function, layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, *inputs):
        return self.function(self, *inputs)


@pytest.fixture(scope="session")
def network():
    """`network(lambda self, x: self.conv(x), conv=...)` is a module."""
    return lambda function, **layers: _Function(function, layers).eval()


@pytest.fixture(scope="session")
def check_port(program_backend):
    """Ports a module, asserts that every output has torch's shape and values, and returns the plan.

    Without a device, the interpreter runs two frames, and each op has to match the emulator too.
    """

    def check(module, inputs, overrides=None, min_pcc=0.999, exact=False, **options):
        with port(module, inputs, backend=program_backend, overrides=overrides, **options) as ported, torch.no_grad():
            if program_backend == "interpreter":
                assert_matches_emulator(ported, [x.flip(list(range(x.ndim))) for x in inputs])
            pairs = zip(tree_leaves(module(*inputs)), tree_leaves(ported(*inputs)), strict=True)
            for number, (expected, actual) in enumerate(pairs):
                assert actual.shape == expected.shape, f"output {number}"
                assert pcc(expected, actual) >= min_pcc, f"output {number}"
                # PCC is blind to a wrong scale or offset.
                limit = 0 if exact else 2 * (2 * (1 - min_pcc)) ** 0.5 * expected.norm()
                assert (actual - expected).norm() <= limit, f"output {number}"
            return ported.plan

    return check


@pytest.fixture
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def said():
    """What ttport has told its user since the test began."""
    messages = []
    warn_once.cache_clear()
    sink = logger.add(lambda message: messages.append(message.record["message"]))
    yield messages
    with suppress(ValueError):  # The command line replaces all sinks.
        logger.remove(sink)


@pytest.fixture
def measured(record_property):
    """Passes a PCC through, and has it printed at the end of the run."""

    def record(found, of="PCC"):
        record_property("measured", f"{of} {found:.6f}")
        return found

    return record


def pytest_terminal_summary(terminalreporter):
    reports = [*terminalreporter.stats.get("passed", ()), *terminalreporter.stats.get("failed", ())]
    figures = {
        report.head_line: [text for key, text in report.user_properties if key == "measured"] for report in reports
    }
    if any(figures.values()):
        terminalreporter.section("measured against float32")
    for name, texts in figures.items():
        if texts:
            terminalreporter.line(f"{name}: {', '.join(texts)}")


@pytest.fixture
def plant(monkeypatch, tmp_path):
    """Changes the source of one of ttport's kernels."""
    folder = shutil.copytree(sources.FOLDER, tmp_path / "kernels")
    monkeypatch.setattr(sources, "FOLDER", folder)

    def change(name, old, new):
        text = (folder / name).read_text()
        assert old in text
        (folder / name).write_text(text.replace(old, new))

    return change

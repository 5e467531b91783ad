import os
from dataclasses import replace
from pathlib import Path

import pytest
from ttport.cli.options import parse_overrides
from ttport.common import toolchain
from ttport.common.device.opening import Opening
from ttport.common.settings import Settings
from ttport.common.targets import TARGETS

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--backend", default="auto", help="auto, card, simulator or emulator")
    parser.addoption("--plan", type=Path, help="a plan file for the per-module tests")
    parser.addoption("--set", action="append", metavar="GLOB.KEY=VALUE", help="an override for the per-module tests")
    parser.addoption("--weights", help="a checkpoint for the per-module tests")
    parser.addoption("--size", metavar="HxW", help="the input size for the per-module tests")


def pytest_configure(config):
    config.addinivalue_line("markers", "simulator: needs real kernels, so runs only with --backend simulator")
    config.addinivalue_line("markers", "mock: runs real ttnn on its mock device, so needs ttnn and SFPI")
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
    if item.get_closest_marker("mock") and (missing := Opening("mock", TARGETS["n150"]).lacks()):
        (pytest.fail if os.environ.get("TTPORT_REQUIRE_MOCK") else pytest.skip)(missing)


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

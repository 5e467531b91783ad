import re
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from ttport.common import toolchain
from ttport.common.device.opening import Opening
from ttport.common.errors import InputError
from ttport.common.hardware.targets import TARGETS
from ttport.common.toolchain import _own_ttnn, ttnn_root

COMPILER = "compiler/bin/riscv-tt-elf-g++"


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("TTPORT_HOME", str(tmp_path / "home"))
    for name in (
        "TT_METAL_SIMULATOR",
        "TT_METAL_RUNTIME_ROOT",
        "TT_VISIBLE_DEVICES",
        "TTPORT_TTNN_PYTHON",
        "PYTHONPATH",
    ):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(toolchain, "_own_ttnn", lambda: None)
    for name in ("SYSTEM_SFPI", "DEVICES", "SYSFS"):
        monkeypatch.setattr(toolchain, name, tmp_path / name)
    monkeypatch.setattr(toolchain, "ttnn_root", lambda: tmp_path / "ttnn")


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def environment(folder, version=None):
    """A real one, with the files of a ttnn that must not be imported. Returns its interpreter and site-packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/*/site-packages")
    if version:
        write(site / "ttnn/__init__.py", "raise SystemExit(1)")
        write(site / "ttnn/tt_metal/sfpi-version")
        write(site / f"ttnn-{version}.dist-info/METADATA", f"Name: ttnn\nVersion: {version}\n")
    return folder / "bin/python", site.resolve()


def described():
    return toolchain.ttnn_python(), toolchain.ttnn_version(), ttnn_root()


def test_the_workers_python_is_this_one_then_the_users_then_setups(tmp_path, monkeypatch, said):
    assert described() == (None, None, None)
    python, site = environment(toolchain.installed_python().parents[1], "1.0")
    assert described() == (python, "1.0", site / "ttnn")

    python, site = environment(tmp_path / "chosen", "2.0")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TTPORT_TTNN_PYTHON", "chosen/bin/python")
    assert described() == (python, "2.0", site / "ttnn")
    assert said == []

    _, site = environment(tmp_path / "own", "3.0")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(toolchain, "_own_ttnn", _own_ttnn.__wrapped__)
    assert described() == (Path(sys.executable), "3.0", site / "ttnn")
    (notice,) = said
    assert "TTPORT_TTNN_PYTHON is not used" in notice


def test_a_source_build_is_found_by_its_checkout(tmp_path, monkeypatch):
    python, site = environment(tmp_path / "python_env")
    write(site / "ttnn.pth", str(write(tmp_path / "tt-metal/ttnn/ttnn/__init__.py").parents[1]))
    monkeypatch.setenv("TTPORT_TTNN_PYTHON", str(python))
    assert described() == (python, "unknown", tmp_path.resolve() / "tt-metal")


def test_another_python_is_asked_once(tmp_path, monkeypatch):
    monkeypatch.setenv("TTPORT_TTNN_PYTHON", str(environment(tmp_path / "chosen", "2.0")[0]))
    first = described()
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("asked again"))
    assert described() == first


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("gone", "cannot be run: No such file"),
        ("bare", "cannot be run: Permission denied"),
        ("silent", "is not a working Python 3"),
        ("talkative", "is not a working Python 3"),
        ("bare/bin/python", "has no ttnn"),
    ],
)
def test_a_wrong_ttnn_python_is_refused_though_setups_would_do(name, problem, tmp_path, monkeypatch):
    environment(toolchain.installed_python().parents[1], "1.0")
    environment(tmp_path / "bare")
    write(tmp_path / "silent", "#!/bin/sh\nexit 1").chmod(0o755)
    write(tmp_path / "talkative", "#!/bin/sh\necho 7").chmod(0o755)
    monkeypatch.chdir(write(tmp_path / "work/ttnn/__init__.py").parents[1])
    monkeypatch.setenv("TTPORT_TTNN_PYTHON", str(tmp_path / name))
    with pytest.raises(InputError, match=f"TTPORT_TTNN_PYTHON is .*{name}, which {problem}"):
        Opening("mock", TARGETS["n150"]).lacks()


@pytest.mark.parametrize(
    ("system", "machine", "libc", "expected"),
    [
        ("Linux", "x86_64", ("glibc", "2.34"), True),
        ("Linux", "x86_64", ("glibc", "2.4"), False),
        ("Linux", "x86_64", ("", ""), False),
        ("Linux", "aarch64", ("glibc", "2.39"), False),
        ("Darwin", "x86_64", ("", ""), False),
    ],
)
def test_where_ttnn_has_a_wheel(system, machine, libc, expected, monkeypatch):
    for name, value in {"system": system, "machine": machine, "libc_ver": libc}.items():
        monkeypatch.setattr(toolchain.platform, name, lambda value=value: value)
    assert toolchain.ttnn_has_wheel() is expected


def test_cards(tmp_path):
    assert toolchain.cards() == []
    boards = {0: ("0x401e", "n150"), 1: ("0x401e", "n300"), 2: ("0xfaca", None), 10: ("0xb140", "p150b")}
    for number, (chip, board) in boards.items():
        write(toolchain.DEVICES / str(number))
        write(toolchain.SYSFS / f"tenstorrent!{number}/device/device", f"{chip}\n")
        if board:
            write(toolchain.SYSFS / f"tenstorrent!{number}/tt_card_type", f"{board}\n")
    (toolchain.DEVICES / "by-id").mkdir()
    assert toolchain.cards() == ["n150", "n300", "e150", "p150"]


def test_sfpi_is_setups_then_ttnns_own_then_the_systems(tmp_path):
    mirror = toolchain.linked_root(tmp_path / "ttnn")
    assert toolchain.sfpi_environment() is None
    write(toolchain.SYSTEM_SFPI / COMPILER)
    assert (toolchain.sfpi_folder(), toolchain.sfpi_environment()) == (toolchain.SYSTEM_SFPI, {})
    write(tmp_path / "ttnn/runtime/sfpi" / COMPILER)
    assert (toolchain.sfpi_folder(), toolchain.sfpi_environment()) == (tmp_path / "ttnn/runtime/sfpi", {})
    write(mirror / "runtime/sfpi" / COMPILER)
    assert toolchain.sfpi_environment() == {"TT_METAL_RUNTIME_ROOT": str(mirror)}


@pytest.mark.parametrize("installed", ["7.87.0", "7.89.0"])
def test_an_sfpi_that_ttnn_does_not_name_is_pointed_out(tmp_path, installed):
    write(tmp_path / "ttnn/tt_metal/sfpi-version", "sfpi_repo='x'\nsfpi_version='7.89.0'\n")
    banner = f"#!/bin/sh\necho 'riscv-tt-elf-g++ (tenstorrent/sfpi:{installed}[1023]) 15.1.0'\n"
    write(toolchain.SYSTEM_SFPI / COMPILER, banner).chmod(0o755)
    if installed == "7.89.0":
        assert toolchain.sfpi_mismatch() is None
    else:
        assert re.match(r"SFPI 7\.87\.0 .* not the 7\.89\.0 .* only for tests", toolchain.sfpi_mismatch())


def test_a_simulator_serves_only_its_own_chip(tmp_path, monkeypatch):
    monkeypatch.setenv("TT_METAL_SIMULATOR", str(own := write(tmp_path / "own.so")))
    write(tmp_path / "soc_descriptor.yaml", "grid:\n  x_size: 10\narch_name: WORMHOLE_B0\n")
    assert (toolchain.simulator_library("wormhole_b0"), toolchain.simulator_library("blackhole")) == (own, None)
    installed = write(tmp_path / "home/simulator/blackhole/libttsim.so")
    write(installed.with_name("soc_descriptor.yaml"), "arch_name: BLACKHOLE\n")
    assert toolchain.simulator_library("blackhole") == installed


@pytest.mark.parametrize(
    ("visible", "device_id", "cards", "address"),
    [
        (None, 0, ["n150", "p150"], "0000:c1:00.0"),
        (None, 1, ["n150", "p150"], "0000:01:00.0"),
        ("0", 0, ["p150"], "0000:01:00.0"),
        ("0000:c1:00.0", 0, ["n150"], "0000:c1:00.0"),
    ],
)
def test_a_device_id_opens_that_card_and_no_hidden_one(tmp_path, monkeypatch, visible, device_id, cards, address):
    for number, (chip, place) in enumerate([("0x401e", "0000:c1:00.0"), ("0xb140", "0000:01:00.0")]):
        write(toolchain.DEVICES / str(number))
        write(toolchain.SYSFS / f"tenstorrent!{number}/tt_card_type")
        (toolchain.SYSFS / f"tenstorrent!{number}/device").symlink_to(write(tmp_path / place / "device", chip).parent)
    write(toolchain.SYSTEM_SFPI / COMPILER)
    environment(toolchain.installed_python().parents[1], "1.0")
    if visible:
        monkeypatch.setenv("TT_VISIBLE_DEVICES", visible)
    assert toolchain.cards() == cards
    assert Opening("card", TARGETS[cards[device_id]], device_id).environment()["TT_VISIBLE_DEVICES"] == address


def test_simulator_needs_its_descriptor_and_the_users_choice_is_final(tmp_path, monkeypatch):
    library = write(tmp_path / "home/simulator/blackhole/libttsim.so")
    assert toolchain.simulator_library("blackhole") is None
    write(library.with_name("soc_descriptor.yaml"))
    assert toolchain.simulator_library("blackhole") == library
    assert toolchain.simulator_library("wormhole_b0") is None
    monkeypatch.setenv("TT_METAL_SIMULATOR", str(tmp_path / "own.so"))
    assert toolchain.simulator_library("blackhole") is None
    write(tmp_path / "soc_descriptor.yaml")
    assert write(tmp_path / "own.so") == toolchain.simulator_library("blackhole")

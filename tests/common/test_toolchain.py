import re

import pytest
from ttport.common import toolchain
from ttport.common.device.opening import Opening
from ttport.common.targets import TARGETS

COMPILER = "compiler/bin/riscv-tt-elf-g++"


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("TTPORT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("TT_METAL_SIMULATOR", raising=False)
    monkeypatch.delenv("TT_VISIBLE_DEVICES", raising=False)
    for name in ("SYSTEM_SFPI", "DEVICES", "SYSFS"):
        monkeypatch.setattr(toolchain, name, tmp_path / name)
    monkeypatch.setattr(toolchain, "ttnn_root", lambda: tmp_path / "ttnn")


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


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

import pytest
from ttport.common import toolchain


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("TTPORT_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("TT_METAL_SIMULATOR", raising=False)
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


def test_sfpi_is_ttnns_own_then_setups_then_the_systems(tmp_path):
    compiler = "compiler/bin/riscv-tt-elf-g++"
    mirror = toolchain.linked_root(tmp_path / "ttnn")
    assert toolchain.sfpi_environment() is None
    write(toolchain.SYSTEM_SFPI / compiler)
    assert toolchain.sfpi_environment() == {}
    write(mirror / "runtime/sfpi" / compiler)
    assert toolchain.sfpi_environment() == {"TT_METAL_RUNTIME_ROOT": str(mirror)}
    write(tmp_path / "ttnn/runtime/sfpi" / compiler)
    assert toolchain.sfpi_environment() == {}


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

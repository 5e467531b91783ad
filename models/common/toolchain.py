"""What this machine has of Tenstorrent's stack. Found by looking at files: importing ttnn is slow and noisy."""

import os
from hashlib import sha256
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from .files import home

TESTED_TTNN = "0.81.1"
ARCHITECTURES = ("wormhole_b0", "blackhole")

SYSTEM_SFPI = Path("/opt/tenstorrent/sfpi")
DEVICES = Path("/dev/tenstorrent")
SYSFS = Path("/sys/class/tenstorrent")

# By PCI device id (tt-kmd's enumerate.h): Grayskull, Wormhole, Blackhole.
_TARGETS = {"0xfaca": "e150", "0x401e": "n150", "0xb140": "p150"}


def ttnn_version() -> str | None:
    """The installed release, "unknown" for a source build that is only on the path, or None without ttnn."""
    if ttnn_root() is None:
        return None
    return next((found.version for found in metadata.distributions(name="ttnn")), "unknown")


def ttnn_root() -> Path | None:
    """The folder with ttnn's `tt_metal` and `runtime`: the user's own choice, the wheel, or a source checkout."""
    spec = find_spec("ttnn")
    if spec is None or spec.origin is None:
        return None
    if chosen := os.environ.get("TT_METAL_RUNTIME_ROOT"):
        return Path(chosen)
    package = Path(spec.origin).resolve().parent
    return package if (package / "tt_metal").is_dir() else package.parent.parent


def linked_root(root: Path) -> Path:
    """Where `ttport setup` mirrors `root` with SFPI added. Each environment and release of ttnn has its own."""
    return home().absolute() / "runtime" / sha256(os.fsencode(f"{root} {ttnn_version()}")).hexdigest()[:12]


def sfpi_folder() -> Path | None:
    """The kernel compiler that ttnn will use: its own, the one from `ttport setup`, or the system's."""
    root = ttnn_root()
    folders = [base / "runtime" / "sfpi" for base in (root, linked_root(root))] if root else []
    return next((f for f in (*folders, SYSTEM_SFPI) if (f / "compiler/bin/riscv-tt-elf-g++").is_file()), None)


def sfpi_environment() -> dict[str, str] | None:
    """The variables that ttnn needs to find SFPI, or None if there is none to find."""
    folder, root = sfpi_folder(), ttnn_root()
    if folder and root and folder.is_relative_to(linked_root(root)):
        return {"TT_METAL_RUNTIME_ROOT": str(linked_root(root))}
    return {} if folder else None


def installed_simulator(arch: str) -> Path:
    """Where `ttport setup` puts the simulator of "wormhole_b0" or "blackhole"."""
    return home().absolute() / "simulator" / arch / "libttsim.so"


def simulator_library(arch: str) -> Path | None:
    """`$TT_METAL_SIMULATOR`, else the installed library. None if it, or the chip's descriptor beside it, is missing."""
    library = Path(os.environ.get("TT_METAL_SIMULATOR") or installed_simulator(arch)).absolute()
    return library if library.is_file() and library.with_name("soc_descriptor.yaml").is_file() else None


def cards() -> list[str]:
    """The target of each card, by device number. One that sysfs does not describe counts as an n150."""
    numbers = sorted(int(node.name) for node in DEVICES.glob("*") if node.name.isdigit())
    return [_target(SYSFS / f"tenstorrent!{number}") for number in numbers]


def _target(card: Path) -> str:
    # The n150 and n300 have the same chip and PCI id. The driver tells them apart by their board id.
    if _attribute(card / "tt_card_type").startswith("n300"):
        return "n300"
    return _TARGETS.get(_attribute(card / "device" / "device"), "n150")


def _attribute(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # Older drivers lack some attributes, and a hung card fails to give them.
        return ""

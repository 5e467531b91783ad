"""What this machine has of Tenstorrent's stack. Found by looking at files: importing ttnn is slow and noisy."""

import os
import re
import subprocess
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

_COMPILER = "compiler/bin/riscv-tt-elf-g++"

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
    """The kernel compiler that ttnn will use: the one from `ttport setup`, its own, or the system's."""
    root = ttnn_root()
    folders = [base / "runtime" / "sfpi" for base in (linked_root(root), root)] if root else []
    return next((f for f in (*folders, SYSTEM_SFPI) if (f / _COMPILER).is_file()), None)


def sfpi_mismatch() -> str | None:
    """A sentence, if the kernel compiler is not the release that this ttnn names."""
    folder, root = sfpi_folder(), ttnn_root()
    wanted = root and re.search(r"^sfpi_version='(.+)'", _attribute(root / "tt_metal" / "sfpi-version"), re.MULTILINE)
    # The one from `ttport setup` has the hash that ttnn gives.
    if not folder or not wanted or sfpi_environment() or (found := sfpi_version(folder)) == wanted[1]:
        return None
    return (
        f"SFPI {found} in {folder} is not the {wanted[1]} that this ttnn asks for, so it is fit only for tests. "
        "`ttport setup` installs the right one."
    )


def sfpi_version(folder: Path) -> str:
    try:
        banner = subprocess.run([folder / _COMPILER, "--version"], capture_output=True, text=True).stdout
    except OSError:
        banner = ""
    found = re.search(r"sfpi:([^\s\[)]+)", banner)
    return found[1] if found else "of unknown version"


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
    """`$TT_METAL_SIMULATOR` unless that is of the other chip, else the installed library.

    None if it, or the chip's descriptor beside it, is missing.
    """
    library = Path(os.environ.get("TT_METAL_SIMULATOR") or installed_simulator(arch)).absolute()
    named = re.search(r"^arch_name:\W*(\w+)", _attribute(library.with_name("soc_descriptor.yaml")), re.MULTILINE)
    if named and named[1].lower() != arch:
        library = installed_simulator(arch)
    return library if library.is_file() and library.with_name("soc_descriptor.yaml").is_file() else None


def cards() -> list[str]:
    """The target of each card that may be used. One that sysfs does not describe counts as an n150."""
    return [_target(card) for card in _visible_cards()]


def card_selector(device_id: int) -> str:
    """What `TT_VISIBLE_DEVICES` must hold for ttnn to see that card alone.

    A number there is a place in the order of PCI addresses, which need not be that of /dev. An address is plain.
    """
    cards = _visible_cards()
    return (device_id < len(cards) and _address(cards[device_id])) or str(device_id)


def firmware(device_id: int) -> str:
    cards = _visible_cards()
    return _attribute(cards[device_id] / "tt_fw_bundle_ver") if device_id < len(cards) else ""


def _visible_cards() -> list[Path]:
    """Their folders in sysfs, by device number. A `TT_VISIBLE_DEVICES` that is set already hides the others."""
    numbers = sorted(int(node.name) for node in DEVICES.glob("*") if node.name.isdigit())
    cards = [SYSFS / f"tenstorrent!{number}" for number in numbers]
    if (chosen := os.environ.get("TT_VISIBLE_DEVICES")) is None:
        return cards
    words, by_address = [word.strip() for word in chosen.split(",")], sorted(cards, key=_address)
    return [
        card
        for card in cards
        if any(word in _address(card) if ":" in word else word == str(by_address.index(card)) for word in words)
    ]


def _address(card: Path) -> str:
    return (card / "device").resolve().name if (card / "device").is_symlink() else ""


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

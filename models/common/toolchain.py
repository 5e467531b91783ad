"""What this machine has of Tenstorrent's stack. Found without importing ttnn, which is slow and noisy."""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from functools import cache
from hashlib import sha256
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from .errors import InputError
from .files import home
from .notices import warn_once

TESTED_TTNN = "0.81.1"
TTNN_PYTHON = "3.12"  # the latest that it has a wheel for
TTNN_PLATFORM = "x86-64 Linux with glibc 2.34 or later"
ARCHITECTURES = ("wormhole_b0", "blackhole")

SYSTEM_SFPI = Path("/opt/tenstorrent/sfpi")
DEVICES = Path("/dev/tenstorrent")
SYSFS = Path("/sys/class/tenstorrent")

_COMPILER = "compiler/bin/riscv-tt-elf-g++"

# By PCI device id (tt-kmd's enumerate.h): Grayskull, Wormhole, Blackhole.
_TARGETS = {"0xfaca": "e150", "0x401e": "n150", "0xb140": "p150"}

# What `_own_ttnn` finds, as another interpreter prints it.
_QUESTION = """
import json
from importlib import metadata, util
spec = util.find_spec("ttnn")
version = next((found.version for found in metadata.distributions(name="ttnn")), "unknown")
print(json.dumps({"origin": spec and spec.origin, "version": version}))
"""
_ANSWER_SECONDS = 30


class _Ttnn(NamedTuple):
    python: Path
    origin: Path  # its `__init__.py`
    version: str


def ttnn_python() -> Path | None:
    """The worker's interpreter: this one if it has ttnn, else `$TTPORT_TTNN_PYTHON`, else that of `ttport setup`.

    Like all here that depends on it, this raises `InputError` if the variable leads to no Python with ttnn.
    """
    return ttnn.python if (ttnn := _ttnn()) else None


def ttnn_version() -> str | None:
    """The worker's release, "unknown" for a source build that is only on the path, or None without ttnn."""
    return ttnn.version if (ttnn := _ttnn()) else None


def ttnn_root() -> Path | None:
    """The folder with ttnn's `tt_metal` and `runtime`: the user's own choice, the wheel, or a source checkout."""
    if (ttnn := _ttnn()) is None:
        return None
    if chosen := os.environ.get("TT_METAL_RUNTIME_ROOT"):
        return Path(chosen)
    package = ttnn.origin.resolve().parent
    return package if (package / "tt_metal").is_dir() else package.parent.parent


def installed_python() -> Path:
    """The interpreter of the environment that `ttport setup` makes for ttnn."""
    return home().absolute() / "ttnn" / TESTED_TTNN / "bin" / "python"


def ttnn_has_wheel() -> bool:
    """Whether this machine is `TTNN_PLATFORM`."""
    if (platform.system(), platform.machine()) != ("Linux", "x86_64"):
        return False
    library, version = platform.libc_ver()
    return library == "glibc" and tuple(map(int, version.split(".")[:2])) >= (2, 34)


def _ttnn() -> _Ttnn | None:
    chosen = os.environ.get("TTPORT_TTNN_PYTHON")
    if own := _own_ttnn():
        if chosen and _command(chosen) != own.python:
            warn_once(f"TTPORT_TTNN_PYTHON is not used, because {own.python} has a ttnn of its own.")
        return own
    try:
        return _ttnn_of(_command(chosen) if chosen else installed_python())
    except LookupError as error:
        if not chosen:
            return None  # Missing or damaged: `ttport setup` mends either.
        raise InputError(
            f"TTPORT_TTNN_PYTHON is {chosen}, which {error}. Set it to a Python that has ttnn, such as "
            "tt-metal's python_env/bin/python, or unset it and run `ttport setup`."
        ) from None


def _command(name: str) -> Path:
    """Links are not followed: an environment's interpreter is a link to one that lacks its packages."""
    return Path(shutil.which(name) or os.path.expanduser(name)).absolute()  # noqa: PTH111 (Path's raises on "~nobody")


@cache
def _own_ttnn() -> _Ttnn | None:
    spec = find_spec("ttnn")
    if spec is None or spec.origin is None:
        return None
    version = next((found.version for found in metadata.distributions(name="ttnn")), "unknown")
    return _Ttnn(Path(sys.executable), Path(spec.origin), version)


@cache
def _ttnn_of(python: Path) -> _Ttnn:
    """Raises `LookupError` with what is wrong. That is not cached, so an environment is seen as soon as it is made."""
    try:
        # Like the worker, it runs outside the working folder, whose own `ttnn` or `.python-version` must not count.
        reply = subprocess.run(
            [python, "-c", _QUESTION],
            cwd=python.anchor,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_ANSWER_SECONDS,
        )
        answer = json.loads(reply.stdout.splitlines()[-1])
        origin, version = answer["origin"], answer["version"]
    except OSError as error:
        raise LookupError(f"cannot be run: {error.strerror}") from error
    except subprocess.TimeoutExpired as error:
        raise LookupError(f"gave no answer in {_ANSWER_SECONDS} s") from error
    except (LookupError, TypeError, ValueError) as error:
        raise LookupError("is not a working Python 3") from error
    if not origin:
        raise LookupError("has no ttnn")
    return _Ttnn(python, Path(origin), version)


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

"""Installing ttnn from PyPI, and SFPI and the simulator from Tenstorrent's releases, under `home()`."""

import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import requests

from . import toolchain
from .downloads import explain, fetch
from .errors import InputError
from .files import home
from .toolchain import TESTED_TTNN, TTNN_PLATFORM, TTNN_PYTHON, installed_python, installed_simulator, linked_root

GITHUB = "https://github.com"
GITHUB_API = "https://api.github.com"
TESTED_SIMULATOR = "v1.10.0"

# Each chip's release asset, and its descriptor in ttnn.
_SIMULATORS = {
    "wormhole_b0": ("libttsim_wh.so", "wormhole_b0_80_arch.yaml"),
    "blackhole": ("libttsim_bh.so", "blackhole_140_arch.yaml"),
}


def install_ttnn() -> Path:
    """Make an environment with only the tested ttnn and what that needs. Returns its interpreter."""
    if not toolchain.ttnn_has_wheel():
        raise InputError(
            f"ttnn has wheels only for {TTNN_PLATFORM}. Use the emulator, or set TTPORT_TTNN_PYTHON to a Python "
            "with your own build."
        )
    environment = installed_python().parents[1]
    print(f"Installing ttnn {TESTED_TTNN} with Python {TTNN_PYTHON} into {environment}", file=sys.stderr)
    with _building(environment) as folder:
        _uv(folder, "venv", "--no-project", "--relocatable", "--python", f"cpython@{TTNN_PYTHON}", str(folder))
        _uv(folder, "pip", "install", "--python", str(folder), f"ttnn=={TESTED_TTNN}")
    return installed_python()


def _uv(folder: Path, *arguments: str) -> None:
    # A shim of pyenv's runs only the version that is selected. Without this, uv would download what pyenv has already.
    variables = {**os.environ, "PYENV_VERSION": TTNN_PYTHON}
    command = [sys.executable, "-m", "uv", "--quiet", *arguments]
    result = subprocess.run(command, cwd=folder.parent, env=variables, capture_output=True, text=True)
    if result.returncode:
        raise InputError(
            "Cannot install ttnn. Try again, or set TTPORT_TTNN_PYTHON to a Python that has it. uv said:\n"
            f"{result.stderr.strip()}"
        )


def install_sfpi(root: Path) -> Path:
    """Install the SFPI release that the ttnn at `root` asks for, checked against the SHA-256 that it carries."""
    url, sha256 = _sfpi_release(root)
    archive = fetch(url, sha256, home() / "downloads")
    with _building(linked_root(root)) as mirror:
        # ttnn looks for SFPI under its runtime root. That may be read-only, so a mirror of links stands in for it.
        (mirror / "runtime").mkdir()
        for entry in (*root.iterdir(), *root.glob("runtime/*")):
            if entry not in (root / "runtime", root / "runtime" / "sfpi"):
                (mirror / entry.relative_to(root)).symlink_to(entry.absolute())
        with tarfile.open(archive) as tar:
            # Python before 3.10.12 has no filters. The archive is the very one that ttnn names, so it can do without.
            tar.extraction_filter = getattr(tarfile, "tar_filter", None)
            tar.extractall(mirror / "runtime")
    archive.unlink()
    return linked_root(root) / "runtime" / "sfpi"


def install_simulator(root: Path, arch: str) -> Path:
    """Install ttsim for `arch`, checked against the SHA-256 that GitHub recorded when it was released."""
    asset, descriptor = _SIMULATORS[arch]
    library = installed_simulator(arch)
    url = f"{GITHUB}/tenstorrent/ttsim/releases/download/{TESTED_SIMULATOR}/{asset}"
    download = fetch(url, _simulator_digest(asset), home() / "downloads")
    with _building(library.parent) as folder:
        shutil.move(download, folder / library.name)
        shutil.copyfile(root / "tt_metal" / "soc_descriptors" / descriptor, folder / "soc_descriptor.yaml")
    return library


@contextmanager
def _building(destination: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `destination` only if the block completes."""
    try:
        destination.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=destination.parent, prefix=".") as scratch:
            folder = Path(scratch, "new")
            folder.mkdir()
            yield folder
            if destination.exists():
                destination.rename(Path(scratch, "old"))
            folder.rename(destination)
    except (OSError, tarfile.TarError) as error:
        raise InputError(f"Cannot install into {destination}: {error}") from error


def _sfpi_release(root: Path) -> tuple[str, str]:
    """The address and SHA-256 of this machine's archive, from ttnn's `sfpi-version`."""
    listing = root / "tt_metal" / "sfpi-version"
    build = f"{platform.machine()}_{'fedora' if Path('/etc/redhat-release').exists() else 'debian'}"
    try:
        fields = dict(re.findall(r"^sfpi_(\w+)='(.+)'", listing.read_text("utf-8"), re.MULTILINE))
        version, sha256 = fields["version"], fields[f"{build}_txz_hash"]
    except (OSError, KeyError) as error:
        raise InputError(
            f"{listing} names no SFPI release for {build}. Install one from {GITHUB}/tenstorrent/sfpi/releases."
        ) from error
    return f"{GITHUB}/tenstorrent/sfpi/releases/download/{version}/sfpi_{version}_{build}.txz", sha256


def _simulator_digest(asset: str) -> str:
    url = f"{GITHUB_API}/repos/tenstorrent/ttsim/releases/tags/{TESTED_SIMULATOR}"
    try:
        response = requests.get(url, timeout=30)
        response.raise_for_status()
        assets = response.json().get("assets", [])
    except requests.RequestException as error:
        raise InputError(
            f"Cannot read {url}: {explain(error)}. Try again, or set TT_METAL_SIMULATOR to a library that you have."
        ) from error
    digest = next((entry.get("digest") for entry in assets if entry.get("name") == asset), None)
    if not (match := re.fullmatch("sha256:([0-9a-f]{64})", digest or "")):
        raise InputError(f"{url} gives no SHA-256 for {asset}, so it was not downloaded.")
    return match[1]

"""`ttport setup`."""

from typing import Annotated

from typer import Option

from ..common import toolchain
from ..common.errors import InputError


def command(
    simulator: Annotated[bool, Option(help="Also install the Wormhole and Blackhole simulators.")] = True,
    force: Annotated[bool, Option("--force", help="Install ttport's own copies even where others are found.")] = False,
) -> None:
    """Download SFPI, ttnn's kernel compiler, and the simulator: hash-checked, and without root."""
    from ..common.installer import install_sfpi, install_simulator

    root = toolchain.ttnn_root()
    if root is None:
        raise InputError("ttnn is not installed, and only ttnn needs SFPI and the simulator. See `ttport doctor`.")
    found = None if force or toolchain.sfpi_mismatch() else toolchain.sfpi_folder()
    print(f"SFPI: {found or install_sfpi(root)}")
    for arch in toolchain.ARCHITECTURES if simulator else ():
        found = None if force else toolchain.simulator_library(arch)
        print(f"Simulator, {arch}: {found or install_simulator(root, arch)}")

"""`ttport setup`."""

from typing import Annotated

from typer import Option

from ..common import toolchain
from ..common.errors import InputError


def command(
    simulator: Annotated[bool, Option(help="Also install the Wormhole and Blackhole simulators.")] = True,
    force: Annotated[bool, Option("--force", help="Install ttport's own copies even where others are found.")] = False,
    only_ttnn: Annotated[bool, Option("--only-ttnn", help="Leave out SFPI and the simulators.")] = False,
) -> None:
    """Install ttnn in a Python of its own, its kernel compiler SFPI, and the simulator, all without root."""
    from ..common.installer import install_sfpi, install_simulator, install_ttnn

    python = toolchain.ttnn_python()
    # The user's own ttnn comes first, so a copy forced in beside it would never be used.
    if python is None or (force and python == toolchain.installed_python()):
        python = install_ttnn()
    if (root := toolchain.ttnn_root()) is None:
        raise InputError(f"{python} was installed, but does not find its ttnn. Check PYTHONHOME and PYTHONPATH.")
    print(f"ttnn {toolchain.ttnn_version()}: {python}")
    if only_ttnn:
        return
    found = None if force or toolchain.sfpi_mismatch() else toolchain.sfpi_folder()
    print(f"SFPI: {found or install_sfpi(root)}")
    for arch in toolchain.ARCHITECTURES if simulator else ():
        found = None if force else toolchain.simulator_library(arch)
        print(f"Simulator, {arch}: {found or install_simulator(root, arch)}")

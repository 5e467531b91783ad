"""`ttport doctor`."""

import os
import platform
import sys
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from ..common import toolchain
from ..common.errors import InputError
from ..common.files import home


def command() -> None:
    """Say what is installed, which backends can run, and what to do next."""
    try:
        python, problem = toolchain.ttnn_python(), None
        ttnn, sfpi = toolchain.ttnn_version(), toolchain.sfpi_folder()
    except InputError as error:
        python, problem, ttnn, sfpi = None, str(error), None, None
    cards = toolchain.cards()
    simulators = {arch: toolchain.simulator_library(arch) for arch in toolchain.ARCHITECTURES}
    backends = {
        "card": ttnn and sfpi and cards,
        "simulator": ttnn and sfpi and any(simulators.values()),
        "emulator": True,
        "reference": True,
    }
    facts = {
        "Python": f"{platform.python_version()} on {platform.system()} {platform.machine()}",
        "ttport": f"{version('ttport')}, keeping its files in {home()}",
        "torch": version("torch"),
        "Worker's Python": python and f"{python} ({_source(python)})",
        "ttnn": f"{f'{ttnn} in {toolchain.ttnn_root()}' if ttnn else 'not found'} (tested: {toolchain.TESTED_TTNN})",
        "SFPI": sfpi,
        **{f"Simulator, {arch}": library for arch, library in simulators.items()},
        "Cards": ", ".join(f"{number}: {target}" for number, target in enumerate(cards)),
        "Backends": ", ".join(name for name, ready in backends.items() if ready),
        "--backend auto": "card" if cards else "emulator",
    }
    for name, fact in facts.items():
        print(f"{name:<24}{fact or 'not found'}")
    print("\nNext:")
    for step in [problem] if problem else _advice(python, ttnn, bool(sfpi), any(simulators.values()), cards):
        print(f"- {step}")


def _source(python: Path) -> str:
    if python == Path(sys.executable):
        return "ttport's own"
    return "from TTPORT_TTNN_PYTHON" if os.environ.get("TTPORT_TTNN_PYTHON") else "from `ttport setup`"


def _advice(python: Path | None, ttnn: str | None, sfpi: bool, simulator: bool, cards: list[str]) -> Iterator[str]:
    if not ttnn and toolchain.ttnn_has_wheel():
        yield "For a card or the simulator, run `ttport setup`, or set TTPORT_TTNN_PYTHON to a Python that has ttnn."
    elif not ttnn:
        yield f"ttnn has wheels only for {toolchain.TTNN_PLATFORM}. For a build of your own, set TTPORT_TTNN_PYTHON."
    elif ttnn != toolchain.TESTED_TTNN:
        install = f"`{python} -m pip install ttnn=={toolchain.TESTED_TTNN}`"
        yield f"This ttnn is not the tested release. If a device run fails, try {install}."
    if ttnn and not sfpi:
        yield "Run `ttport setup`: ttnn opens no device without SFPI."
    if ttnn and sfpi and (mismatch := toolchain.sfpi_mismatch()):
        yield mismatch
    if not simulator and (chosen := os.environ.get("TT_METAL_SIMULATOR")):
        yield f"Fix or unset TT_METAL_SIMULATOR: {chosen} must exist, with soc_descriptor.yaml beside it."
    elif ttnn and sfpi and not simulator:
        yield "Run `ttport setup` to get the simulator."
    if "e150" in cards:
        yield "No ttnn wheel drives an e150: tt-metal v0.55 was the last to. Use `--backend emulator --target e150`."
    yield "Try `ttport segment`, or `ttport detect PHOTO`."

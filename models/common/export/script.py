"""Writes a program as a Python file that needs no ttport, with its data beside it."""

import re
from collections.abc import Mapping
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from .. import hardware
from ..device import worker
from ..files import atomic, write_text
from ..hardware.targets import Target
from ..program.program import Program
from ..toolchain import TESTED_TTNN
from .listing import Listing


def _environment() -> Environment:
    loader = PackageLoader(__package__)
    environment = Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    environment.filters["quoted"] = repr
    environment.filters["docstring"] = lambda text: text.encode("unicode_escape").decode().replace('"', "'")
    return environment


def _runtime() -> str:
    """What the worker calls besides ttnn, as one text: two modules, less their docstrings and own imports."""
    paths = (files(hardware) / "pages.py", files(worker) / "runtime.py")
    pages, runtime = (path.read_text(encoding="utf-8").split('"""', 2)[2].strip() for path in paths)
    imports, rest = re.split(r"\nfrom \.+hardware.*\n", runtime)
    return "\n".join([imports, pages.removeprefix("import numpy as np").strip(), "", rest])


def write_script(
    template: str,
    path: Path,
    program: Program,
    target: Target,
    inputs: Mapping[str, Tensor],
    expected: Mapping[str, Tensor],
    **facts: Any,
) -> Path:
    """`inputs` and `expected` go by the names of their ops. `facts` fill in `templates/<template>.py.jinja`."""
    kernels = {name: value for name, value in program.data.items() if isinstance(value, str)}
    tensors = {f"input{number}": inputs[name] for number, name in enumerate(program.inputs)}
    tensors |= {f"expected{number}": expected[name] for number, name in enumerate(program.outputs)}
    arrays: dict[str, Any] = {name: value for name, value in program.data.items() if name not in kernels}
    arrays |= {name: x.detach().contiguous().numpy() for name, x in tensors.items()}
    with atomic(path.with_suffix(".npz")) as scratch:
        np.savez(scratch, **arrays)
    for name, source in kernels.items():
        write_text(path.with_name(f"{path.stem}_kernels") / f"{name}.cpp", source)
    common = {
        "version": version("ttport"),
        "tested_ttnn": TESTED_TTNN,
        "stem": path.stem,
        "target": target,
        "program": program,
        "kernels": list(kernels),
        "runtime": _runtime(),
        "listing": Listing(program),
    }
    write_text(path, _environment().get_template(f"{template}.py.jinja").render(common | facts).rstrip() + "\n")
    return path

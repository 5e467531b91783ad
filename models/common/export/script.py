"""Writes a program as a Python file that needs no ttport, with its data beside it."""

from collections.abc import Mapping
from importlib.metadata import version
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor

from .. import device
from ..files import atomic, write_text
from ..lowering.program import Program
from ..targets import Target
from ..toolchain import TESTED_TTNN
from .listing import kept_variables, listing


def _environment() -> Environment:
    loader = PackageLoader(__package__)
    environment = Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined)
    environment.filters["quoted"] = repr
    environment.filters["docstring"] = lambda text: text.encode("unicode_escape").decode().replace('"', "'")
    return environment


def _runtime() -> str:
    """`device/runtime.py` without its docstring."""
    return files(device).joinpath("runtime.py").read_text(encoding="utf-8").split('"""', 2)[2].strip()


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
    tensors = {name: value for name, value in program.data.items() if isinstance(value, Tensor)}
    tensors |= {f"input{number}": inputs[name] for number, name in enumerate(program.inputs)}
    tensors |= {f"expected{number}": expected[name] for number, name in enumerate(program.outputs)}
    arrays: dict[str, Any] = {name: x.detach().contiguous().numpy() for name, x in tensors.items()}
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
        "setup": listing(program.setup),
        "frame": listing(program.frame),
        "kept": kept_variables(program),
    }
    write_text(path, _environment().get_template(f"{template}.py.jinja").render(common | facts).rstrip() + "\n")
    return path

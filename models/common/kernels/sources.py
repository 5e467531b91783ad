"""The C++ of ttport's own kernels."""

from collections.abc import Mapping
from pathlib import Path

from ..hardware.pages import DRAM_PAGE, TABLE_PAGE
from ..hardware.targets import Target
from .runs.tables import SCRATCH_BYTES

FOLDER = Path(__file__).parent


def kernel_source(name: str) -> str:
    return (FOLDER / name).read_text(encoding="utf-8")


def defines(values: Mapping[str, object]) -> str:
    """A list becomes a macro of several lines."""
    texts = {
        name: " \\\n    ".join(["", *value]) if isinstance(value, list) else value for name, value in values.items()
    }
    return "\n".join(f"#define {name} {text}" for name, text in texts.items())


def constants(values: Mapping[str, int]) -> str:
    listed = ", ".join(f"{name.upper()} = {value}" for name, value in values.items())
    return f"#include <cstdint>\nnamespace bands {{ constexpr uint32_t {listed}; }}"


def data_kernel(name: str, target: Target) -> str:
    sizes = {"COLUMNS": target.columns, "CORES": target.cores, "TABLE_PAGE": TABLE_PAGE, "DRAM_PAGE": DRAM_PAGE}
    sizes["SCRATCH_BYTES"] = SCRATCH_BYTES
    return "\n".join([defines(sizes), kernel_source("runs/runs.cpp"), kernel_source(name)])

"""The C++ of ttport's own kernels."""

from collections.abc import Mapping
from pathlib import Path

from ..planner.placement import DRAM_PAGE, TABLE_PAGE
from ..targets import Target

KERNELS = Path(__file__).with_name("kernels")


def kernel_source(name: str) -> str:
    return (KERNELS / name).read_text(encoding="utf-8")


def defines(values: Mapping[str, object]) -> str:
    """A list becomes a macro of several lines."""
    texts = {
        name: " \\\n    ".join(["", *value]) if isinstance(value, list) else value for name, value in values.items()
    }
    return "\n".join(f"#define {name} {text}" for name, text in texts.items())


def data_kernel(name: str, target: Target) -> str:
    sizes = {"COLUMNS": target.columns, "CORES": target.cores, "TABLE_PAGE": TABLE_PAGE, "DRAM_PAGE": DRAM_PAGE}
    return "\n".join([defines(sizes), kernel_source("runs.cpp"), kernel_source(name)])

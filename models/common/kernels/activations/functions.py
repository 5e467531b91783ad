"""Each element-wise function's C++, and how many instructions it takes."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from ...graph.ops import Step
from ...hardware.limits import MATH_CACHE_INSTRUCTIONS
from ..sources import defines, kernel_source
from . import mish

_LOOP_INSTRUCTIONS = 16  # that begin and end a tile


class Function(NamedTuple):
    init: str
    call: str  # on register `t`, with `{0}` and `{1}` for the parameters' bits
    instructions: int  # per 32 values
    header: str = "eltwise_unary/eltwise_unary.h"


def _stock(name: str, instructions: int, header: str, parameters: str = "", mode: str = "") -> Function:
    return Function(f"{name}_tile_init{mode}()", f"{name}_tile{mode}(t{parameters})", instructions, header)


def _own(name: str, instructions: int, parameter: str = "0") -> Function:
    """One of `activations.cpp`. A pass over 128 values also takes one instruction to move on."""
    room = MATH_CACHE_INSTRUCTIONS - _LOOP_INSTRUCTIONS
    passes = max(count for count in (1, 2, 4) if count * (4 * instructions + 1) <= room)
    return Function(f"OWN_INIT({name}, {parameter})", f"OWN_CALL({name}, t, {passes})", instructions, "")


_SCALAR = "eltwise_unary/binop_with_scalar.h"
_UNARY = {
    **{
        name: Function("binop_with_scalar_tile_init()", f"{name}_unary_tile(t, {{0}})", 7, _SCALAR)
        for name in ("add", "sub", "mul")
    },
    "abs": _stock("abs", 4, "compute_kernel_api.h"),
    "clamp": _own("clamp", 7, "{0}, {1}"),
    "elu": _stock("elu", 40, "eltwise_unary/elu.h", ", {0}"),
    "exp": _stock("exp", 26, "eltwise_unary/exp.h", mode="<false>"),
    "gelu": _stock("gelu", 50, "eltwise_unary/gelu.h", mode="<false>"),
    "hardsigmoid": _stock("hardsigmoid", 14, "eltwise_unary/activations.h"),
    "hardswish": _own("hardswish", 7),
    "leaky_relu": _own("leaky_relu", 7, "{0}"),
    "log": _stock("log", 40, "compute_kernel_api.h"),
    "mish": _own("mish", 20),
    "nonnegative": _stock("gez", 10, "eltwise_unary/comp.h"),
    "reciprocal": _stock("recip", 24, "eltwise_unary/recip.h"),
    "relu": _stock("relu", 6, "eltwise_unary/relu.h"),
    "rsqrt": _stock("rsqrt", 30, "eltwise_unary/rsqrt.h"),
    "sigmoid": _own("sigmoid", 21),
    "silu": _own("silu", 23),
    "sqrt": _stock("sqrt", 26, "eltwise_unary/sqrt.h"),
    "tanh": _stock("tanh", 30, "compute_kernel_api.h"),
}


def function(step: Step, approximate: bool) -> Function:
    generic, bits = _function(step, approximate), [_bits(value) for value in step.parameters]
    return generic._replace(init=generic.init.format(*bits), call=generic.call.format(*bits))


def _function(step: Step, approximate: bool) -> Function:
    if step.function == "maximum":
        return Function("binary_max_tile_init()", "binary_max_tile(t, t + BLOCK, t)", 6, "binary_max_min.h")
    if step.takes_input:
        name = step.function
        return Function(f"{name}_binary_tile_init()", f"{name}_binary_tile(t, t + BLOCK, t)", 12)
    if step.function == "mish" and approximate:
        return _own("quick_mish", 6)
    if step.function == "leaky_relu" and 0 <= step.parameters[0] <= 1:
        return _own("gentle_relu", 5, "{0}")
    return _UNARY[step.function]


def _bits(value: float) -> str:
    return hex(struct.unpack("<I", struct.pack("<f", value))[0])


def includes(functions: Sequence[Function]) -> list[str]:
    headers = sorted({own.header for own in functions})
    source = [f'#include "api/compute/{header}"' for header in headers if header]
    quick = {"SCALE": mish.SCALE, "SHIFT": mish.SHIFT, "SLOPE": mish.SLOPE, "TABLE": ", ".join(map(hex, mish.TABLE))}
    own = [
        defines({f"QUICK_{name}": value for name, value in quick.items()}),
        kernel_source("activations/activations.cpp"),
    ]
    return source + own if "" in headers else source


def activation_keys(steps: Sequence[Step]) -> set[str]:
    return {"approximate"} if any(step.function == "mish" for step in steps) else set()

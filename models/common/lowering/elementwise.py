"""Writes the compute kernel of a map. It runs on each core's own shard, whose layout only matters if it changes."""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from ..graph.ops import Map, Step
from ..limits import MATH_CACHE_INSTRUCTIONS
from ..planner.placement import TILE, Placement
from . import mish
from .sources import defines, kernel_source

_LOOP_INSTRUCTIONS = 16  # that begin and end a tile


class Function(NamedTuple):
    init: str
    call: str  # on register `t`, with `{0}` and `{1}` for the parameters' bits
    instructions: int  # per 32 values
    header: str = "eltwise_unary/eltwise_unary.h"


def _stock(name: str, instructions: int, header: str, parameters: str = "", mode: str = "") -> Function:
    return Function(f"{name}_tile_init{mode}()", f"{name}_tile{mode}(t{parameters})", instructions, header)


def _own(name: str, instructions: int, parameter: str = "0") -> Function:
    """One of `kernels/activations.cpp`. A pass over 128 values also takes one instruction to move on."""
    room = MATH_CACHE_INSTRUCTIONS - _LOOP_INSTRUCTIONS
    passes = max(count for count in (1, 2, 4) if count * (4 * instructions + 1) <= room)
    return Function(f"OWN_INIT({name}, {parameter})", f"OWN_CALL({name}, t, {passes})", instructions, "")


_SCALAR = "eltwise_unary/binop_with_scalar.h"
_UNARY = {
    **{
        name: Function("binop_with_scalar_tile_init()", f"{name}_unary_tile(t, {{0}})", 7, _SCALAR)
        for name in ("add", "sub", "mul")
    },
    "clamp": _stock("clamp", 14, "eltwise_unary/clamp.h", ", {0}, {1}"),
    "elu": _stock("elu", 40, "eltwise_unary/elu.h", ", {0}"),
    "exp": _stock("exp", 26, "eltwise_unary/exp.h", mode="<false>"),
    "gelu": _stock("gelu", 50, "eltwise_unary/gelu.h", mode="<false>"),
    "hardsigmoid": _stock("hardsigmoid", 14, "eltwise_unary/activations.h"),
    "hardswish": _own("hardswish", 7),
    "leaky_relu": _own("leaky_relu", 7, "{0}"),
    "mish": _own("mish", 20),
    "relu": _stock("relu", 6, "eltwise_unary/relu.h"),
    "sigmoid": _own("sigmoid", 21),
    "silu": _stock("silu", 44, "compute_kernel_api.h"),
    "tanh": _stock("tanh", 30, "compute_kernel_api.h"),
}


class Kernel(NamedTuple):
    source: str
    wide: bool  # computes in float32


def function(step: Step, approximate: bool) -> Function:
    generic, bits = _function(step, approximate), [_bits(value) for value in step.parameters]
    return generic._replace(init=generic.init.format(*bits), call=generic.call.format(*bits))


def _function(step: Step, approximate: bool) -> Function:
    if step.takes_input:
        name = step.function
        return Function(f"{name}_binary_tile_init()", f"{name}_binary_tile(t, t + BLOCK, t)", 12)
    if step.function == "mish" and approximate:
        return _own("quick_mish", 6)
    if step.function == "leaky_relu" and 0 <= step.parameters[0] <= 1:
        return _own("gentle_relu", 5, "{0}")
    return _UNARY[step.function]


def _is_wide(placements: Sequence[Placement]) -> bool:
    return any(placement.dtype == "float32" for placement in placements)


def _split(op: Map | None, wide: bool) -> tuple[bool, tuple[Step, ...], bool]:
    """The matrix unit adds the first two inputs and the packer applies a final ReLU; the vector unit does the rest."""
    steps = op.steps if op else ()
    adds = not wide and steps[:1] == (Step("add"),)
    relu = not wide and steps[-1:] == (Step("relu"),)
    return adds, steps[adds : len(steps) - relu], relu


def instructions(op: Map, approximate: bool, result: Placement) -> int:
    return sum(_function(step, approximate).instructions for step in _split(op, _is_wide([result]))[1])


def block_tiles(op: Map | None, sources: Sequence[Placement], result: Placement) -> int:
    """How many tiles go through the registers at a time. A change of layout works along one row of tiles."""
    wide = _is_wide([*sources, result])
    needs_spare = any(step.takes_input for step in _split(op, wide)[1])
    most = 8 // (1 + wide) // (1 + needs_spare)
    if sources[0].layout == result.layout:
        return most
    return max(size for size in range(1, most + 1) if result.width // TILE % size == 0)


def _bits(value: float) -> str:
    return hex(struct.unpack("<I", struct.pack("<f", value))[0])


def kernel(op: Map | None, approximate: bool, sources: Sequence[Placement], result: Placement) -> Kernel:
    """The kernel for `op`, or without one for a change of layout or format alone."""
    wide = _is_wide([*sources, result])
    adds, steps, relu = _split(op, wide)
    lines = ["add_operands(first, count);" if adds else "load_operand(0, first, count, 0);"]
    operand = 1 + adds
    functions = [function(step, approximate) for step in steps]
    for step, own in zip(steps, functions, strict=True):
        if step.takes_input:
            lines.append(f"load_operand({operand}, first, count, BLOCK);")
            operand += 1
        lines += [f"{own.init};", f"for (uint32_t t = 0; t < count; ++t) {{ {own.call}; }}"]
    change = (sources[0].layout, result.layout)
    macros = {
        "BLOCK": block_tiles(op, sources, result),
        "ROW_TILES": result.width // TILE if change[0] != change[1] else 0,
        "TILIZE": int(change == ("row_major", "tile")),
        "UNTILIZE": int(change == ("tile", "row_major")),
        "RELU": int(relu),
        "STEPS": lines,
    }
    return Kernel("\n".join([*includes(functions), defines(macros), kernel_source("map.cpp")]), wide)


def includes(functions: Sequence[Function]) -> list[str]:
    headers = sorted({own.header for own in functions})
    source = [f'#include "api/compute/{header}"' for header in headers if header]
    quick = {"SCALE": mish.SCALE, "SHIFT": mish.SHIFT, "SLOPE": mish.SLOPE, "TABLE": ", ".join(map(hex, mish.TABLE))}
    own = [defines({f"QUICK_{name}": value for name, value in quick.items()}), kernel_source("activations.cpp")]
    return source + own if "" in headers else source

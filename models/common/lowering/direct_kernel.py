"""Writes the header of the direct conv's compute kernel."""

from collections.abc import Sequence

from ..graph.ops import Conv, Step
from ..limits import UNPACKER_STEPS
from ..planner.cost import PHASES
from ..planner.direct import STRIP_ROW, DirectCall
from ..planner.placement import TILE, TILE_BYTES
from ..targets import Target
from . import elementwise
from .sources import defines, kernel_source

_WORD = 16  # bytes that the compute engine's addresses count


def _sums(call: DirectCall, source: int) -> list[tuple[int, ...]]:
    """Lists of taps, each after the steps that its taps take and the slots between those steps.

    A tap with more steps than the unpacker can count is taken as several, each of which starts further in.
    """
    steps, plane = call.steps(source), call.frame.plane
    starts = [tap.start // _WORD for tap in call.taps(source)]
    if steps <= UNPACKER_STEPS:
        return [(steps, plane, *starts)]
    return [
        (min(UNPACKER_STEPS, steps - first), plane, start + first * plane * STRIP_ROW // _WORD)
        for start in starts
        for first in range(0, steps, UNPACKER_STEPS)
    ]


def compute_kernel(op: Conv, call: DirectCall, approximate: bool, target: Target) -> str:
    def listed(macro: str, rows: Sequence[Sequence[int]]) -> list[str]:
        return [f"{macro}({', '.join(map(str, row))})" for row in rows]

    relu = op.relu or op.steps[-1:] == (Step("relu"),)
    functions = [elementwise.function(step, approximate) for step in op.activation]
    loops = [f"for (uint32_t t = first; t < first + count; ++t) {{ {function.call}; }}" for function in functions]
    inits = [f"{function.init};" for function in functions]
    once = len(functions) == 1 and not functions[0].header
    cuts = [
        (cut.gathered // _WORD, cut.stride // _WORD, cut.strips, cut.length, cut.start // _WORD) for cut in call.cuts
    ]
    sums = [taps for source in range(len(call.sources)) for taps in _sums(call, source)]
    sizes = {
        "COLUMNS": target.columns,
        "SLOTS": call.frame.slots,
        "ROW_TILES": call.result.width // TILE,
        "BLOCK_TILES": call.block_tiles,
        "CUT_TILES": call.cut_tiles,
        "PHASES": PHASES[call.fidelity],
        "QUAD": TILE_BYTES[call.weights_dtype] // _WORD,
        "COLUMN_QUADS": call.quads,
        "ONES": call.ones // _WORD,
        "STREAM": call.stream // _WORD,
        "PAGE": call.pages[1] // _WORD,
        "BIAS": int(call.bias),
        "ACTIVATES": len(functions),
        "RESIDUAL": call.cuts[-1].start // _WORD if call.residual else 0,
        "RELU": int(relu),
    }
    lists = {
        "CUTS": listed("CUT", cuts),
        "SUMS": listed("SUM", sums),
        "ONCE": inits if once else [],
        "STEPS": loops if once else [line for pair in zip(inits, loops, strict=True) for line in pair],
    }
    constants = ", ".join(f"{name} = {value}" for name, value in sizes.items())
    header = [
        *elementwise.includes(functions),
        "#include <cstdint>",
        f"namespace conv {{ constexpr uint32_t {constants}; }}",
    ]
    return "\n".join([*header, defines(lists), kernel_source("conv.cpp")])

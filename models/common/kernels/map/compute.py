"""Writes a map's compute kernel. It runs on each core's own shard, whose layout only matters if it changes."""

from collections.abc import Sequence

from ...graph.ops import Step
from ...machine.cost import Work
from ...machine.placement import TILE, Placement
from ..activations.functions import function, includes
from ..sources import defines, kernel_source

Steps = tuple[Step, ...]  # none, for a change of layout or format alone


def is_wide(placements: Sequence[Placement]) -> bool:
    """Whether it computes in float32."""
    return any(placement.dtype == "float32" for placement in placements)


def _split(steps: Steps, wide: bool) -> tuple[bool, Steps, bool]:
    """The matrix unit adds the first two inputs and the packer applies a final ReLU; the vector unit does the rest."""
    adds = not wide and steps[:1] == (Step("add"),)
    relu = not wide and steps[-1:] == (Step("relu"),)
    return adds, steps[adds : len(steps) - relu], relu


def _block_tiles(steps: Steps, sources: Sequence[Placement], result: Placement) -> int:
    """How many tiles go through the registers at a time. A change of layout works along one row of tiles."""
    wide = is_wide([*sources, result])
    needs_spare = any(step.takes_input for step in _split(steps, wide)[1])
    most = 8 // (1 + wide) // (1 + needs_spare)
    if sources[0].layout == result.layout:
        return most
    return max(size for size in range(1, most + 1) if result.width // TILE % size == 0)


def map_work(steps: Steps, approximate: bool, source: Placement, result: Placement) -> Work:
    instructions = sum(function(step, approximate).instructions for step in _split(steps, is_wide([result]))[1])
    return "map", {
        "tiles": result.tiles * (1 + sum(step.takes_input for step in steps)),
        "blocks": result.tiles / _block_tiles(steps, [source], result),
        "instructions": result.tiles * instructions,
    }


def compute_kernel(steps: Steps, approximate: bool, sources: Sequence[Placement], result: Placement) -> str:
    adds, own_steps, relu = _split(steps, is_wide([*sources, result]))
    lines = ["add_operands(first, count);" if adds else "load_operand(0, first, count, 0);"]
    operand = 1 + adds
    functions = [function(step, approximate) for step in own_steps]
    for step, own in zip(own_steps, functions, strict=True):
        if step.takes_input:
            lines.append(f"load_operand({operand}, first, count, BLOCK);")
            operand += 1
        lines += [f"{own.init};", f"for (uint32_t t = 0; t < count; ++t) {{ {own.call}; }}"]
    change = (sources[0].layout, result.layout)
    macros = {
        "BLOCK": _block_tiles(steps, sources, result),
        "ROW_TILES": result.width // TILE if change[0] != change[1] else 0,
        "TILIZE": int(change == ("row_major", "tile")),
        "UNTILIZE": int(change == ("tile", "row_major")),
        "RELU": int(relu),
        "STEPS": lines,
    }
    return "\n".join([*includes(functions), defines(macros), kernel_source("map/map.cpp")])

"""The constants of the direct conv's compute kernel. The C++ is compiled with them, and the interpreter reads them."""

from collections.abc import Sequence
from typing import NamedTuple

from ...graph.ops import Conv, Step
from ...hardware.limits import UNPACKER_STEPS
from ...hardware.targets import Target
from ...machine.cost import PHASES
from ...machine.placement import TILE, TILE_BYTES
from ..activations.functions import function, includes
from ..sources import defines, kernel_source
from .layout import STRIP_ROW, DirectCall

WORD = 16  # bytes. The compute engine's addresses count these, and so do all the addresses here.


class Sizes(NamedTuple):
    columns: int  # of the chip's cores
    positions: int  # of a band
    row_tiles: int  # of the core's output channels
    block_tiles: int  # of those, in one block
    strip_tiles: int  # blocks of 64 positions in all the strips
    phases: int  # of the multiplier
    weight_tile: int  # its length
    block_weights: int  # tiles of weights for each block of channels
    ones: int  # the length of what the bias is multiplied by, which begins the weights
    stream: int  # the length of all the weights
    page: int  # the length of the pieces that they arrive in
    bias: int
    activates: int
    residual: int  # where its strips begin, or 0
    relu: int


class Strips(NamedTuple):
    """How one gathered tensor becomes strips."""

    gathered: int
    stride: int  # between positions, as gathered
    number: int
    length: int  # positions
    start: int


class Taps(NamedTuple):
    """Taps that each take `steps` of 16 channels, which lie a `plane` of positions apart."""

    steps: int
    plane: int
    starts: tuple[int, ...]


class Compute(NamedTuple):
    sizes: Sizes
    strips: tuple[Strips, ...]
    taps: tuple[Taps, ...]
    activation: tuple[Step, ...]
    approximate: bool


def _taps(call: DirectCall, source: int) -> list[Taps]:
    """A tap with more steps than the unpacker can count is taken as several, each of which starts further in."""
    steps, plane = call.steps(source), call.frame.plane
    starts = tuple(tap.start // WORD for tap in call.taps(source))
    if steps <= UNPACKER_STEPS:
        return [Taps(steps, plane, starts)]
    return [
        Taps(min(UNPACKER_STEPS, steps - first), plane, (start + first * plane * STRIP_ROW // WORD,))
        for start in starts
        for first in range(0, steps, UNPACKER_STEPS)
    ]


def compute_of(op: Conv, call: DirectCall, approximate: bool, target: Target) -> Compute:
    sizes = Sizes(
        columns=target.columns,
        positions=call.frame.positions,
        row_tiles=call.result.width // TILE,
        block_tiles=call.block_tiles,
        strip_tiles=call.strip_tiles,
        phases=PHASES[call.fidelity],
        weight_tile=TILE_BYTES[call.weights_dtype] // WORD,
        block_weights=call.weight_tiles,
        ones=call.ones // WORD,
        stream=call.stream // WORD,
        page=call.pages[1] // WORD,
        bias=int(call.bias),
        activates=len(op.activation),
        residual=call.operands[-1].start // WORD if call.residual else 0,
        relu=int(op.relu or op.steps[-1:] == (Step("relu"),)),
    )
    strips = (Strips(x.gathered // WORD, x.stride // WORD, x.strips, x.length, x.start // WORD) for x in call.operands)
    taps = (own for source in range(len(call.sources)) for own in _taps(call, source))
    return Compute(sizes, tuple(strips), tuple(taps), op.activation, approximate)


def compute_kernel(compute: Compute) -> str:
    def listed(macro: str, rows: Sequence[Sequence[int]]) -> list[str]:
        return [f"{macro}({', '.join(map(str, row))})" for row in rows]

    functions = [function(step, compute.approximate) for step in compute.activation]
    loops = [f"for (uint32_t t = first; t < first + count; ++t) {{ {own.call}; }}" for own in functions]
    inits = [f"{own.init};" for own in functions]
    once = len(functions) == 1 and not functions[0].header
    lists = {
        "ALL_STRIPS": listed("STRIPS_OF", compute.strips),
        "ALL_TAPS": listed("TAPS_OF", [(steps, plane, *starts) for steps, plane, starts in compute.taps]),
        "ACTIVATION_SET_UP": inits if once else [],
        "ACTIVATION": loops if once else [line for pair in zip(inits, loops, strict=True) for line in pair],
    }
    constants = ", ".join(f"{name.upper()} = {value}" for name, value in compute.sizes._asdict().items())
    header = [*includes(functions), "#include <cstdint>", f"namespace conv {{ constexpr uint32_t {constants}; }}"]
    files = (kernel_source(f"direct_conv/{name}.cpp") for name in ("wormhole", "conv"))
    return "\n".join([*header, defines(lists), *files])

"""The constants of the direct conv's compute kernel. The C++ is compiled with them, and the interpreter reads them."""

from collections.abc import Sequence
from typing import NamedTuple

from ...graph.ops import Conv, Step
from ...hardware.limits import UNPACKER_STEPS
from ...machine.cost import PHASES
from ...machine.placement import TILE_BYTES
from ..activations.functions import function, includes
from ..bands.instruction import WORD
from ..sources import constants, defines, kernel_source
from .layout import FACE, STRIP_ROW, DirectCall


class Sizes(NamedTuple):
    """Addresses and lengths count words of 16 bytes, here and below."""

    columns: int  # of the chip's cores
    positions: int  # of a band
    tall: int  # of those, that are in tall blocks
    planes: int  # of the results
    wide: int  # whether they are float32
    row_tiles: int  # of each position there
    block_tiles: int  # of those, in one block
    piece: int  # the positions of a strip that are made at a time
    pieces: int  # in all the strips
    strip_length: int  # the positions from one step of a tap to the next
    reach: int  # the steps that a block takes of each pixel, if those are only its own groups'. Else 0.
    packed_planes: int  # how many such lengths bfloat8_b strips have room for, or 0 if they are bfloat16
    throttled: int  # whether the weights are unpacked at the least rate
    phases: int  # of the multiplier
    weight_tile: int  # its length
    block_weights: int  # tiles of weights for each block of channels
    ones: int  # the length of what the bias is multiplied by, which begins the weights
    stream: int  # the length of all the weights
    page: int  # the length of the pieces that they arrive in
    bias: int
    activates: int
    residual: int  # where it is gathered, or 0
    other_residual: int  # the same, for every second band
    gated: int
    relu: int


class Strips(NamedTuple):
    """How one gathered tensor becomes strips."""

    gathered: int
    stride: int  # between positions, as gathered
    number: int
    length: int  # positions
    start: int


class Taps(NamedTuple):
    """Taps that each take `steps` of 16 channels."""

    steps: int
    starts: tuple[int, ...]


class Compute(NamedTuple):
    sizes: Sizes
    strips: tuple[Strips, ...]
    taps: tuple[Taps, ...]
    activation: tuple[Step, ...]
    approximate: bool


def _taps(call: DirectCall, source: int) -> list[Taps]:
    """A tap with more steps than the unpacker can count is taken as several, each of which starts further in."""
    steps, plane = call.steps(source), call.plane
    starts = tuple(tap.start // WORD for tap in call.taps(source))
    if steps <= UNPACKER_STEPS:
        return [Taps(steps, starts)]
    return [
        Taps(min(UNPACKER_STEPS, steps - first), (start + first * plane * STRIP_ROW // WORD,))
        for start in starts
        for first in range(0, steps, UNPACKER_STEPS)
    ]


def compute_of(op: Conv, call: DirectCall, approximate: bool) -> Compute:
    sizes = Sizes(
        columns=call.target.columns,
        positions=call.frame.positions,
        tall=call.tall,
        planes=call.spread[0],
        wide=int(call.result.dtype == "float32"),
        row_tiles=call.row_tiles,
        block_tiles=call.block_tiles,
        piece=call.piece,
        pieces=call.pieces,
        strip_length=call.plane,
        reach=call.reach // FACE,
        packed_planes=call.strip_planes * call.packed,
        throttled=int(call.throttles_weights),
        phases=PHASES[call.fidelity],
        weight_tile=TILE_BYTES[call.weights_dtype] // WORD,
        block_weights=call.weight_tiles,
        ones=call.ones // WORD,
        stream=call.stream // WORD,
        page=call.pages[1] // WORD,
        bias=int(call.bias),
        activates=len(op.activation),
        residual=min(call.residual_slots, default=0) // WORD,
        other_residual=max(call.residual_slots, default=0) // WORD,
        gated=int(call.gated),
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
        "ALL_TAPS": listed("TAPS_OF", [(steps, *starts) for steps, starts in compute.taps]),
        "ACTIVATION_SET_UP": inits if once else [],
        "ACTIVATION": loops if once else [line for pair in zip(inits, loops, strict=True) for line in pair],
    }
    files = ("bands/wormhole.cpp", "direct_conv/wormhole.cpp", "direct_conv/conv.cpp")
    return "\n".join(
        [*includes(functions), constants(compute.sizes._asdict()), defines(lists), *map(kernel_source, files)]
    )

"""How the direct conv lays a band out in L1. The README here explains the words, on an example."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ...graph.ops import Pair
from ...hardware.limits import UNPACKER_FIELD, UNPACKER_STEPS
from ...machine.cost import PHASES, Work
from ...machine.placement import TILE, TILE_BYTES, Grid, Placement, parts, round_up
from ...machine.windows import Geometry
from ..bands.choosing import BandCall
from ..bands.frame import ROWS, Frame, frame_of
from ..bands.instruction import Buffers, band_buffers
from ..bands.work import gathering, movers_work, moving_own

FACE = 16  # channels that the matrix unit takes at a time
BLOCK = 64  # positions that it holds
TALL = 2 * BLOCK  # positions of a tall block
STRIP_ROW = 2 * FACE  # bytes
LONGEST_PLANE = (UNPACKER_FIELD - 1) // FACE  # positions

_LARGEST_PAGE = 8192
_GATE_INSTRUCTIONS = 4  # per 32 values
# Bytes a clock. The unpackers share their rate, unless one of them is throttled to the least.
_UNPACKERS, _THROTTLED_UNPACKER = 64, 16
_LATENCY = 11  # clocks, of an unpacker
_TO_A_COLUMN, _TO_ALL = 25, 17  # for the weights' multicast


class Operand(NamedTuple):
    """One tensor's part of a band: where it is gathered, and its strips. Places are bytes of bfloat16."""

    gathered: int
    stride: int  # between positions, as gathered
    strips: int
    length: int  # positions of each strip, through all the planes
    start: int


class Tap(NamedTuple):
    start: int  # bytes into the strips
    row: int  # of the kernel
    column: int  # of the dilated window. With 8 channels a step covers the next column too.


@dataclass(frozen=True)
class DirectCall(BandCall):
    sources: tuple[Placement, ...]  # row-major, concatenated along channels
    reach: int  # as the op's, if each core gathers only its own channels of the one source. Else 0.
    residual: Placement | None
    gated: bool  # The residual is a factor. It needs as much room in Dst as the block does.
    result: Placement
    width: int  # of each pixel of the result, on one core
    spread: Pair  # as the op's
    bias: bool
    packed: bool  # The strips are bfloat8_b: all their exponents, and then all their mantissas.
    weights_dtype: str
    fidelity: str
    instructions: int  # of the activation, per 32 values
    early_pages: int = 0  # of its weights, that the layer before it brings

    @property
    def geometry(self) -> Geometry:
        return self.bands.geometry

    @cached_property
    def frame(self) -> Frame:
        return frame_of(self.bands)

    @property
    def plane(self) -> int:
        """Its positions. The packers write exponents 16 rows at a time."""
        return round_up(self.frame.plane, FACE if self.packed else ROWS)

    @property
    def strip_row(self) -> int:
        """Its bytes."""
        return FACE + 1 if self.packed else STRIP_ROW

    @property
    def result_pitch(self) -> int:
        """The bytes of `width`."""
        return self.result._replace(width=self.width).pitch

    @property
    def row_tiles(self) -> int:
        """Of each position, in each of the result's planes. There is a plane for each row that a pixel spreads over."""
        return self.width * self.spread[1] // TILE

    @property
    def block_tiles(self) -> int:
        return 1 if self.gated or self.reach % (2 * TILE) else 2 - self.row_tiles % 2

    @property
    def channel_blocks(self) -> int:
        return self.spread[0] * self.row_tiles // self.block_tiles

    @property
    def tall(self) -> int:
        """The positions that are in tall blocks. At a higher fidelity the unpackers keep up anyway."""
        possible = self.block_tiles == 1 and not self.residual and self.fidelity == "LoFi"
        return self.frame.positions // TALL * TALL * possible

    @property
    def throttles_weights(self) -> bool:
        """Where the input is several times the weights, it is quicker for the input to have the full rate."""
        steps_bytes = min(self.frame.positions, TALL if self.tall else BLOCK) * self.strip_row * 2 // self.block_tiles
        tile = TILE_BYTES[self.weights_dtype]
        return self.steps(0) > 1 and tile / _THROTTLED_UNPACKER < (tile + steps_bytes) / _UNPACKERS

    @cached_property
    def gathered(self) -> tuple[Placement, ...]:
        """Each source's channels, as a core gathers them."""
        if not self.reach:
            return self.sources
        return (self.sources[0]._replace(grid=Grid("height", 1, 1), width=self.width),)

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """For each source."""
        operands, gathered, start = [], 0, 0
        for x in self.gathered:
            stride, length = x.pitch * self.geometry.stride[1], x.grid.across * self.plane
            padding = x.pitch * self.geometry.padding[2]
            # With a pixel of 16 bytes and an odd stride, windows start at any half of a strip's row.
            strips = parts(stride, STRIP_ROW) if stride % STRIP_ROW == 0 or stride < STRIP_ROW else 0
            operands.append(Operand(gathered + padding % 32, stride, strips, length, start))
            gathered, start = gathered + round_up(stride * length, 32) + 32, start + strips * length * STRIP_ROW
        return tuple(operands)

    @property
    def _end_of_sources(self) -> int:
        last = self.operands[-1]
        return round_up(last.gathered + last.stride * last.length + 32, 32)

    @property
    def _residual_bytes(self) -> int:
        return 2 * self.width * self.frame.positions

    @property
    def residual_slots(self) -> tuple[int, ...]:
        """Where residuals are gathered. Each is read as it lies to the end of its band, so two take turns."""
        count = min(self.bands.number, 2) if self.residual else 0
        return tuple(self._end_of_sources + slot * self._residual_bytes for slot in range(count))

    def steps(self, source: int) -> int:
        """Of each tap: through the strips of one pixel, and for each through the planes."""
        return self.reach // FACE or parts(self.sources[source].width, FACE) * self.sources[source].grid.across

    def taps(self, source: int) -> list[Tap]:
        operand, pixel = self.operands[source], self.gathered[source].pitch
        taps = []
        for row, first in enumerate(self.frame.rows):
            for column in range(0, self.geometry.span(1), self.geometry.dilation[1] if pixel >= STRIP_ROW else 2):
                shift, offset = divmod(column * pixel, operand.stride)
                taps.append(
                    Tap(operand.start + (offset // STRIP_ROW * operand.length + first + shift) * STRIP_ROW, row, column)
                )
        return taps

    @cached_property
    def _tap_counts(self) -> list[int]:
        rows, columns = self.geometry.kernel
        return [rows * (columns if x.width >= FACE else parts(self.geometry.span(1), 2)) for x in self.gathered]

    @cached_property
    def weight_tiles(self) -> int:
        """For each block of channels."""
        per_tap = (parts(self.steps(source), 2 // self.block_tiles) for source in range(len(self.sources)))
        return self.bias + sum(
            taps * weight_tiles for taps, weight_tiles in zip(self._tap_counts, per_tap, strict=True)
        )

    @property
    def ones(self) -> int:
        """The bytes that begin the weights: what the bias is multiplied by. Packed strips begin with their own."""
        return (self.bias and not self.packed) * BLOCK * STRIP_ROW

    @property
    def stream(self) -> int:
        """The bytes of weights that each core needs."""
        return self.ones + self.channel_blocks * self.weight_tiles * TILE_BYTES[self.weights_dtype]

    @property
    def streams(self) -> int:
        """How many cores read weights: one for each column of the chip, if the grid is packed."""
        return self.target.columns if self.grid.shard == "packed" else self.grid.across

    @property
    def pages(self) -> tuple[int, int]:
        count = parts(self.stream, _LARGEST_PAGE)
        return count, round_up(parts(self.stream, count), 32)

    @property
    def page_clocks(self) -> float:
        """What a page of weights takes to arrive."""
        return self.pages[1] / (_TO_ALL if self.grid.across == 1 else _TO_A_COLUMN)

    @property
    def late_clocks(self) -> float:
        """What the weights take that do not come early."""
        return max(self.pages[0] - self.early_pages, 0) * self.page_clocks

    @cached_property
    def piece(self) -> int:
        """The positions of a strip that are made at a time: a tile's at most, and as even as the shortest allows."""
        shortest = min(operand.length for operand in self.operands)
        return round_up(parts(shortest, parts(shortest, BLOCK)), FACE if self.packed else ROWS)

    @property
    def pieces(self) -> int:
        return sum(operand.strips * parts(operand.length, self.piece) for operand in self.operands)

    @property
    def strip_rows(self) -> int:
        return sum(operand.strips * operand.length for operand in self.operands)

    @property
    def strip_planes(self) -> int:
        """Of packed strips, with room for the ones before them and for the overrun of the last block."""
        return self.strip_rows // self.plane + parts(2 * BLOCK, self.plane)

    @cached_property
    def circular_buffers(self) -> Buffers:
        strips = round_up(
            (self.strip_planes * self.plane if self.packed else self.strip_rows + BLOCK) * self.strip_row, 32
        )
        gathered = self._end_of_sources + len(self.residual_slots) * self._residual_bytes
        results = round_up(self.frame.positions, TILE) * self.result_pitch * self.spread[0] * self.spread[1]
        weights = (1, STRIP_ROW) if self.early_pages else self.pages  # Early weights lie in a tensor.
        return *band_buffers(self.bands.number, gathered, results), (1, strips), weights

    @property
    def possible(self) -> bool:
        if self.packed and self.strip_planes >= UNPACKER_STEPS:
            return False
        return self.plane + BLOCK * self.packed <= LONGEST_PLANE and all(
            operand.strips and operand.stride < UNPACKER_FIELD for operand in self.operands
        )

    def _block_clocks(self, positions: int, steps: int) -> tuple[float, float]:
        """What one block takes the matrix unit, or the unpackers. The one that waits for the other counts 0."""
        products = positions // ROWS * 2 * self.block_tiles * steps * PHASES[self.fidelity]
        inputs, weights = positions * self.strip_row * steps, self.weight_tiles * TILE_BYTES[self.weights_dtype]
        unpacking = (inputs + weights) / _UNPACKERS
        if self.throttles_weights:
            unpacking = max(inputs / _UNPACKERS, weights / _THROTTLED_UNPACKER + self.weight_tiles * _LATENCY)
        # With two banks, each is filled while the other is read, and that takes a few clocks more than its bytes.
        unpacking = max(unpacking, (unpacking + products) / 2 + steps * parts(positions, BLOCK) * _LATENCY / 2)
        return (products, 0) if products > unpacking else (0, unpacking)

    @cached_property
    def work(self) -> Work:
        bands, grid, target, positions = self.bands, self.grid, self.target, self.frame.positions
        steps = self.bias + sum(taps * self.steps(source) for source, taps in enumerate(self._tap_counts))
        blocks = {TALL: self.tall // TALL, BLOCK: (positions - self.tall) // BLOCK, positions % BLOCK: 1}
        clocks = {size: self._block_clocks(size, steps) for size, count in blocks.items() if size and count}
        products, unpacking = (
            self.channel_blocks * sum(own[unit] * blocks[size] for size, own in clocks.items()) for unit in (0, 1)
        )
        tiles = self.channel_blocks * self.block_tiles
        groups, packs = positions // ROWS * 2 * tiles, parts(positions, TILE) * tiles
        taken = zip(self.sources, self.gathered, strict=True)
        gathered = sum((gathering(bands, grid, x, own.pitch, own.grid.across, target) for x, own in taken), Counter())
        if self.residual:
            gathered += moving_own(bands, grid, self.residual, 2 * self.width, target)
        scattered = moving_own(bands, grid, self.result, self.result_pitch, target, self.spread[0] * self.spread[1])
        each_band = {
            "pieces_of_strips": self.pieces,
            "strip_rows": self.pieces * self.piece,
            "products": products,
            "unpacking": unpacking,
            "instructions": groups * 4 * (self.instructions + _GATE_INSTRUCTIONS * self.gated),
            "residuals": groups * bool(self.residual),
            "blocks": sum(blocks[size] for size in clocks) * self.channel_blocks,
            "packs": packs,
            "pack_rows": packs / self.block_tiles * (self.row_tiles > self.block_tiles),
        }
        # The first band needs all the weights, and its last blocks of channels cannot begin without theirs.
        first_band = products + unpacking + each_band["instructions"]
        overlapped = first_band * (1 - 1 / self.channel_blocks) + sum(clocks[max(clocks)])
        return "direct_conv", {
            **movers_work(bands, gathered, scattered),
            **{key: count * bands.number for key, count in each_band.items()},
            "weight_wait": max(self.late_clocks - overlapped - self.strip_rows * STRIP_ROW / _UNPACKERS, 0),
            "late_start": not self.early_pages,
            "stored_bytes": self.late_clocks / self.page_clocks * self.pages[1] * self.streams,
        }

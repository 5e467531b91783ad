"""How the direct conv lays a band out in L1. The README here explains the words, on an example."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ...hardware.limits import UNPACKER_FIELD
from ...hardware.pages import DRAM_PAGE, TABLE_PAGE
from ...machine.cost import PHASES, Work
from ...machine.placement import DRAM, TILE, TILE_BYTES, Placement, parts, round_up
from ...machine.windows import Geometry

FACE = 16  # channels that the matrix unit takes at a time
ROWS = 8  # positions that it takes at a time
BLOCK = 64  # positions that it holds
STRIP_ROW = 2 * FACE  # bytes
LONGEST_PLANE = (UNPACKER_FIELD - 1) // FACE  # positions
SCRATCH = 2 * TABLE_PAGE + DRAM_PAGE + 64

_LARGEST_PAGE = 8192


class Sheet(NamedTuple):
    row: int  # of the window
    start: int  # position of the plane
    length: int


class Frame(NamedTuple):
    """How any band of a conv is laid out."""

    pitch: int  # positions for each output row
    positions: int
    shared: bool  # kernel rows share sheets, which needs each band to stay within one image
    sheets: tuple[Sheet, ...]
    rows: tuple[int, ...]  # for each kernel row, the position of the plane where its windows start

    @property
    def plane(self) -> int:
        return self.sheets[-1].start + self.sheets[-1].length


def bands(pixels: int, per_core: int, band: int) -> tuple[np.ndarray, np.ndarray]:
    """The first pixel and the end of each band, [core, band]. Bands past the last pixel are empty."""
    cores = np.arange(0, pixels, per_core)[:, None]
    first = cores + np.arange(0, per_core, band)
    end = np.minimum(np.minimum(first + band, cores + per_core), pixels)
    return np.minimum(first, end), end


@lru_cache(1 << 15)
def frame(geometry: Geometry, per_core: int, band: int, even: bool) -> Frame:
    """`even` keeps rows of 16-byte pixels aligned as DRAM needs."""
    width, (step_down, step), left = geometry.out(1), geometry.stride, geometry.padding[2]
    reach = (width - 1) * step + geometry.span(1)
    # A row's last windows find their padding at the start of the next row.
    pitch = round_up(max(width, parts(max(min(left + geometry.size[1], reach), reach - left), step)), 1 + even)
    first, end = (x.ravel() for x in bands(geometry.pixels_out, per_core, band))
    first, last = first[first < end], end[first < end] - 1
    positions = round_up(int((last - first + (last // width - first // width) * (pitch - width)).max()) + 1, ROWS)
    length = round_up(positions + (geometry.span(1) - 1) // step, 1 + even)
    rows = range(0, geometry.span(0), geometry.dilation[0])
    apart = tuple(Sheet(row, place * length, length) for place, row in enumerate(rows))
    sheets: dict[int, Sheet] = {}
    for phase in sorted({row % step_down for row in rows}):
        deepest = max(row // step_down for row in rows if row % step_down == phase)
        sheets[phase] = Sheet(phase, sum(sheet.length for sheet in sheets.values()), length + deepest * pitch)
    starts = tuple(sheets[row % step_down].start + row // step_down * pitch for row in rows)
    area = geometry.out(0) * width
    options = [Frame(pitch, positions, False, apart, tuple(sheet.start for sheet in apart))]
    if (first // area == last // area).all():
        options.append(Frame(pitch, positions, True, tuple(sheets.values()), starts))
    return min(options, key=lambda option: option.plane)


class Operand(NamedTuple):
    """One tensor's part of a band: where it is gathered, and its strips. Places are in bytes."""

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
class DirectCall:
    geometry: Geometry
    sources: tuple[Placement, ...]  # row-major, concatenated along channels
    residual: Placement | None
    result: Placement  # how the cores share the work, even if the result goes to DRAM
    to_dram: bool
    band: int  # pixels
    bias: bool
    weights_dtype: str
    fidelity: str
    instructions: int  # of the activation, per 32 values

    @cached_property
    def frame(self) -> Frame:
        return frame(self.geometry, self.result.height, self.band, any(source.width < FACE for source in self.sources))

    @property
    def bands(self) -> int:
        return parts(self.result.height, self.band)

    @property
    def block_tiles(self) -> int:
        return 2 - self.result.width // TILE % 2

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        """For each source, then for the residual."""
        step, plane = self.geometry.stride[1], self.frame.plane
        tensors = [
            (2 * x.width * step, x.grid.across * plane, 2 * x.width * self.geometry.padding[2]) for x in self.sources
        ]
        if self.residual:
            tensors.append((2 * self.result.width, self.frame.positions, 0))
        operands, gathered, start = [], 0, 0
        for stride, length, padding in tensors:
            # With a pixel of 16 bytes and an odd stride, windows start at any half of a strip's row.
            strips = parts(stride, STRIP_ROW) if stride % STRIP_ROW == 0 or stride < STRIP_ROW else 0
            operands.append(Operand(gathered + padding % 32, stride, strips, length, start))
            gathered, start = gathered + round_up(stride * length, 32) + 32, start + strips * length * STRIP_ROW
        return tuple(operands)

    def steps(self, source: int) -> int:
        """Of each tap: through the strips of one pixel, and for each through the planes."""
        return parts(self.sources[source].width, FACE) * self.sources[source].grid.across

    def taps(self, source: int) -> list[Tap]:
        operand, pixel = self.operands[source], 2 * self.sources[source].width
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
        return [rows * (columns if x.width >= FACE else parts(self.geometry.span(1), 2)) for x in self.sources]

    @cached_property
    def weight_tiles(self) -> int:
        """For each block of channels."""
        per_tap = (parts(self.steps(source), 2 // self.block_tiles) for source in range(len(self.sources)))
        return self.bias + sum(
            taps * weight_tiles for taps, weight_tiles in zip(self._tap_counts, per_tap, strict=True)
        )

    @property
    def ones(self) -> int:
        """The bytes that begin the weights: what the bias is multiplied by."""
        return self.bias * min(self.frame.positions, BLOCK) * STRIP_ROW

    @property
    def stream(self) -> int:
        """The bytes of weights that each core needs."""
        return (
            self.ones
            + self.result.width // TILE // self.block_tiles * self.weight_tiles * TILE_BYTES[self.weights_dtype]
        )

    @property
    def pages(self) -> tuple[int, int]:
        count = parts(self.stream, _LARGEST_PAGE)
        return count, round_up(parts(self.stream, count), 32)

    @property
    def strip_tiles(self) -> int:
        return sum(operand.strips * parts(operand.length, BLOCK) for operand in self.operands)

    @cached_property
    def circular_buffers(self) -> tuple[tuple[int, int], ...]:
        """Pages and their size: gathered, weights, strips, results, scratch."""
        last = self.operands[-1]
        # Strips are made in whole blocks
        overrun = max(operand.gathered + operand.stride * round_up(operand.length, BLOCK) for operand in self.operands)
        strips = round_up(last.start + (last.strips * last.length + BLOCK) * STRIP_ROW, 32)
        gathered = round_up(max(last.gathered + last.stride * last.length, overrun - strips) + 32, 32)
        results = (min(self.bands, 2), round_up(self.frame.positions, TILE) * 2 * self.result.width)
        return (1, gathered), self.pages, (1, strips), results, (1, SCRATCH)

    @property
    def possible(self) -> bool:
        return self.frame.plane <= LONGEST_PLANE and all(
            operand.strips and operand.stride < UNPACKER_FIELD for operand in self.operands
        )

    @property
    def buffers(self) -> int:
        return sum(count * size for count, size in self.circular_buffers)

    @cached_property
    def work(self) -> Work:
        layout, width, count = self.frame, self.result.width, self.bands
        blocks = count * parts(layout.positions, BLOCK) * (width // TILE // self.block_tiles)
        steps = self.bias + sum(taps * self.steps(source) for source, taps in enumerate(self._tap_counts))
        groups, tiles = (
            count * layout.positions // ROWS * width // FACE,
            count * parts(layout.positions, TILE) * width // TILE,
        )
        rows = sum(parts(sheet.length, layout.pitch) + (self.geometry.kernel != (1, 1)) for sheet in layout.sheets)
        runs = pieces = far = near = 0.0
        for source, operand in zip(self.sources, self.operands, strict=False):
            size = operand.stride * operand.length
            if source.grid == DRAM:
                far, runs = far + size, runs + len(layout.sheets)
                continue
            crossed = len(layout.sheets) + layout.plane * self.geometry.stride[1] / source.height
            aligned = self.geometry.kernel == (1, 1) and source.height == self.result.height
            crossed = 1 if aligned else min(crossed, source.grid.down * len(layout.sheets))
            runs += crossed * (source.grid.across if source.grid.shard == "width" else 1) * min(rows, 2)
            pieces += (rows + crossed - 1) * source.grid.across + size / _LARGEST_PAGE
            near += size * (1 if source.grid.across > 1 else 0.3)
        if any(self.geometry.padding):
            runs, pieces = runs + 2 * len(self.sources), pieces + rows * sum(x.grid.across for x in self.sources)
        if self.residual:
            pieces += layout.positions * parts(width, self.residual.width) * (self.residual.width != width)
            far += self.operands[-1].stride * layout.positions * (self.residual.grid == DRAM)
            runs += 2
        written = 2 * self.band * width
        lines = layout.positions if self.to_dram else parts(layout.positions, layout.pitch) + written / _LARGEST_PAGE
        gather = {"runs": runs, "pieces": pieces, "dram_pieces": far / DRAM_PAGE, "bytes": near + far}
        return "direct", {
            **{f"first_{key}": value for key, value in gather.items()},
            **{key: value * (count - 1) for key, value in gather.items()},
            "bands": count,
            "strip_tiles": count * self.strip_tiles,
            "products": groups * steps * PHASES[self.fidelity],
            "instructions": groups * 4 * self.instructions,
            "activated": tiles * (self.instructions > 0),
            "residuals": groups * bool(self.residual),
            "blocks": blocks,
            "weight_tiles": blocks * self.weight_tiles,
            "taps": blocks * sum(self._tap_counts),
            "unpacked_rows": groups * steps * ROWS / (2 * self.block_tiles),
            "packs": tiles,
            "pack_rows": tiles / self.block_tiles * (width > TILE * self.block_tiles),
            "last_packs": count * min(parts(layout.positions, TILE), 2) * self.block_tiles,
            "last_lines": lines,
            "last_bytes": written,
            "lines": lines * (count - 1),
            "weight_pages": self.pages[0],
            "weight_bytes": self.stream,
            "stored_bytes": self.stream * self.result.grid.across,
            "dram_bytes": (far + written * self.to_dram) * count * self.result.grid.cores,
        }

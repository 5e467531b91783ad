"""The geometry of ttport's own conv kernel, which needs no halo op, no tilizing and no copy of each window.

A core computes its run of output pixels in *bands*. Within a band each output pixel has a *slot*; a few slots at the
end of each image row hold nothing, so that every window lies at the same distance from its slot. The core gathers
the band's input, zero-padded, as one *plane* per column of source cores. A plane has one *sheet* of rows for each
kernel row, or one for all the kernel rows that can share it. The kernel cuts the planes into *strips* of 16 channels,
and a *tap*, one place in the window, is then an offset into the strips.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from ..limits import UNPACKER_FIELD
from ..targets import Target
from .cost import PHASES, Cost, Work, cost, price
from .placement import DRAM, DRAM_PAGE, TABLE_PAGE, TILE, TILE_BYTES, Placement, parts, round_up
from .windows import Geometry

FACE = 16  # channels that the matrix unit takes at a time
ROWS = 8  # slots that it takes at a time
BLOCK = 64  # slots that it holds
STRIP_ROW = 2 * FACE  # bytes
LONGEST_PLANE = (UNPACKER_FIELD - 1) // FACE  # slots
SCRATCH = 2 * TABLE_PAGE + DRAM_PAGE + 64

_LARGEST_PAGE = 8192
_BEARABLE = 2.5  # times the price of the fastest bands


class Sheet(NamedTuple):
    row: int  # of the window
    start: int  # slot of the plane
    length: int


class Frame(NamedTuple):
    """How any band of a conv is laid out."""

    pitch: int  # slots for each output row
    slots: int
    shared: bool  # kernel rows share sheets, which needs each band to stay within one image
    sheets: tuple[Sheet, ...]
    rows: tuple[int, ...]  # for each kernel row, the slot of the plane where its windows start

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
    slots = round_up(int((last - first + (last // width - first // width) * (pitch - width)).max()) + 1, ROWS)
    length = round_up(slots + (geometry.span(1) - 1) // step, 1 + even)
    rows = range(0, geometry.span(0), geometry.dilation[0])
    apart = tuple(Sheet(row, place * length, length) for place, row in enumerate(rows))
    sheets: dict[int, Sheet] = {}
    for phase in sorted({row % step_down for row in rows}):
        deepest = max(row // step_down for row in rows if row % step_down == phase)
        sheets[phase] = Sheet(phase, sum(sheet.length for sheet in sheets.values()), length + deepest * pitch)
    starts = tuple(sheets[row % step_down].start + row // step_down * pitch for row in rows)
    area = geometry.out(0) * width
    options = [Frame(pitch, slots, False, apart, tuple(sheet.start for sheet in apart))]
    if (first // area == last // area).all():
        options.append(Frame(pitch, slots, True, tuple(sheets.values()), starts))
    return min(options, key=lambda option: option.plane)


class Cut(NamedTuple):
    """One tensor's part of a band: where it is gathered, and its strips. Places are in bytes."""

    gathered: int
    stride: int  # between slots, as gathered
    strips: int
    length: int  # slots of each strip, through all the planes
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
    def cuts(self) -> tuple[Cut, ...]:
        """For each source, then for the residual."""
        step, plane = self.geometry.stride[1], self.frame.plane
        tensors = [
            (2 * x.width * step, x.grid.across * plane, 2 * x.width * self.geometry.padding[2]) for x in self.sources
        ]
        if self.residual:
            tensors.append((2 * self.result.width, self.frame.slots, 0))
        cuts, gathered, start = [], 0, 0
        for stride, length, padding in tensors:
            # With a pixel of 16 bytes and an odd stride, windows start at any half of a strip's row.
            strips = parts(stride, STRIP_ROW) if stride % STRIP_ROW == 0 or stride < STRIP_ROW else 0
            cuts.append(Cut(gathered + padding % 32, stride, strips, length, start))
            gathered, start = gathered + round_up(stride * length, 32) + 32, start + strips * length * STRIP_ROW
        return tuple(cuts)

    def steps(self, source: int) -> int:
        """Of each tap: through the strips of one pixel, and for each through the planes."""
        return parts(self.sources[source].width, FACE) * self.sources[source].grid.across

    def taps(self, source: int) -> list[Tap]:
        cut, pixel = self.cuts[source], 2 * self.sources[source].width
        taps = []
        for row, first in enumerate(self.frame.rows):
            for column in range(0, self.geometry.span(1), self.geometry.dilation[1] if pixel >= STRIP_ROW else 2):
                shift, offset = divmod(column * pixel, cut.stride)
                taps.append(
                    Tap(cut.start + (offset // STRIP_ROW * cut.length + first + shift) * STRIP_ROW, row, column)
                )
        return taps

    @cached_property
    def _tap_counts(self) -> list[int]:
        rows, columns = self.geometry.kernel
        return [rows * (columns if x.width >= FACE else parts(self.geometry.span(1), 2)) for x in self.sources]

    @cached_property
    def quads(self) -> int:
        """Of weights, for each block of channels."""
        per_tap = (parts(self.steps(source), 2 // self.block_tiles) for source in range(len(self.sources)))
        return self.bias + sum(taps * quads for taps, quads in zip(self._tap_counts, per_tap, strict=True))

    @property
    def ones(self) -> int:
        """The bytes that begin the weights: what the bias is multiplied by."""
        return self.bias * min(self.frame.slots, BLOCK) * STRIP_ROW

    @property
    def stream(self) -> int:
        """The bytes of weights that each core needs."""
        return self.ones + self.result.width // TILE // self.block_tiles * self.quads * TILE_BYTES[self.weights_dtype]

    @property
    def pages(self) -> tuple[int, int]:
        count = parts(self.stream, _LARGEST_PAGE)
        return count, round_up(parts(self.stream, count), 32)

    @property
    def cut_tiles(self) -> int:
        return sum(cut.strips * parts(cut.length, BLOCK) for cut in self.cuts)

    @cached_property
    def circular_buffers(self) -> tuple[tuple[int, int], ...]:
        """Pages and their size: gathered, weights, strips, results, scratch."""
        last = self.cuts[-1]
        # Cutting takes whole blocks, so it reads and writes past the end. What it reads there lies in the next buffer.
        overrun = max(cut.gathered + cut.stride * round_up(cut.length, BLOCK) for cut in self.cuts)
        strips = round_up(last.start + (last.strips * last.length + BLOCK) * STRIP_ROW, 32)
        gathered = round_up(max(last.gathered + last.stride * last.length, overrun - strips) + 32, 32)
        results = (min(self.bands, 2), round_up(self.frame.slots, TILE) * 2 * self.result.width)
        return (1, gathered), self.pages, (1, strips), results, (1, SCRATCH)

    @property
    def possible(self) -> bool:
        return self.frame.plane <= LONGEST_PLANE and all(
            cut.strips and cut.stride < UNPACKER_FIELD for cut in self.cuts
        )

    @property
    def buffers(self) -> int:
        return sum(count * size for count, size in self.circular_buffers)

    @cached_property
    def work(self) -> Work:
        layout, width, count = self.frame, self.result.width, self.bands
        blocks = count * parts(layout.slots, BLOCK) * (width // TILE // self.block_tiles)
        steps = self.bias + sum(taps * self.steps(source) for source, taps in enumerate(self._tap_counts))
        groups, tiles = count * layout.slots // ROWS * width // FACE, count * parts(layout.slots, TILE) * width // TILE
        rows = sum(parts(sheet.length, layout.pitch) + (self.geometry.kernel != (1, 1)) for sheet in layout.sheets)
        runs = pieces = far = near = 0.0
        for source, cut in zip(self.sources, self.cuts, strict=False):
            size = cut.stride * cut.length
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
            pieces += layout.slots * parts(width, self.residual.width) * (self.residual.width != width)
            far += self.cuts[-1].stride * layout.slots * (self.residual.grid == DRAM)
            runs += 2
        written = 2 * self.band * width
        lines = layout.slots if self.to_dram else parts(layout.slots, layout.pitch) + written / _LARGEST_PAGE
        gather = {"runs": runs, "pieces": pieces, "dram_pieces": far / DRAM_PAGE, "bytes": near + far}
        return "direct", {
            **{f"first_{key}": value for key, value in gather.items()},
            **{key: value * (count - 1) for key, value in gather.items()},
            "bands": count,
            "cut_tiles": count * self.cut_tiles,
            "products": groups * steps * PHASES[self.fidelity],
            "instructions": groups * 4 * self.instructions,
            "activated": tiles * (self.instructions > 0),
            "residuals": groups * bool(self.residual),
            "blocks": blocks,
            "quads": blocks * self.quads,
            "taps": blocks * sum(self._tap_counts),
            "unpacked_rows": groups * steps * ROWS / (2 * self.block_tiles),
            "packs": tiles,
            "pack_rows": tiles / self.block_tiles * (width > TILE * self.block_tiles),
            "last_packs": count * min(parts(layout.slots, TILE), 2) * self.block_tiles,
            "last_lines": lines,
            "last_bytes": written,
            "lines": lines * (count - 1),
            "weight_pages": self.pages[0],
            "weight_bytes": self.stream,
            "stored_bytes": self.stream * self.result.grid.across,
            "dram_bytes": (far + written * self.to_dram) * count * self.result.grid.cores,
        }


@lru_cache(1 << 15)
def _bandings(whole: DirectCall, target: Target) -> list[tuple[DirectCall, int, Cost]]:
    """The conv in bands of several sizes, with the L1 and the cost of each, the fastest first."""
    pixels, width = whole.result.height, whole.geometry.out(1)
    sizes = {parts(pixels, count) for count in range(1, 17)} | {width, 2 * width, parts(width, 2), parts(width, 4)}
    sizes |= {size - whole.geometry.span(1) // 2 * 2 * parts(size, width) for size in (128, 256, 512, 1024)} | {8, 24}
    calls = [replace(whole, band=size) for size in sorted(sizes) if 0 < size <= min(pixels, LONGEST_PLANE)]
    options = [(call, call.buffers, cost(call.work, target)) for call in calls if call.possible]
    return sorted(options, key=lambda option: price(option[2], target))


def banded(whole: DirectCall, target: Target, room: int, wished: int) -> tuple[DirectCall, int, Cost]:
    """The fastest bands that fit `room` bytes. Some speed is given up to get within `wished`."""
    options = _bandings(whole, target)
    fitting = [option for option in options if option[1] <= room] or [min(options, key=lambda option: option[1])]
    slowest = price(fitting[0][2], target) * _BEARABLE
    return next((x for x in fitting if x[1] <= wished and price(x[2], target) <= slowest), fitting[0])

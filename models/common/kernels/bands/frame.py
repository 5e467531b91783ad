"""How output pixels are dealt into bands, and where a band's pixels lie. The direct conv's README has an example."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ...machine.placement import parts, round_up
from ...machine.windows import Geometry

ROWS = 8  # positions that the matrix unit takes at a time
PADDING, UNUSED = -1, -2  # in the place of a pixel


class Bands(NamedTuple):
    """A core computes its `share` of the output pixels, so many `pixels` at a time."""

    geometry: Geometry
    share: int
    pixels: int
    # A band is a run of pixels. Upright, it is some columns of all the share's rows, and then needs less of a halo.
    upright: bool = False
    even: bool = False  # keeps rows of 16-byte pixels aligned as DRAM needs
    repeats_edge: bool = False  # as its padding, which is zeros otherwise

    @property
    def columns(self) -> int:
        width = self.geometry.out(1)
        return self.pixels // (self.share // width) if self.upright else width

    @property
    def number(self) -> int:
        """On each core."""
        return parts(self.geometry.out(1), self.columns) if self.upright else parts(self.share, self.pixels)

    @property
    def can_be_upright(self) -> bool:
        rows, rest = divmod(self.share, self.geometry.out(1))
        if rest or rows < 2 or self.pixels % (rows << self.even) or self.pixels == self.share:
            return False
        return self.geometry.images == 1 or self.geometry.out(0) % rows == 0


class Sheet(NamedTuple):
    row: int  # of the window
    start: int  # position of the plane
    length: int


class Frame(NamedTuple):
    """How any band of a layer is laid out."""

    pitch: int  # positions for each output row
    positions: int
    shared: bool  # kernel rows share sheets, which needs each band to stay within one image
    sheets: tuple[Sheet, ...]
    rows: tuple[int, ...]  # for each kernel row, the position of the plane where its windows start

    @property
    def plane(self) -> int:
        return self.sheets[-1].start + self.sheets[-1].length


def _ends(bands: Bands) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last pixel of each band, [core, band]. In an empty one the last is before the first."""
    total, width = bands.geometry.pixels_out, bands.geometry.out(1)
    cores = np.arange(0, total, bands.share)[:, None]
    end_of_share = np.minimum(cores + bands.share, total)
    if bands.upright:
        left = np.arange(0, width, bands.columns)
        return cores + left, end_of_share - width + np.minimum(left + bands.columns, width) - 1
    first = cores + np.arange(0, bands.share, bands.pixels)
    return first, np.minimum(first + bands.pixels, end_of_share) - 1


def _lengths(first: np.ndarray, last: np.ndarray, width: int, pitch: int) -> np.ndarray:
    """The positions from each band's first pixel to its last."""
    return np.where(last < first, 0, last - first + (last // width - first // width) * (pitch - width) + 1)


@lru_cache(1 << 16)
def frame_of(bands: Bands) -> Frame:
    geometry = bands.geometry
    (step_down, step), left = geometry.stride, geometry.padding[2]
    reach = (bands.columns - 1) * step + geometry.span(1)
    if not bands.upright and not bands.repeats_edge:
        # A row's last windows find their zeros at the start of the next row.
        reach = max(min(left + geometry.size[1], reach), reach - left)
    pitch = round_up(max(bands.columns, parts(reach, step)), 1 + bands.even)
    first, last = _ends(bands)
    positions = round_up(int(_lengths(first, last, geometry.out(1), pitch).max()), ROWS)
    length = round_up(positions + (geometry.span(1) - 1) // step, 1 + bands.even)
    rows = range(0, geometry.span(0), geometry.dilation[0])
    apart = tuple(Sheet(row, place * length, length) for place, row in enumerate(rows))
    sheets: dict[int, Sheet] = {}
    for phase in sorted({row % step_down for row in rows}):
        deepest = max(row // step_down for row in rows if row % step_down == phase)
        sheets[phase] = Sheet(phase, sum(sheet.length for sheet in sheets.values()), length + deepest * pitch)
    starts = tuple(sheets[row % step_down].start + row // step_down * pitch for row in rows)
    area = geometry.out(0) * geometry.out(1)
    options = [Frame(pitch, positions, False, apart, tuple(sheet.start for sheet in apart))]
    if ((first // area == last // area) | (last < first)).all():
        options.append(Frame(pitch, positions, True, tuple(sheets.values()), starts))
    return min(options, key=lambda option: option.plane)


class _Starts(NamedTuple):
    """Of each band, as [core, band, 1]."""

    position: np.ndarray  # of its first pixel, counted through all rows
    column: np.ndarray  # of the image, at which its rows begin
    length: np.ndarray


def _starts(bands: Bands) -> _Starts:
    first, last = (x[..., None] for x in _ends(bands))
    width, pitch = bands.geometry.out(1), frame_of(bands).pitch
    row, column = np.divmod(first, width)
    left = column * bands.upright
    return _Starts(row * pitch + column - left, left, _lengths(first, last, width, pitch))


def output_pixels(bands: Bands) -> np.ndarray:
    """[core, band, position]: the pixel that each position computes."""
    frame, starts, width = frame_of(bands), _starts(bands), bands.geometry.out(1)
    places = np.arange(frame.positions)
    row, column = np.divmod(starts.position + places, frame.pitch)
    used = (places < starts.length) & (column < bands.columns) & (starts.column + column < width)
    return np.where(used, row * width + starts.column + column, UNUSED)


def input_pixels(bands: Bands) -> np.ndarray:
    """[core, band, place]: the pixel that belongs at each place of a plane. A position has one for each step."""
    geometry, frame, starts = bands.geometry, frame_of(bands), _starts(bands)
    (height, width), (top, _, left, _), (step_down, step) = geometry.size, geometry.padding, geometry.stride
    sheets = []
    for sheet in frame.sheets:
        places = np.arange(sheet.length * step)
        row, column = np.divmod(starts.position * step + places, frame.pitch * step)
        image = (starts.position // frame.pitch if frame.shared else row) // geometry.out(0)
        y, x = (row - image * geometry.out(0)) * step_down - top + sheet.row, starts.column * step + column - left
        if bands.repeats_edge and any(geometry.padding):
            y, x = y.clip(0, height - 1), x.clip(0, width - 1)
        inside = (image < geometry.images) & (y >= 0) & (y < height) & (x >= 0) & (x < width)
        outside = PADDING if any(geometry.padding) and not bands.repeats_edge else UNUSED
        needed = (starts.length > 0) & (places < (sheet.length - frame.positions + starts.length) * step)
        sheets.append(np.where(needed, np.where(inside, (image * height + y) * width + x, outside), UNUSED))
    return np.concatenate(sheets, axis=2)

"""Chooses which cores share a layer, and how many pixels a band has."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

from ...graph.ops import Shape
from ...hardware.targets import Target
from ...machine.cost import Priced, Work, priced
from ...machine.jobs import Grids, grids
from ...machine.placement import TILE, Grid, busy_counts, parts, round_up
from ..sliced import SHARDS, most_across
from .frame import Bands, frame_of
from .instruction import Buffers

_BEARABLE = 1.15  # times the time of the fastest bands
_SPARE_SHARE, _HOPED_SHARE = 0.55, 0.8  # of a launch's time
_FIRST_GATHER = 2500  # clocks
_ROW_SLACK = 1.15  # times an even share
_MOST_STACKED = 128  # pixels of a core
_POSITIONS = (64, 128, 256, 512, 1024)  # of the bands that are worth trying


def share_of(shape: Shape, down: int) -> int:
    """A core's pixels. Whole rows are worth a few more: they waste no positions, and allow upright bands."""
    even, in_rows = parts(shape.pixels, down), parts(shape.n * shape.h, down) * shape.w
    return in_rows if in_rows <= even * _ROW_SLACK and parts(shape.pixels, in_rows) == down else even


def band_grids(shape: Shape, target: Target, stacks: bool) -> Grids:
    """For a layer that computes so many pixels and channels. With `stacks`, stacked grids are among them."""
    by_shard, tiles = {}, parts(shape.c, TILE)
    for shard in SHARDS:
        across = busy_counts(tiles, most_across(shard, target))
        # Shares of whole rows have no empty positions, and those of whole tiles suit the other kernels.
        by_unit = [grids(shard, parts(shape.pixels, unit), across, target) for unit in (1, shape.w, TILE)]
        if not (valid := by_unit[0]):
            continue
        promising = [some[0] for some in by_unit if some and some[0].cores * 1.3 > valid[0].cores]
        for count in across if shard == "block" else ():
            if 1 < count < target.columns and target.columns % count == 0:
                by_unit = [_packed(parts(shape.pixels, unit), count, target) for unit in (1, shape.w)]
                valid += by_unit[0]
                promising += [some[0] for some in by_unit if some and some[0].cores * 1.7 > target.cores]
        if shard == "block" and stacks:
            valid += (stacked := _stacked(shape.pixels, tiles, target))
            promising += stacked
        by_shard[shard] = valid, [grid for grid in promising if grid in valid]
    return by_shard


def _packed(units: int, across: int, target: Target) -> list[Grid]:
    return [Grid("packed", down, across) for down in busy_counts(units, target.cores // across) if down > target.rows]


def _stacked(pixels: int, tiles: int, target: Target) -> list[Grid]:
    """Each core then needs fewer weights, whose multicasts share no link. That pays on small maps."""
    shapes = ((target.rows // stack, target.columns * stack) for stack in (2, 4))
    return [
        Grid("stacked", down, across)
        for down, across in shapes
        if tiles % across == 0 and down in busy_counts(pixels, down) and pixels <= down * _MOST_STACKED
    ]


@dataclass(frozen=True)
class BandCall(ABC):
    """All that decides a kernel's buffers and work."""

    bands: Bands
    grid: Grid
    target: Target

    @property
    @abstractmethod
    def circular_buffers(self) -> Buffers: ...

    @property
    @abstractmethod
    def work(self) -> Work: ...

    @property
    def possible(self) -> bool:
        return True


class Banding(NamedTuple):
    call: Any
    buffers: int  # bytes of L1
    priced: Priced

    @property
    def _clocks(self) -> float:
        return self.priced.cost.seconds * self.call.target.ghz * 1e9

    @property
    def spare_clocks(self) -> float:
        """The movers' time for weights."""
        return self._clocks * _SPARE_SHARE - _FIRST_GATHER

    def hoped_clocks(self, busy: float = 0) -> float:
        """The time that the search counts on for the next layer's weights, if this layer's own take `busy` clocks.

        It is more than is spare, since the launch before this one will help.
        """
        return (self._clocks - busy) * _HOPED_SHARE - _FIRST_GATHER


def _priced(call: BandCall) -> Banding:
    return Banding(call, sum(count * size for count, size in call.circular_buffers), priced(call.target, call.work))


@lru_cache(1 << 16)
def banding(whole: BandCall, pixels: int) -> Banding:
    """Bands of so many pixels, upright if that gathers less."""
    bands = whole.bands._replace(pixels=min(pixels, whole.bands.share))
    shapes = [bands, bands._replace(upright=True)] if bands.can_be_upright else [bands]
    return _priced(replace(whole, bands=min(shapes, key=lambda bands: frame_of(bands).plane * bands.number)))


def _sizes(bands: Bands) -> Iterator[int]:
    share, width = bands.share, bands.geometry.out(1)
    gap = (bands.geometry.span(1) - 1) // bands.geometry.stride[1]
    rows = share // width if gap and bands._replace(pixels=2 * share // width).can_be_upright else 0
    yield from (parts(share, count) for count in (1, 2, 3, 4, 6, 8))
    yield from (8, 24)
    for positions in _POSITIONS:
        # As many pixels as fill whole blocks, and then the fewest that need no more bands.
        if rows and (columns := (positions + gap) // rows - gap) >= 8:
            unit = 1 + bands.even
            most = columns // unit * unit
            yield from (
                rows * count for count in (most, round_up(parts(width, parts(width, most)), unit)) if count < width
            )
        else:
            yield positions - gap * parts(positions, width)


@lru_cache(1 << 15)
def _fastest_first(whole: BandCall) -> list[Banding]:
    most = min(whole.bands.share, 4 * _POSITIONS[-1])
    options = (banding(whole, size) for size in sorted({1, *_sizes(whole.bands)}) if 0 < size <= most)
    return sorted((x for x in options if x.call.possible), key=lambda x: x.priced.cost.seconds)


def best_banding(whole: BandCall, room: int, wished: int) -> Banding:
    """The fastest bands that fit `room` bytes. Some speed is given up to get within `wished`."""
    options = _fastest_first(whole)
    fitting = [x for x in options if x.buffers <= room] or [min(options, key=lambda x: x.buffers)]
    slowest = fitting[0].priced.cost.seconds * _BEARABLE
    return next((x for x in fitting if x.buffers <= wished and x.priced.cost.seconds <= slowest), fitting[0])

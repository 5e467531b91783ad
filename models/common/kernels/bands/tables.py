"""The runs of copies that gather each band's input and scatter its result."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from ...hardware.targets import Target
from ...machine.placement import DRAM, Grid, Placement
from ..runs.routes import routed
from ..runs.tables import IN_DRAM, ZEROS, ZEROS_BYTES, Runs, joined, runs_of, table_of
from .frame import PADDING, UNUSED


def gather_list(band: np.ndarray | int) -> np.ndarray:
    """A core gathers one band ahead, so its lists are: gather 0, gather 1, scatter 0, gather 2, and so on."""
    return np.maximum(2 * band - 1, 0)


def scatter_list(band: np.ndarray | int, bands: int) -> np.ndarray:
    return np.minimum(2 * band + 2, 2 * bands - 1)


def _stretches(pixels: np.ndarray, height: int) -> tuple[np.ndarray, ...]:
    """The runs of padding, and of pixels that are neighbours in a shard of `height`: down, band, place and length."""
    before, after = pixels[..., :-1], pixels[..., 1:]
    continues = np.where(before < 0, after == before, (after == before + 1) & (after % height != 0))
    first = np.flatnonzero(np.concatenate([np.ones_like(pixels[..., :1], bool), ~continues], axis=-1))
    lengths, used = np.diff(np.r_[first, pixels.size]), pixels.ravel()[first] != UNUSED
    return *np.unravel_index(first[used], pixels.shape), lengths[used]


def _zeros(blanks: Runs) -> Runs:
    """In pieces that the firmware's zeros can fill."""
    whole, rest = np.divmod(blanks["size"], ZEROS_BYTES)
    long, short = blanks.copy(), blanks.copy()
    long["size"], long["count"], long["local_step"] = ZEROS_BYTES, whole, ZEROS_BYTES
    short["size"], short["local"] = rest, blanks["local"] + whole * ZEROS_BYTES
    return np.concatenate([long[whole > 0], joined(short[rest > 0])])


class Table:
    """`pixels` are [core, band, place] throughout, and a buffer's places begin at its byte `origin`."""

    def __init__(self, grid: Grid, bands: int, target: Target) -> None:
        self._grid, self._bands, self._target = grid, bands, target
        self._runs: list[Runs] = []

    def _template(self, pixels: np.ndarray, other: Placement, pitch: int, size: int) -> Runs:
        """The runs of the first column of cores with the first column of `other`, for `size` bytes of each pixel.

        Places are `pitch` bytes apart. Lists are numbered by their band.
        """
        down, band, place, length = _stretches(pixels, other.height)
        pixel, columns, theirs = pixels[down, band, place], self._target.columns, other.pitch
        holder, row = np.divmod(pixel, other.height)
        core = IN_DRAM if other.grid == DRAM else other.grid.core(holder, 0, columns)
        owner = self._grid.core(down, 0, columns)
        runs = runs_of(owner=owner, list=band, core=core, remote=row * theirs, local=place * pitch, size=length * pitch)
        if size != pitch or size != theirs:
            runs["size"], runs["count"], runs["remote_step"], runs["local_step"] = size, length, theirs, pitch
            return runs[pixel != PADDING]
        return joined(runs[pixel != PADDING])

    def _padding(self, pixels: np.ndarray, pitch: int) -> Runs:
        """The zeros of the first column of cores."""
        down, band, place, length = _stretches(np.where(pixels == PADDING, PADDING, UNUSED), 1)
        owner = self._grid.core(down, 0, self._target.columns)
        return _zeros(runs_of(owner=owner, list=band, core=ZEROS, local=place * pitch, size=length * pitch))

    def gather_planes(self, tensor: int, source: Placement, pixels: np.ndarray, origin: int, plane: int) -> None:
        """Every core gathers all channels: those of each column of the source's cores as a `plane` of bytes."""
        pitch = source.pitch
        template = np.concatenate([self._template(pixels, source, pitch, pitch), self._padding(pixels, pitch)])
        planes, across = np.arange(source.grid.across), np.arange(self._grid.across)[:, None]
        runs = np.tile(template[:, None, None], (1, len(across), len(planes)))
        runs["tensor"], runs["list"], runs["plane_step"] = tensor, gather_list(runs["list"]), plane * (len(planes) > 1)
        runs["owner"] += self._grid.core(0, across, self._target.columns)
        runs["core"] += planes * (runs["core"] != ZEROS)
        runs["local"] += origin + planes * plane
        self._runs += routed(runs, False, self._target)

    def _own_channels(self, other: Placement, pixels: np.ndarray, pitch: int) -> Runs:
        """Between places of `pitch` bytes, which hold the channels of the core's own column, and another tensor."""
        found, templates = [runs_of(owner=np.zeros(0, int))], dict[int, Runs]()
        for ours, theirs in np.ndindex(self._grid.across, other.grid.across):
            start, stop = max(ours * pitch, theirs * other.pitch), min((ours + 1) * pitch, (theirs + 1) * other.pitch)
            if start >= stop:
                continue
            if (size := stop - start) not in templates:
                templates[size] = self._template(pixels, other, pitch, size)
            found.append(runs := templates[size].copy())
            runs["owner"] += self._grid.core(0, ours, self._target.columns)
            runs["core"] += theirs
            runs["local"] += start - ours * pitch
            runs["remote"] += start - theirs * other.pitch
        return np.concatenate(found)

    def gather_own(
        self, tensor: int, source: Placement, pixels: np.ndarray, origins: Sequence[int], pitch: int
    ) -> None:
        """Each core gathers only the channels that it computes. Bands take the `origins` in turn."""
        zeros = np.tile(self._padding(pixels, pitch)[:, None], self._grid.across)
        zeros["owner"] += self._grid.core(0, np.arange(self._grid.across), self._target.columns)
        runs = np.concatenate([self._own_channels(source, pixels, pitch), zeros.ravel()])
        runs["local"] += np.take(origins, runs["list"], mode="wrap")
        runs["tensor"], runs["list"] = tensor, gather_list(runs["list"])
        self._runs += routed(runs[:, None], False, self._target)

    def scatter(self, result: Placement, pixels: np.ndarray, pitch: int) -> None:
        runs = self._own_channels(result, pixels, pitch)
        runs["list"] = scatter_list(runs["list"], self._bands)
        self._runs += routed(runs[:, None], True, self._target)

    def pages(self) -> Tensor:
        return table_of(self._runs, 2 * self._bands, self._target)

"""How much a core's movers have to do."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from ...hardware.pages import DRAM_PAGE
from ...hardware.targets import Target
from ...machine.placement import DRAM, Grid, Placement, parts
from ..runs.routes import link_loads
from .frame import Bands, frame_of

_PACKET = 8192  # bytes
_DRAM_PIECE = 8  # A copy to or from DRAM takes as long to issue as so many others: only one mover does it, and slowly.


def _counted(**counts: Any) -> Counter:
    """A Counter adds fractions too, though its type says whole numbers."""
    return Counter(counts)


def _moved(
    bands: Bands, grid: Grid, other: Placement, pixels: int, size: int, pieces: float, target: Target
) -> Counter:
    """For `size` bytes of a tensor of so many `pixels`."""
    if other.grid == DRAM:
        return _counted(pieces=(pieces + size / DRAM_PAGE) * _DRAM_PIECE, dram_bytes=size * grid.cores)
    shares = other.height / pixels, bands.share / bands.geometry.pixels_out
    shared, shifted = link_loads(other.grid, shares[0], grid, shares[1], target)
    return _counted(
        pieces=pieces + size / _PACKET, bytes=size, shared_bytes=size * shared, shifted_bytes=size * shifted
    )


def gathering(bands: Bands, grid: Grid, source: Placement, pitch: int, planes: int, target: Target) -> Counter:
    """For one band's windows: so many `planes` of `pitch` bytes a pixel."""
    geometry, frame = bands.geometry, frame_of(bands)
    places, rows = frame.plane * geometry.stride[1], sum(parts(sheet.length, frame.pitch) for sheet in frame.sheets)
    # Where the source splits its channels otherwise, each pixel is a copy of its own.
    pieces = (
        rows * (1 + any(geometry.padding)) * planes if pitch == source.pitch else places * parts(pitch, source.pitch)
    )
    size = places * pitch * planes
    work = _moved(bands, grid, source, geometry.pixels_in, size, pieces + places / source.height * planes, target)
    if source.grid != DRAM and (halo := (geometry.span(0) - geometry.stride[0]) * geometry.size[1]) > 0:
        # The rows above and below come from other cores, and from further away if a shard is less than a row.
        work += _counted(halo_bytes=size * halo / (halo + source.height) * max(1, halo / source.height / 2))
    if grid.across > 1 and planes == 1 and pitch == source.pitch and source.grid.across == grid.across:
        work["shared_bytes"] = 0
    return work


def moving_own(bands: Bands, grid: Grid, other: Placement, pitch: int, target: Target, spread: int = 1) -> Counter:
    """For one band's own pixels and channels, such as its result. Each pixel may `spread` over several of `other`."""
    frame, pixels = frame_of(bands), bands.geometry.pixels_out * spread
    lines = parts(frame.positions, frame.pitch) if pitch == other.pitch else bands.pixels * parts(pitch, other.pitch)
    work = _moved(bands, grid, other, pixels, bands.pixels * spread * pitch, lines * spread, target)
    if other.grid.across == grid.across:
        work["shared_bytes"] = 0
    return work


def movers_work(bands: Bands, gathered: Mapping[str, float], scattered: Mapping[str, float]) -> dict[str, float]:
    """Only the first gather and the last scatter hold the arithmetic up."""
    both = Counter(gathered) + Counter(scattered)
    return {
        **{f"first_{key}": count for key, count in gathered.items()},
        **{f"last_{key}": count for key, count in scattered.items()},
        **{key: count * (bands.number - 1) for key, count in both.items()},
        "dram_bytes": both["dram_bytes"] * bands.number,
        "bands": bands.number,
    }

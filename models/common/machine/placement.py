"""Where a tensor lies. On the device every tensor is a matrix with a row per pixel and a column per channel."""

from typing import Any, NamedTuple

from ..graph.ops import CHANNEL_GROUP, Shape
from ..graph.ops import TILE as TILE
from ..graph.ops import parts as parts
from ..graph.ops import round_up as round_up

TILE_BYTES = {"float32": 4096, "bfloat16": 2048, "bfloat8_b": 1088, "bfloat4_b": 576}


def busy_counts(tiles: int, most: int) -> list[int]:
    """The numbers of cores, most first, that `tiles` can be dealt to in equal runs with no core left idle."""
    return [count for count in range(min(most, tiles), 0, -1) if parts(tiles, parts(tiles, count)) == count]


class Grid(NamedTuple):
    """A packed grid is a block grid that is taller than the chip, such as 16x4: its rows share the chip's rows.

    A stacked one is wider than the chip, such as 4x16: its further columns lie under its first. Only ttport's own
    kernels can work on either, and no tensor lies on a stacked one.
    """

    shard: str  # height, width, block, packed, stacked, or dram
    down: int  # cores that share the pixels
    across: int  # cores that share the channels

    @property
    def cores(self) -> int:
        return self.down * self.across

    def core(self, down: Any, across: Any, columns: int) -> Any:
        """Which core, counted row by row on a chip with `columns` in a row, holds a part. Also for arrays of parts."""
        if self.shard == "stacked":
            return (across // columns * self.down + down) * columns + across % columns
        return down * (columns if self.shard == "block" else self.across) + across

    @property
    def scheme(self) -> str:
        """What a plan calls its sharding."""
        return "block" if self.shard in ("packed", "stacked") else self.shard

    @property
    def label(self) -> str:
        return f"{self.down}x{self.across}" if self.scheme == "block" else str(self.cores)


DRAM = Grid("dram", 1, 1)


class Placement(NamedTuple):
    """Each core's part is `height` x `width`. In DRAM there is one part, row-major, spread over all banks."""

    grid: Grid
    height: int
    width: int
    layout: str
    dtype: str

    @property
    def tiles(self) -> float:
        return self.height * self.width / TILE**2

    @property
    def bytes(self) -> int:
        return self.height * self.width * TILE_BYTES[self.dtype] // TILE**2

    @property
    def pitch(self) -> int:
        """The bytes of one pixel of a row-major part."""
        return self.width * TILE_BYTES[self.dtype] // TILE**2

    @property
    def columns(self) -> int:
        return self.width * self.grid.across

    @property
    def whole_tiles(self) -> bool:
        return self.height % TILE == self.width % TILE == 0

    def same_parts(self, other: "Placement") -> bool:
        return self[:3] == other[:3]

    def as_layout(self, layout: str) -> "Placement":
        """Block formats exist only as tiles."""
        dtype = "bfloat16" if layout == "row_major" and self.dtype == "bfloat8_b" else self.dtype
        return Placement(self.grid, self.height, self.width, layout, dtype)


def sharded(grid: Grid, pixels: int, channels: int, layout: str = "tile", dtype: str = "bfloat16") -> Placement:
    """The even split in whole tiles, as ttnn makes it."""
    height, width = parts(pixels, grid.down * TILE) * TILE, parts(channels, grid.across * TILE) * TILE
    return Placement(grid, height, width, "tile", dtype).as_layout(layout)


def narrow(channels: int) -> int:
    """The least width that holds `channels`: ttnn's convs also take 8 and 16."""
    return round_up(channels, CHANNEL_GROUP if channels <= TILE // 2 else TILE)


def in_dram(shape: Shape, width: int, dtype: str) -> Placement:
    return Placement(DRAM, shape.pixels, width, "tile", dtype).as_layout("row_major")

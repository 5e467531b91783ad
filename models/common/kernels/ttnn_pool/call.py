"""What one call of ttnn's pool needs of L1 and how much work it is, by ttnn's own rules."""

from dataclasses import dataclass

from ...machine.cost import Work
from ...machine.placement import TILE, TILE_BYTES, parts
from ..halo.call import INDEX_TABLES, WindowCall

_BF16_TILE = TILE_BYTES["bfloat16"]


@dataclass(frozen=True)
class PoolCall(WindowCall):
    @property
    def buffers(self) -> int:
        tiles = parts(self.source.width, TILE)
        tilizing = tiles * _BF16_TILE if self.result.layout == "tile" else 0
        return (5 + 4 * min(tiles, 8)) * _BF16_TILE + tilizing + INDEX_TABLES + 6 * self.result.height

    @property
    def work(self) -> Work:
        rows, columns = self.geometry.kernel
        pixels = min(self.result.height, self.geometry.pixels_out)
        rounds = pixels * parts(self.source.width, 8 * TILE) * parts(rows * columns, TILE)
        return "pool", {
            "rounds": rounds,
            "tiles": rounds * min(self.source.width / TILE, 8),
            "reads": pixels
            * rows
            * parts(self.source.width, 8 * TILE)
            * (columns if self.source.width > 8 * TILE else 1),
            "large_reads": pixels * rows * (rows * columns > TILE),
            "bytes": pixels * rows * columns * self.source.width * 2,
            "tilized": self.result.tiles * (self.result.layout == "tile"),
        }

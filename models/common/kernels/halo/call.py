"""What one call of ttnn's conv or pool needs of L1 for its halo, and how much work that is."""

from dataclasses import dataclass
from functools import cached_property

from ...hardware.limits import HALO_PIXELS
from ...machine.cost import Work
from ...machine.placement import TILE, Placement, parts
from ...machine.windows import Geometry, halo_pixels

INDEX_TABLES = 4096  # bytes, of the halo and the reader, at most


@dataclass(frozen=True)
class WindowCall:
    geometry: Geometry
    source: Placement
    result: Placement

    @property
    def is_matmul(self) -> bool:
        return False

    @cached_property
    def halo(self) -> Placement:
        """Each core's input with its neighbours' borders, which ttnn makes first."""
        pixels = halo_pixels(self.geometry, self.result.height)
        return self.source._replace(height=pixels).as_layout("row_major")

    @property
    def overflow(self) -> int:
        """The bytes by which the call outgrows ttnn's own tables, however much L1 is free."""
        return max(0, self.halo.height - HALO_PIXELS) * 2 * self.halo.width

    @property
    def halo_buffers(self) -> int:
        untilizing = 4 * TILE * self.source.width * 2 if self.source.layout == "tile" else 0
        return untilizing + 2 * INDEX_TABLES + 24 * parts(self.halo.height, min(self.geometry.size[1], TILE))

    @property
    def halo_work(self) -> Work:
        tiled = self.source.layout == "tile"
        return "halo", {
            "tiled": tiled,
            "tiles": self.source.tiles * tiled,
            "tile_rows": self.source.height / TILE * tiled,
            "rows": self.halo.height / self.geometry.padded(1),
            "bytes": self.halo.bytes,
        }

    @property
    def buffers(self) -> int:
        """The bytes of circular buffers, which lie under every tensor."""
        raise NotImplementedError

    @property
    def work(self) -> Work:
        raise NotImplementedError

"""What one call of ttnn's conv or pool needs of L1 and how much work it is, by ttnn's own rules."""

from dataclasses import dataclass
from functools import cached_property

from ..limits import HALO_PIXELS
from .cost import PHASES, Work
from .placement import TILE, TILE_BYTES, Placement, parts, round_up
from .windows import Geometry, halo_pixels

_BF16_TILE = TILE_BYTES["bfloat16"]
_INDEX_TABLES = 4096  # of the halo and the reader, at most

# The blocks of output tiles that ttnn tries to hold in the matrix unit's registers, in its order.
_SUBBLOCKS = (
    *((2, 4), (4, 2), (1, 8), (8, 1), (1, 7), (7, 1), (2, 3), (3, 2), (1, 6), (6, 1)),
    *((1, 5), (5, 1), (2, 2), (1, 4), (4, 1), (1, 3), (3, 1), (1, 2), (2, 1), (1, 1)),
)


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
        return untilizing + 2 * _INDEX_TABLES + 24 * parts(self.halo.height, min(self.geometry.size[1], TILE))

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


@dataclass(frozen=True)
class PoolCall(WindowCall):
    @property
    def buffers(self) -> int:
        tiles = parts(self.source.width, TILE)
        tilizing = tiles * _BF16_TILE if self.result.layout == "tile" else 0
        return (5 + 4 * min(tiles, 8)) * _BF16_TILE + tilizing + _INDEX_TABLES + 6 * self.result.height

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


@dataclass(frozen=True)
class ConvCall(WindowCall):
    """Sizes are in tiles on one core: the result is `m` x `n`, summed over `blocks` runs of `k`."""

    block_h: int
    double_buffer: bool
    weights_dtype: str
    fidelity: str
    accumulate: str

    @property
    def shard(self) -> str:
        return self.source.grid.shard

    @cached_property
    def is_matmul(self) -> bool:
        geometry = self.geometry
        return geometry.kernel == geometry.stride == (1, 1) and not any(geometry.padding) and self.shard != "width"

    @property
    def m(self) -> int:
        return self.result.height // TILE

    @property
    def n(self) -> int:
        return self.result.width // TILE

    @cached_property
    def k(self) -> int:
        rows, columns = self.geometry.kernel
        return parts(self.source.width * columns * (1 if self.shard == "height" else rows), TILE)

    @property
    def blocks(self) -> int:
        return self.geometry.kernel[0] if self.shard == "height" else self.source.grid.across

    @cached_property
    def overflow(self) -> int:
        """ttnn leaves its reader two bytes a pixel, and lists four for each block and each evenly spaced run."""
        geometry = self.geometry
        run = geometry.out(1)
        if geometry.padded(1) * geometry.stride[0] == run * geometry.stride[1]:
            run *= geometry.out(0) * (
                geometry.images if geometry.padded(0) == geometry.out(0) * geometry.stride[0] else 1
            )
        lists = self.m // self.block_h * min(self.block_h, 2)  # Two readers share a block of several tiles.
        needed = 4 * (parts(min(self.result.height, geometry.pixels_out), run) + 2 * lists)
        return max(super().overflow, needed - 2 * self.result.height)

    @cached_property
    def subblock(self) -> tuple[int, int]:
        most = 4 if self.accumulate == "fp32" else 8
        return next(
            (h, w)
            for h, w in _SUBBLOCKS
            if h * w <= most and self.block_h % h == 0 and self.n % w == 0 and (w == self.n or h == 1)
        )

    @property
    def buffers(self) -> int:
        out_tile, weight_tile = TILE_BYTES[self.result.dtype], TILE_BYTES[self.weights_dtype]
        partial_tile = max(out_tile, {"none": 0, "packer": _BF16_TILE, "fp32": TILE_BYTES["float32"]}[self.accumulate])
        weights, inputs = self.k * self.n * weight_tile, self.block_h * self.k
        fixed = self.n * weight_tile + self.block_h * self.n * partial_tile + _INDEX_TABLES
        if self.is_matmul:
            if self.shard == "height":
                return fixed + weights
            return fixed + 2 * weights + 2 * inputs * TILE_BYTES[self.source.dtype]
        copies = 1 + self.double_buffer
        fixed += round_up(2 * self.result.height, 64) + inputs * out_tile
        if self.shard == "height":
            return fixed + weights * (self.blocks if self.block_h < self.m else copies) + inputs * copies * _BF16_TILE
        shared = self.shard == "block" and self.result.dtype == "bfloat16" and self.result.grid.across > 1
        rows = 2 * self.k if self.shard == "width" else 0 if shared else inputs * copies
        return fixed + weights * copies + inputs * copies * out_tile + rows * _BF16_TILE

    @property
    def work(self) -> Work:
        m, n, depth, rounds = self.m, self.n, self.k * self.blocks, self.m // self.block_h
        products, (sub_h, sub_w) = m * n * depth, self.subblock
        weight_reads = n * depth * (1 if self.shard == "height" else rounds)
        weight_bytes = weight_reads * TILE_BYTES[self.weights_dtype]
        shared_tiles = m * depth * (self.shard != "height")
        work = {
            "passes": products * PHASES[self.fidelity],
            "products": products,
            "steps": products / (sub_h * sub_w),
            "unpack_tiles": products * (sub_h + sub_w) / (sub_h * sub_w),
            "unpack_steps": products / (sub_h * sub_w),
            "packs": m * n * self.blocks,
            "subblocks": m * n * (self.blocks + 1) / (sub_h * sub_w),
            "results": m * n,
            "blocks": rounds * self.blocks,
            "weight_tiles": weight_reads,
            "first_weights": self.k * n,
            "shared_bytes": shared_tiles * TILE_BYTES[self.result.dtype],
            "dram_bytes": weight_bytes * self.result.grid.across,
        }
        if self.is_matmul:
            return "matmul", work
        rows, columns = self.geometry.kernel
        reads = m * TILE * rows * (columns if self.geometry.dilation[1] > 1 else 1)
        tilized = m * self.k * (self.blocks if self.shard == "height" else 1)
        own_reads = reads / (2 if self.block_h > 1 and self.shard == "height" else 1)
        return "conv", {
            **work,
            "tilized": tilized,
            "tilized_rows": tilized / self.k,
            "untilized": m * n * (self.result.layout == "row_major"),
            "reads": own_reads,
            "read_bytes": own_reads * self.source.width * 2 * (1 if self.geometry.dilation[1] > 1 else columns),
            "first_reads": own_reads / (rounds * (self.blocks if self.shard == "height" else 1)),
            "waiting_reads": own_reads * (not self.double_buffer),
            "waiting_weights": weight_reads * (not self.double_buffer and (self.shard != "height" or rounds == 1)),
        }

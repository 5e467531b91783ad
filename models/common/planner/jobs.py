"""The ways to run one layer: every row that is valid for it, less those that are plainly slower."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

from ..errors import InputError
from ..graph.ops import AvgPool, Conv, Op, Shape, Window
from ..limits import pool_block_tiles
from ..plans.rows import Row
from ..targets import Target
from .calls import ConvCall, PoolCall, WindowCall
from .placement import TILE, Grid, Placement, busy_counts, narrow, parts, round_up, sharded
from .windows import Geometry, Slice, flat_slices, window_slices

_FOLDS = (1, 2, 4, 8)


@dataclass(frozen=True, eq=False)
class Job:
    """One way to run a layer. `keys` are the row's sharding keys, less those that depend on the other layers."""

    op: Op
    keys: dict[str, Any]
    grid: Grid
    slices: Sequence[Slice]
    dtype: str
    calls: dict[Geometry | None, WindowCall]  # for convs and pools, by the slice's geometry
    fold: int = 1


def _refuse(op: Op, key: str, row: Row, valid: Sequence[Any]) -> InputError:
    context = ", ".join(
        f"{name} = {getattr(row, name)}" for name in ("shard", "grid") if name != key and getattr(row, name)
    )
    return InputError(
        f"{op.name}: {key} = {getattr(row, key)} cannot hold{f' with {context}' if context else ''}. "
        f"Valid values: {', '.join(map(str, dict.fromkeys(valid)))}."
    )


def _grids(shard: str, units: int, across: Sequence[int], target: Target) -> list[Grid]:
    """Most cores first. ttnn hangs on block or width sharding over a single core."""
    if shard == "height":
        return [Grid(shard, down, 1) for down in busy_counts(units, target.cores)]
    downs = busy_counts(units, target.rows) if shard == "block" else [1]
    return [Grid(shard, down, columns) for columns, down in product(across, downs) if down * columns > 1]


def _promising(grids: list[Grid], units: int, columns: int) -> list[Grid]:
    """Slightly fewer cores can be faster, where each one's share then divides into better blocks."""
    shares = {grid: parts(units, grid.down) * parts(columns, grid.across) for grid in grids}
    least = min(shares.values(), default=0)
    best = sorted(grids, key=lambda grid: (shares[grid], grid.cores))
    return [grid for rank, grid in enumerate(best[:4]) if shares[grid] <= least * (2 if rank < 2 else 1.35)]


def _named(grid: Grid, label: str) -> bool:
    down, _, across = label.partition("x")
    return grid.label == label or (grid.shard != "block" and grid.cores == int(down) * int(across or 1))


class Jobs:
    """`row` holds the layer's formats, and whichever sharding keys are fixed."""

    def __init__(self, op: Op, source: Shape, row: Row, target: Target) -> None:
        self.op, self.source, self.row, self.target = op, source, row, target
        self.dtype = row.dtype or "bfloat16"
        # What each key could have been, for the error if its fixed value matches none.
        self._valid: dict[str, list[Any]] = {}
        self._met: set[str] = set()

    def with_slices(self, count: int) -> list[Job]:
        if self.row.kernel == "direct":
            return list(self._direct_jobs(count))
        if isinstance(self.op, Window):
            slices = window_slices(self.op, self.source, count)
        else:
            slices = flat_slices(self.op.shape.pixels, count)
        return [job for fold in self._choose("fold", self._folds()) for job in self._jobs(slices, count, fold)]

    def _direct_jobs(self, count: int) -> Iterator[Job]:
        """The direct conv splits pixels anywhere, and works through DRAM in bands rather than slices."""
        op = self.op
        assert isinstance(op, Conv)
        pixels, columns = op.shape.pixels, parts(op.shape.c, TILE)
        (whole,) = window_slices(op, self.source, 0)
        if op.pointwise and whole.geometry:
            whole = whole._replace(geometry=whole.geometry._replace(images=1, size=(1, pixels)))
        options = {}
        for shard, most in (("height", 1), ("block", self.target.columns), ("width", self.target.cores)):
            across = busy_counts(columns, most)
            if grids := _grids(shard, pixels, across, self.target):
                # Shares of whole rows have no empty slots, and those of whole tiles suit the other kernels.
                coarser = (_grids(shard, parts(pixels, unit), across, self.target)[:1] for unit in (op.shape.w, TILE))
                promising = [grids[0], *(grid for some in coarser for grid in some if grid in grids)]
                options[shard] = grids, [grid for grid in promising if grid.cores * 1.3 > grids[0].cores]
        for shard in self._choose("shard", list(options)):
            for grid in dict.fromkeys(self._choose("grid", *options[shard])):
                yield Job(op, {"shard": shard, "grid": grid.label, "slices": count}, grid, [whole], self.dtype, {})

    def refusal(self) -> InputError:
        key = next((key for key in self._valid if key not in self._met), None)
        if key is None:
            return InputError(f"{self.op.name}: no config has all of {self.row.given()}.")
        return _refuse(self.op, key, self.row, self._valid[key])

    def _choose(self, key: str, valid: Sequence[Any], promising: Sequence[Any] | None = None) -> Sequence[Any]:
        fixed = getattr(self.row, key)
        if fixed is None or fixed == "interleaved":
            return valid if promising is None else promising
        self._valid.setdefault(key, []).extend(value.label if key == "grid" else value for value in valid)
        chosen = [value for value in valid if (_named(value, fixed) if key == "grid" else value == fixed)]
        if chosen:
            self._met.add(key)
        return chosen

    def _folds(self) -> list[int]:
        op = self.op
        if not isinstance(op, Conv) or op.dilation[1] > 1 or self.dtype != "bfloat16":
            return [1]
        # Folding pays only while the result is narrow.
        widest = 8 * TILE if self.row.fold else 4 * TILE
        folds = [fold for fold in _FOLDS if op.shape.w % fold == 0 and fold * narrow(op.shape.c) <= widest]
        return [1, *(fold for fold in folds[1:] if fold > 1 and fold * narrow(op.shape.c) >= TILE)]

    def _across(self, shard: str) -> list[int]:
        most = self.target.columns if shard == "block" else self.target.cores
        counts = busy_counts(parts(self.op.shape.c, TILE), most)
        if not isinstance(self.op, Conv):
            return counts
        if shard == "width":
            return counts[:1] if self.source.c > TILE else []
        # A narrow input has a single column of cores, and no use for more.
        if self.source.c <= TILE // 2:
            return []
        return sorted({*counts, *busy_counts(parts(self.source.c, TILE), most)}) if self.op.pointwise else counts[:1]

    def _jobs(self, slices: Sequence[Slice], count: int, fold: int) -> Iterator[Job]:
        op = self.op
        pixels, columns = len(slices[0].writes) // fold, parts(op.shape.c, TILE)
        is_pool = isinstance(op, Window) and not isinstance(op, Conv)
        # Block formats exist only as tiles. Untilizing float32 in a later kernel would cut it short.
        layouts = {"bfloat8_b": ("tile",), "float32": ("row_major",)}.get(self.dtype, ("tile", "row_major"))
        for layout in self._choose("layout", layouts if fold == 1 else ("row_major",)):
            options = {}
            for shard in ("height", "block", "width") if fold == 1 else ("height",):
                # Only a pool's row-major output can be split finer than tiles.
                units = pixels if is_pool and layout == "row_major" else parts(pixels, TILE)
                if grids := _grids(shard, units, self._across(shard), self.target):
                    options[shard] = grids, _promising(grids, units, columns)
                    if units == pixels:
                        options[shard][1].extend(
                            _grids(shard, parts(pixels, TILE), self._across(shard), self.target)[:1]
                        )
            for shard in self._choose("shard", list(options)):
                for grid in dict.fromkeys(self._choose("grid", *options[shard])):
                    keys = {"shard": shard, "grid": grid.label, "layout": layout, "slices": count}
                    if isinstance(op, Conv):
                        yield from self._conv_jobs(op, keys, grid, slices, fold)
                    else:
                        shapes = {part.geometry for part in slices if part.geometry}
                        calls = {geometry: self._pool_call(geometry, grid, layout) for geometry in shapes}
                        yield Job(op, keys, grid, slices, self.dtype, calls)  # type: ignore[arg-type]

    def _pool_call(self, geometry: Geometry, grid: Grid, layout: str) -> PoolCall:
        if isinstance(self.op, AvgPool) and geometry.kernel == geometry.size and not any(geometry.padding):
            # ttnn would run this as a reduction, into its own placement. Padding that no window reaches stops that.
            padding = (0, int(geometry.kernel[0] > 1), 0, int(geometry.kernel[1] > 1))
            geometry = geometry._replace(stride=geometry.kernel, padding=padding)
        result = sharded(grid, geometry.pixels_out, self.op.shape.c, layout, self.dtype)
        if layout == "row_major":
            result = result._replace(height=parts(geometry.pixels_out, grid.down))
        # A short last block of channels would be written past the end, so each core gets whole blocks.
        block = TILE * pool_block_tiles(isinstance(self.op, AvgPool), math.prod(geometry.kernel))
        width = result.width if result.width <= block else round_up(result.width, block)
        return PoolCall(geometry, self._input(grid, geometry)._replace(width=width), result._replace(width=width))

    def _input(self, grid: Grid, geometry: Geometry) -> Placement:
        return sharded(grid, geometry.pixels_in, self.source.c, "tile" if grid.shard == "width" else "row_major")

    def _conv_jobs(
        self, op: Conv, keys: dict[str, Any], grid: Grid, slices: Sequence[Slice], fold: int
    ) -> Iterator[Job]:
        tiles = parts(len(slices[0].writes) // fold, grid.down * TILE)
        heights = [TILE * size for size in range(1, tiles + 1) if tiles % size == 0]
        if op.pointwise:
            choices = [(heights[-1] if fold == 1 else max(h for h in heights if h <= 8 * TILE), True)]
        else:
            promising = [height for height in heights if height <= 16 * TILE or height == heights[-1]]
            blocks = self._choose("act_block_h", heights, promising)
            choices = list(product(blocks, self._choose("double_buffer", (True, False))))
        for height, double_buffer in choices:
            shapes = {part.geometry for part in slices if part.geometry}
            calls = {
                g: self._conv_call(g.folded(fold), grid, keys["layout"], fold, height, double_buffer) for g in shapes
            }
            own = {} if op.pointwise else {"act_block_h": height, "double_buffer": double_buffer}
            yield Job(op, {**keys, **own, "fold": fold}, grid, slices, self.dtype, calls, fold)  # type: ignore[arg-type]

    def _conv_call(
        self, geometry: Geometry, grid: Grid, layout: str, fold: int, height: int, double_buffer: bool
    ) -> ConvCall:
        op, row = self.op, self.row
        assert isinstance(op, Conv) and row.weights_dtype and row.fidelity and row.accumulate
        channels = op.shape.c if fold == 1 else fold * narrow(op.shape.c)
        result = sharded(grid, geometry.pixels_out, channels, "tile", self.dtype)
        if op.pointwise and fold == 1 and grid.shard != "width":
            source = sharded(grid, geometry.pixels_in, self.source.c)
        else:
            most = {"height": 1, "block": self.target.columns, "width": self.target.cores}[grid.shard]
            source = self._input(grid._replace(across=busy_counts(parts(self.source.c, TILE), most)[0]), geometry)
            if grid.shard == "height":
                source = source._replace(width=narrow(self.source.c))
        # A shorter last slice takes the nearest block that divides it.
        block = max(size for size in range(1, height // TILE + 1) if result.height // TILE % size == 0)
        return ConvCall(geometry, source, result, block, double_buffer, row.weights_dtype, row.fidelity, row.accumulate)

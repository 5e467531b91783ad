"""The memory that the interpreter runs instructions on: real bytes, core by core, each marked once it is written.

Kernels read padding that nothing wrote, and drop it again. So what comes of an unwritten byte stays marked as
unwritten, and it is a fault only where it reaches a layer's result.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arithmetic.encoding import decoded, encoded, from_tiles, to_tiles
from ..hardware.targets import Target
from ..machine.placement import DRAM, TILE, Placement
from .calls import Data, Variable

# A cell is a byte in its low half, and this flag once the byte is written.
WRITTEN = 0x100


class Fault(RuntimeError):
    """What would have gone wrong on a device."""


def cells(values: Tensor, written: Tensor, dtype: str) -> np.ndarray:
    """Of rows of values, which are whole tiles for a block format."""
    data, marks = encoded(values, written, dtype)
    return data.to(torch.int16).add_(marks, alpha=WRITTEN).numpy()


def values_of(memory: np.ndarray, dtype: str) -> tuple[Tensor, Tensor]:
    """The values, with 0 for those that are not written, and which are."""
    raw = torch.from_numpy(np.ascontiguousarray(memory))
    values, written = decoded(raw.to(torch.uint8), raw >= WRITTEN, dtype)
    return values.where(written, 0), written


class Shards:
    """A tensor: the same bytes of several cores, or one run of bytes in DRAM."""

    def __init__(self, placement: Placement, columns: int) -> None:
        """The chip has `columns` cores in a row."""
        self.placement, grid = placement, placement.grid
        self.cells = np.zeros((grid.cores, placement.bytes), np.int16)
        cores = (grid.core(down, across, columns) for down in range(grid.down) for across in range(grid.across))
        self._of_core = {} if grid == DRAM else dict(zip(cores, self.cells, strict=True))

    @property
    def cores(self) -> list[int]:
        return list(self._of_core)

    def on(self, core: int | None) -> np.ndarray:
        """The cells of a core's shard, or with None those in DRAM."""
        if core is None and self.placement.grid == DRAM:
            return self.cells[0]
        if core not in self._of_core:
            raise Fault(f"{'DRAM' if core is None else f'core {core}'} holds no part of a tensor in {self.placement}")
        return self._of_core[core]

    def matrix(self) -> tuple[Tensor, Tensor]:
        """All of it with its padding, [pixels, columns], and which values are written."""
        grid, height, width, layout, dtype = self.placement

        def joined(shards: Tensor) -> Tensor:
            shards = from_tiles(shards, height, width) if layout == "tile" else shards
            return shards.view(grid.down, grid.across, height, width).transpose(1, 2).reshape(grid.down * height, -1)

        values, written = values_of(self.cells, dtype)
        return joined(values), joined(written)

    def store(self, values: Tensor, written: Tensor) -> None:
        """The first rows of the matrix. The rest become unwritten."""
        grid, height, width, layout, dtype = self.placement
        if values.shape[1] != self.placement.columns or len(values) > grid.down * height:
            raise Fault(f"a result of {list(values.shape)} was written to a buffer of {self.placement}")
        if layout == "tile" and (height % TILE or width % TILE):
            raise Fault(f"{self.placement} is not whole tiles")

        def split(matrix: Tensor) -> Tensor:
            matrix = torch.cat([matrix, matrix.new_zeros(grid.down * height - len(matrix), matrix.shape[1])])
            shards = matrix.view(grid.down, height, grid.across, width).transpose(1, 2).reshape(grid.cores, -1)
            return to_tiles(shards, height, width) if layout == "tile" else shards

        self.cells[:] = cells(split(values), split(written), dtype)


class Chip:
    """What an instruction can reach."""

    def __init__(self, target: Target, names: dict[str, Any], data: Mapping[str, Any]) -> None:
        self.target, self._names, self._data = target, names, data

    def __getitem__(self, variable: Variable) -> Any:
        if variable.name not in self._names:
            raise Fault(f"{variable.name} is used, but it was freed or never allocated")
        return self._names[variable.name]

    def __setitem__(self, variable: Variable, value: Any) -> None:
        self._names[variable.name] = value

    def allocate(self, variable: Variable, placement: Placement) -> Shards:
        if variable.name in self._names:
            raise Fault(f"{variable.name} is allocated again, but was never freed")
        self[variable] = Shards(placement, self.target.columns)
        return self[variable]

    def free(self, variable: Variable) -> None:
        self[variable]
        del self._names[variable.name]

    def array(self, data: Data) -> np.ndarray:
        return self._data[data.key]

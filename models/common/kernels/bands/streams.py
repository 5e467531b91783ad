"""A layer's weights on their way to the cores that multiply by them."""

from typing import Any, NamedTuple

import numpy as np

from ...machine.placement import Grid, parts
from ...program.calls import Variable, call
from ...program.chip import WRITTEN, Chip, Fault


class Cores(NamedTuple):
    """The rectangle around a grid. Weights are multicast to all of it, so a last row's idle cores take part."""

    rows: int
    columns: int
    busy: int  # Those before this one, counted row by row over the chip, compute.

    @classmethod
    def of(cls, grid: Grid, columns: int) -> "Cores":
        """The chip has `columns` cores in a row."""
        if grid.shard == "block":
            return cls(grid.down, grid.across, grid.down * columns)
        return cls(parts(grid.cores, columns), min(grid.cores, columns), grid.cores)


class Stream(NamedTuple):
    """What one program brings of a layer's weights: the pages from `first` to before `end`."""

    stored: Variable  # the pages of each column of the grid in turn
    grid: Grid
    pages: int  # of each column
    first: int
    end: int
    early: Variable | None = None  # The tensor that they go to, if some come early. Otherwise it is a circular buffer.
    page_clocks: float = 0  # that each takes to arrive

    @property
    def address(self) -> Any:
        return call("address", self.early) if self.early else [0]

    def arguments(self, columns: int) -> list[Any]:
        """`StreamArguments` in data.cpp, as lists of words."""
        grid, cores = self.grid, Cores.of(self.grid, columns)
        sharing_rows = grid.down if grid.shard in ("width", "stacked") else cores.rows
        last_rows = range(sharing_rows - 1, cores.rows, sharing_rows) if self.end > self.first else ()
        sending_rows = sum(1 << row for row in last_rows)
        words = [self.first, self.end, self.pages, grid.across, sharing_rows, sending_rows, cores.columns, cores.busy]
        return [call("whereabouts", self.stored), words, self.address]

    def bring(self, chip: Chip) -> np.ndarray:
        """The cells of all the weights, for each column. Its first core stands for the others."""
        stored = chip[self.stored].view(np.uint8)
        if len(stored) != self.grid.across * self.pages:
            raise Fault(f"the weights are {len(stored)} pages, but each column of cores reads {self.pages}")
        size, streams = stored.shape[1], stored.reshape(self.grid.across, -1)
        held = chip[self.early].cells if self.early else np.zeros(streams.shape, np.int16)
        if held.shape[1] < streams.shape[1]:
            raise Fault("the weights are written past the end of their tensor")
        brought = slice(self.first * size, self.end * size)
        held[: len(streams), brought] = streams[:, brought] + np.int16(WRITTEN)
        return held[: len(streams), : streams.shape[1]]

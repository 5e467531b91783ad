"""One run of the direct conv."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ...machine.placement import Grid, parts
from ...program.calls import DEVICE, Data, Do, Once, Statement, Variable, call, named
from ...program.chip import Chip, Fault
from ...program.program import Instruction
from ..runs.interpret import carry_out, next_list
from ..runs.tables import lists_of
from .compute import Compute
from .interpret import Arithmetic

_SHARING = ("width", "block", "height")  # in the order of `Sharing` in data.cpp
_WEIGHTS = 1  # its circular buffer


@dataclass(frozen=True, kw_only=True)
class RunDirectConv(Instruction):
    writes: Variable
    inputs: tuple[Variable, ...]
    gathers: Variable
    scatters: Variable
    weights: Variable
    weights_dtype: str
    grid: Grid
    bands: int
    buffers: tuple[tuple[int, int], ...]  # as `DirectCall.circular_buffers`
    compute: Compute
    data_source: Data
    compute_source: Data

    def statements(self) -> Sequence[Statement]:
        grid, columns = self.grid, self.compute.sizes.columns
        # Weights are multicast to a rectangle, so a last row's idle cores take part. Those before `busy` compute.
        in_rows = (parts(grid.cores, columns), min(grid.cores, columns))
        rectangle = (grid.down, grid.across) if grid.shard == "block" else in_rows
        busy = grid.down * columns if grid.shard == "block" else grid.cores
        stored = (self.gathers, self.scatters, self.weights)
        movers = call(
            "movers",
            self.data_source,
            *(call("whereabouts", tensor) for tensor in stored),
            [self.bands, busy, *self.buffers[_WEIGHTS], _SHARING.index(grid.shard)],
            Once("corners", call("corners", DEVICE, *rectangle)),
            *(call("address", tensor) for tensor in (self.writes, *self.inputs)),
        )
        config = Once("compute", call("ttnn.ComputeConfigDescriptor", fp32_dest_acc_en=True))
        launch = call(
            "launch",
            [*stored, *self.inputs, self.writes],
            Once("cores", call("core_set", rectangle, columns)),
            movers,
            compute=call("kernel", self.compute_source, config, [], [self.bands, busy]),
            buffers=[
                (*pages, named(self.weights_dtype if number == _WEIGHTS else "bfloat16"))
                for number, pages in enumerate(self.buffers)
            ],
            semaphores=1,
        )
        return [Do(launch)]

    def interpret(self, chip: Chip) -> None:
        grid, inputs, result = self.grid, [chip[tensor] for tensor in self.inputs], chip[self.writes]
        (_, gathered_bytes), (pages, page_bytes), (_, strips_bytes), (_, results_bytes), _ = self.buffers
        stream = torch.from_numpy(chip[self.weights]).view(torch.uint8)
        if stream.shape != (grid.across * pages, page_bytes):
            raise Fault(f"the weights are {list(stream.shape)}, but each column of cores reads {pages} pages")
        arithmetic = Arithmetic(self.compute, stream.view(grid.across, -1), self.weights_dtype, strips_bytes)
        places = np.ndindex(grid.down, grid.across)
        cores = {(down, across): grid.core(down, across, chip.target.columns) for down, across in places}
        gathers, scatters = (
            {place: lists_of(chip[table], core) for place, core in cores.items()}
            for table in (self.gathers, self.scatters)
        )
        for _ in range(self.bands):
            # What an earlier band left in the buffer is of no more use than what nothing wrote.
            gathered = np.zeros((grid.down, grid.across, gathered_bytes), np.int16)
            for place, lists in gathers.items():
                carry_out(next_list(lists), gathered[place], inputs, writing=False)
            results = arithmetic.results(gathered)
            if results.shape[-1] > results_bytes:
                raise Fault("the results are written past the end of their buffer")
            for place, lists in scatters.items():
                carry_out(next_list(lists), results[place], [result], writing=True)

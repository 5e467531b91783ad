"""One run of a kernel that works in bands: the launch, and the movers' part of it on the host."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from ...machine.placement import Grid
from ...program.calls import DEVICE, Data, Do, Once, Statement, Variable, call, named
from ...program.chip import Chip, Fault
from ...program.program import Instruction
from ..runs.interpret import carry_out, next_list
from ..runs.tables import MOVERS, SCRATCH_BYTES, lists_of
from .streams import Cores, Stream

Buffers = tuple[tuple[int, int], ...]  # Each circular buffer's pages and their size, in the order of data.cpp.
GATHERED, RESULTS, STRIPS, WEIGHTS = 0, 1, 5, 6
_SIGNAL = 32  # bytes
MOST_STREAMS = 3
WORD = 16  # bytes. The compute engine's addresses count these.


def band_buffers(bands: int, gathered: int, results: int, ahead: bool = False) -> Buffers:
    """The first five. One band's results are scattered while the next one's are computed.

    A kernel that reads its gathered input to the end of a band needs a second slot for the movers to work `ahead`.
    """
    slots = min(bands, 2)
    inputs = slots if ahead else 1
    return (inputs, gathered), (slots, results), (1, MOVERS * SCRATCH_BYTES), (inputs, _SIGNAL), (slots, _SIGNAL)


def buffer_formats(buffers: Buffers, others: Mapping[int, str]) -> tuple[str, ...]:
    return tuple(others.get(number, "bfloat16") for number in range(len(buffers)))


@dataclass(frozen=True, kw_only=True)
class RunBands(Instruction):
    writes: Variable
    inputs: tuple[Variable, ...]
    table: Variable
    weights: Stream | None = None
    next_weights: tuple[Stream, ...] = ()  # parts of the next two layers'
    spare_clocks: float  # that its movers have for any weights
    formats: tuple[str, ...]  # of the buffers
    grid: Grid
    columns: int  # of the chip's cores
    bands: int
    buffers: Buffers
    data_source: Data
    compute_source: Data

    def arithmetic(self, chip: Chip) -> Callable[[np.ndarray], np.ndarray]:
        """What makes the cells of a band's results from those that were gathered, both [down, across, byte]."""
        raise NotImplementedError

    @property
    def also_writes(self) -> tuple[Variable, ...]:
        return tuple(stream.early for stream in (self.weights, *self.next_weights) if stream and stream.early)

    def statements(self) -> Sequence[Statement]:
        nothing = Stream(self.table, self.grid, 0, 0, 0)
        own, *_ = streams = (self.weights or nothing, *self.next_weights)
        cores, *_ = every = [Cores.of(stream.grid, self.columns) for stream in streams]
        rectangle = max(x.rows for x in every), max(x.columns for x in every)
        padded = (*streams, *[nothing] * (MOST_STREAMS - len(streams)))
        movers = call(
            "movers",
            self.data_source,
            call("whereabouts", self.table),
            [self.bands],
            Once("corner", call("corner", DEVICE, *rectangle)),
            [len(streams)],
            *(words for stream in padded for words in stream.arguments(self.columns)),
            *(call("address", tensor) for tensor in (self.writes, *self.inputs)),
        )
        config = Once("compute", call("ttnn.ComputeConfigDescriptor", fp32_dest_acc_en=True))
        launch = call(
            "launch",
            [self.table, *(stream.stored for stream in streams), *self.inputs, self.writes],
            Once("cores", call("core_set", rectangle, self.columns)),
            movers,
            compute=call("kernel", self.compute_source, config, [], [self.bands, *cores[1:], own.first], own.address),
            buffers=[(*pages, named(dtype)) for pages, dtype in zip(self.buffers, self.formats, strict=True)],
            semaphores=2 * len(streams),
        )
        return [Do(launch)]

    def interpret(self, chip: Chip) -> None:
        grid, inputs, result = self.grid, [chip[tensor] for tensor in self.inputs], chip[self.writes]
        arithmetic, places = self.arithmetic(chip), np.ndindex(grid.down, grid.across)
        lists = {(y, x): lists_of(chip[self.table], grid.core(y, x, self.columns)) for y, x in places}

        def gather() -> np.ndarray:
            # What an earlier band left in the buffer is of no more use than what nothing wrote.
            gathered = np.zeros((grid.down, grid.across, self.buffers[GATHERED][1]), np.int16)
            for place, own in lists.items():
                carry_out(next_list(own), gathered[place], inputs, writing=False)
            return gathered

        for stream in self.next_weights:
            stream.bring(chip)
        gathered = gather()
        for band in range(self.bands):
            results = arithmetic(gathered)
            if results.shape[-1] > self.buffers[RESULTS][1]:
                raise Fault("the results are written past the end of their buffer")
            if band + 1 < self.bands:
                gathered = gather()
            for place, own in lists.items():
                carry_out(next_list(own), results[place], [result], writing=True)

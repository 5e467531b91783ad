"""One run of the copy kernel."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...program.calls import Data, Do, Statement, Variable, call, named
from ...program.chip import Chip
from ...program.program import Instruction
from ..runs.interpret import carry_out, next_list
from ..runs.tables import MOVERS, SCRATCH_BYTES, lists_of


@dataclass(frozen=True, kw_only=True)
class RunCopy(Instruction):
    """The result's cores read the sources. If the result is in DRAM, the one source's cores write it."""

    writes: Variable
    sources: tuple[Variable, ...]
    to_dram: bool
    table: Variable
    source: Data

    @property
    def _own_and_remote(self) -> tuple[Variable, ...]:
        return (self.sources[0], self.writes) if self.to_dram else (self.writes, *self.sources)

    def statements(self) -> Sequence[Statement]:
        addresses = [call("address", tensor) for tensor in self._own_and_remote]
        launch = call(
            "launch",
            [self.table, *self.sources, self.writes],
            call("cores_of", self._own_and_remote[0]),
            call("movers", self.source, call("whereabouts", self.table), [int(self.to_dram)], *addresses),
            buffers=[(1, SCRATCH_BYTES, named("bfloat16"))] * MOVERS,
        )
        return [Do(launch)]

    def interpret(self, chip: Chip) -> None:
        own, *remotes = (chip[tensor] for tensor in self._own_and_remote)
        for core in own.cores:
            carry_out(next_list(lists_of(chip[self.table], core)), own.on(core), remotes, self.to_dram)

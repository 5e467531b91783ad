"""A beam search through the layers in order. States compete if their tensors are sharded alike and as deep in L1."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, count

from ..errors import DoesNotFitError
from ..graph.graph import Graph
from ..graph.ops import Op, Window
from ..plans.rows import Row
from ..targets import Target
from .cost import Cost, price
from .jobs import Job, Jobs
from .machine import Machine
from .memory import DoesNotFit
from .placement import DRAM

_BEAM = 48
_DRAM_CHOICES = _EACH_DRAM_CHOICE = 8
_MOST_SLICES = 4096
_GIVEN_UP_IN_TURN = (
    ("double_buffer",),
    ("act_block_h",),
    ("spill",),
    ("fold", "layout"),
    ("grid",),
    ("shard",),
    ("slices",),
)


@dataclass(frozen=True)
class Choice:
    job: Job
    spill: int
    cost: Cost  # with the moves that lead up to the layer
    peak: int  # bytes of L1
    waiting: int  # tensors that could have been spilled

    @property
    def row(self) -> Row:
        return Row(**self.job.keys, spill=self.spill)

    @property
    def effect(self) -> Row:
        """The most that the row's counts can mean here."""
        op = self.job.op
        rows = op.shape.n * op.shape.h if isinstance(op, Window) else op.shape.pixels
        return Row(spill=self.waiting, slices=rows)


@dataclass(frozen=True)
class _State:
    machine: Machine
    choices: tuple[Choice, ...]


class LayerDoesNotFit(DoesNotFitError):
    def __init__(self, op: Op, target: Target, failure: DoesNotFit, nearest: Row | None) -> None:
        held = ", ".join(f"{buffer.tensor} {buffer.placement.bytes:,}" for buffer in failure.live) or "nothing"
        keys = ", ".join(f"{key} = {str(value).lower()}" for key, value in (nearest or Row()).given().items())
        super().__init__(
            f"{op.name} does not fit the {target.name}'s L1, by {failure.excess:,} bytes per core. Live there: {held}."
            + (f" The nearest config that fits has {keys}." if keys else "")
        )


def schedule(graph: Graph, rows: Mapping[str, Row], target: Target, prefer: str | None = None) -> tuple[Choice, ...]:
    """The cheapest way through the graph that keeps every key of `rows`, which must give all the formats.

    With `prefer`, every layer that can takes that sharding.
    """
    try:
        return _Search(graph, rows, target, prefer, cautious=False).run()
    except LayerDoesNotFit:
        return _Search(graph, rows, target, prefer, cautious=True).run()


@dataclass
class _Search:
    """A cautious search always keeps a state with L1 empty, from which any layer can run in slices."""

    graph: Graph
    rows: Mapping[str, Row]
    target: Target
    prefer: str | None
    cautious: bool
    failure: DoesNotFit | None = None  # the nearest miss of the current layer

    def run(self) -> tuple[Choice, ...]:
        states = [_State(Machine(self.graph, self.rows, self.target), ())]
        for op in self.graph.layers:
            states = self._advance(states, op)
        return states[0].choices

    def _price(self, state: _State) -> float:
        return price(state.machine.cost, self.target)

    def _jobs(self, op: Op, row: Row) -> Jobs:
        return Jobs(op, self.graph[op.inputs[0]].shape, row, self.target)

    def _successors(self, states: Sequence[_State], jobs: Jobs) -> list[_State]:
        row, self.failure = jobs.row, None
        found: list[_State] = []
        if not row.slices and row.shard != "interleaved":
            found += self._extended(states, jobs, 0)
        if row.slices != 0 and (self.cautious or not found or self.failure):
            found += self._sliced(states, jobs, row)
        return sorted(found, key=self._price)

    def _nearest(self, states: Sequence[_State], op: Op) -> Row | None:
        """The keys to change, of as few as will do."""
        row = self.rows[op.name]
        for freed in accumulate(_GIVEN_UP_IN_TURN):
            if found := self._successors(states, self._jobs(op, row.without(*freed))):
                fitting = found[0].choices[-1].row
                return Row(**dict(fitting.given().items() - row.given().items()))
        return None

    def _advance(self, states: Sequence[_State], op: Op) -> list[_State]:
        row = self.rows[op.name]
        jobs = self._jobs(op, row)
        preferred = self.prefer and self._successors(states, self._jobs(op, Row(shard=self.prefer) | row))  # type: ignore[arg-type]
        if not (found := preferred or self._successors(states, jobs)):
            if failure := self.failure:
                raise LayerDoesNotFit(op, self.target, failure, self._nearest(states, op) if self.cautious else None)
            raise jobs.refusal()
        return list(self._pruned(found))

    def _pruned(self, states: Sequence[_State]) -> Iterator[_State]:
        """A spill costs at once and pays only later, so each choice of tensors in DRAM keeps a few states too."""
        best: dict[object, _State] = {}
        for state in states:
            placements = (buffer.placement for buffer in state.machine.live.values())
            best.setdefault((state.machine.depth, *placements), state)
        kept: Counter[tuple[bool, ...]] = Counter()
        for rank, state in enumerate(best.values()):
            in_dram = tuple(buffer.placement.grid == DRAM for buffer in state.machine.live.values())
            welcome = in_dram in kept or len(kept) < _DRAM_CHOICES or (self.cautious and all(in_dram))
            if rank < _BEAM or (welcome and kept[in_dram] < _EACH_DRAM_CHOICE):
                kept[in_dram] += 1
                yield state

    def _sliced(self, states: Sequence[_State], jobs: Jobs, row: Row) -> list[_State]:
        """The fewest slices that fit, and the next number up, which leaves room for larger blocks."""
        states = [*states[:2], *(state for state in states[2:] if not state.machine.in_l1)][:3]
        found: list[_State] = []
        for slices in [row.slices or 1] if row.slices or row.kernel == "direct" else (2**power for power in count()):
            enough = bool(found)
            found += self._extended(states, jobs, slices)
            if enough or slices > min(_MOST_SLICES, jobs.op.shape.n * jobs.op.shape.h):
                break
        return found

    def _extended(self, states: Sequence[_State], jobs: Jobs, slices: int) -> Iterator[_State]:
        row, counted = jobs.row, [(state, len(state.machine.waiting(jobs.op))) for state in states]
        for job in jobs.with_slices(slices):
            for state, waiting in counted:
                spills = sorted({0, min(1, waiting), waiting}) if row.spill is None else [row.spill]
                for spill in spills[-1:] if self.cautious and job.keys["slices"] else spills:
                    machine = state.machine.fork()
                    try:
                        machine.run(job, spill)
                    except DoesNotFit as failure:
                        if not self.failure or failure.excess < self.failure.excess:
                            self.failure = failure
                        continue
                    cost = machine.cost.plus(state.machine.cost, -1)
                    yield _State(machine, (*state.choices, Choice(job, spill, cost, machine.peak, waiting)))
                    if row.kernel != "direct":  # Only that kernel gains from more room than it needs.
                        break

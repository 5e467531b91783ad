"""A beam search through the layers in order. States compete if their tensors are sharded alike and as deep in L1."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, count, pairwise
from typing import Any

from ..errors import DoesNotFitError
from ..graph.graph import Graph
from ..graph.ops import Op, Window
from ..hardware.targets import Target
from ..kernels.registry import MOVERS, kernel_of
from ..machine.cost import Cost, Work
from ..machine.jobs import Job, Options
from ..machine.machine import Machine
from ..machine.memory import DoesNotFit
from ..machine.placement import DRAM
from ..plans.rows import Row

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
    prefetch: bool  # whether its weights may come early
    cost: Cost  # with the moves that lead up to the layer
    works: tuple[Work, ...]  # what that is the cost of
    peak: int  # bytes of L1
    earlier_peak: int  # that the layer before needs, if it brings weights for this one
    waiting: int  # tensors that could have been spilled
    settled: dict[str, Any]  # the keys that the kernel chose once it saw how much L1 was free

    @property
    def row(self) -> Row:
        return Row(**self.job.keys, **self.settled, spill=self.spill)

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
    return schedule_from(Machine(graph, rows, target, MOVERS), prefer)


def schedule_from(start: Machine, prefer: str | None = None) -> tuple[Choice, ...]:
    try:
        return _Search(start.graph, start.rows, start.target, prefer, cautious=False).run(start)
    except LayerDoesNotFit:
        return _Search(start.graph, start.rows, start.target, prefer, cautious=True).run(start)


@dataclass
class _Search:
    """A cautious search fetches no weights early, and keeps a state with L1 empty, from which any layer can run."""

    graph: Graph
    rows: Mapping[str, Row]
    target: Target
    prefer: str | None
    cautious: bool
    failure: DoesNotFit | None = None  # the nearest miss of the current layer

    def run(self, start: Machine) -> tuple[Choice, ...]:
        states = [_State(start, ())]
        for op in self.graph.layers:
            states = self._advance(states, op)
        choices = states[0].choices
        raised = (replace(own, peak=max(own.peak, after.earlier_peak)) for own, after in pairwise(choices))
        return (*raised, *choices[-1:])

    def _price(self, state: _State) -> float:
        return state.machine.cost.seconds

    def _options(self, op: Op, row: Row) -> Options:
        return Options(op, self.graph[op.inputs[0]].shape, row, self.target)

    def _successors(self, states: Sequence[_State], options: Options) -> list[_State]:
        row, self.failure = options.row, None
        found: list[_State] = []
        if not row.slices and row.shard != "interleaved":
            found += self._extended(states, options, 0)
        if row.slices != 0 and (self.cautious or not found or self.failure):
            found += self._sliced(states, options, row)
        return sorted(found, key=self._price)

    def _nearest(self, states: Sequence[_State], op: Op) -> Row | None:
        """The keys to change, of as few as will do."""
        row = self.rows[op.name]
        for freed in accumulate(_GIVEN_UP_IN_TURN):
            if found := self._successors(states, self._options(op, row.without(*freed))):
                fitting = found[0].choices[-1].row
                return Row(**dict(fitting.given().items() - row.given().items()))
        return None

    def _advance(self, states: Sequence[_State], op: Op) -> list[_State]:
        row = self.rows[op.name]
        options = self._options(op, row)
        preferred = self.prefer and self._successors(states, self._options(op, Row(shard=self.prefer) | row))  # type: ignore[arg-type]
        if not (found := preferred or self._successors(states, options)):
            if failure := self.failure:
                raise LayerDoesNotFit(op, self.target, failure, self._nearest(states, op) if self.cautious else None)
            raise options.refusal()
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

    def _sliced(self, states: Sequence[_State], options: Options, row: Row) -> list[_State]:
        """The fewest slices that fit, and the next number up, which leaves room for larger blocks."""
        states = [*states[:2], *(state for state in states[2:] if not state.machine.in_l1)][:3]
        found: list[_State] = []
        only_one = row.slices or kernel_of(options.op, row).sizes_its_blocks
        for slices in [row.slices or 1] if only_one else (2**power for power in count()):
            enough = bool(found)
            found += self._extended(states, options, slices)
            if enough or slices > min(_MOST_SLICES, options.op.shape.n * options.op.shape.h):
                break
        return found

    def _extended(self, states: Sequence[_State], options: Options, slices: int) -> Iterator[_State]:
        row, counted = options.row, [(state, len(state.machine.waiting(options.op))) for state in states]
        kernel = kernel_of(options.op, row)
        for job in kernel.jobs(options, slices):
            for state, waiting in counted:
                spills = sorted({0, min(1, waiting), waiting}) if row.spill is None else [row.spill]
                for spill in spills[-1:] if self.cautious and job.keys["slices"] else spills:
                    machine = state.machine.fork()
                    try:
                        machine.run(job, spill, not self.cautious)
                    except DoesNotFit as failure:
                        if not self.failure or failure.excess < self.failure.excess:
                            self.failure = failure
                        continue
                    cost = machine.cost.plus(state.machine.cost, -1)
                    peaks = machine.peak, machine.earlier_peak
                    choice = Choice(
                        job, spill, not self.cautious, cost, machine.works, *peaks, waiting, machine.settled
                    )
                    yield _State(machine, (*state.choices, choice))
                    if not kernel.sizes_its_blocks:  # Only such a kernel gains from more room than it needs.
                        break

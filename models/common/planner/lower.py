"""Writes down each action of the planner's machine as an instruction."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from ..graph.graph import Graph
from ..graph.ops import Constant, Op
from ..hardware.targets import Target
from ..kernels.registry import MOVERS
from ..machine.jobs import Job
from ..machine.machine import Machine
from ..machine.memory import Buffer
from ..machine.placement import DRAM, Placement
from ..machine.windows import Slice
from ..plans.rows import Row
from ..program.builder import Builder, variable
from ..program.calls import Variable
from ..program.instructions import Allocate, Fill, Free
from ..program.program import Held, Instruction, Line, Program
from .history import History
from .search import Choice

_L1_MARGIN = 32_768  # for what the estimates of ttnn's own ops may miss


def lower(
    graph: Graph, rows: Mapping[str, Row], choices: Sequence[Choice], target: Target, fill_l1: bool = True
) -> Program:
    """With `fill_l1`, tables and weights stay in whatever L1 no layer needs, and so cost no DRAM traffic."""
    lowering = Lowering(graph, rows, target)
    for choice in choices:
        lowering.run(choice.job, choice.spill, choice.prefetch)
    room = target.l1_bytes - _L1_MARGIN
    lowering.prefetch(max(room - lowering.for_weights, lowering.history.peak()))
    return lowering.finish(room - lowering.history.peak() if fill_l1 else 0)


def _held(op: Op, buffer: Buffer) -> Held:
    images, channels, height, width = op.shape  # The worker cannot import a `Shape`, whose module needs torch.
    return Held(variable(buffer), (images, channels, height, width), buffer.placement.columns, buffer.placement.dtype)


class Lowering(Machine):
    def __init__(self, graph: Graph, rows: Mapping[str, Row], target: Target) -> None:
        super().__init__(graph, rows, target, MOVERS)
        self.builder = builder = Builder(target)
        self._scratch = 0  # the largest circular buffers of the launches since the last instruction
        self.history = History()
        for name, buffer in self.given.items():
            if not graph.users[name]:
                continue
            op, builder.layer = graph[name], name
            builder.program.given[name] = _held(op, buffer)
            builder.set_up(self._allocation(buffer))
            if isinstance(op, Constant):
                image = builder.array("constant", op.value)
                builder.set_up(Fill(tensor=variable(buffer), image=image, columns=buffer.placement.width))
            else:
                builder.program.inputs[name] = builder.program.given[name]

    def prefetch(self, room: int) -> None:
        """Let launches bring later ones' weights, as long as no more than `room` bytes of L1 are ever in use."""
        frame = self.builder.program.frame
        launches = [line for line in frame if line.instruction.writes]

        def place_of(line: Line) -> int:
            return next(place for place, other in enumerate(frame) if other is line)

        def outlive(tensor: Variable, launch: int) -> bool:
            if not self.history.allocate_sooner(tensor, launch, room):
                return False
            allocation = next(
                x for x in frame if isinstance(x.instruction, Allocate) and x.instruction.tensor == tensor
            )
            del frame[place_of(allocation)]
            frame.insert(place_of(launches[launch]), allocation._replace(layer=launches[launch].layer))
            return True

        changed = self.movers.prefetch([line.instruction for line in launches], outlive)
        for line, instruction in zip(launches, changed, strict=True):
            frame[place_of(line)] = line._replace(instruction=instruction)

    def reserve(self, tensor: str, pixels: int, placement: Placement) -> Buffer:
        buffer = super().reserve(tensor, pixels, placement)
        self.history.reserve(buffer)
        return buffer

    def release(self, buffer: Buffer) -> None:
        super().release(buffer)
        self.history.release(buffer)

    def finish(self, spare: int) -> Program:
        return self.builder.finish(spare, round(self.cost.dram_bytes))

    def run(self, job: Job, spill: int = 0, prefetch: bool = False) -> None:
        self.builder.layer = job.op.name
        super().run(job, spill, prefetch)

    def each_slice(self, job: Job) -> Iterable[tuple[Slice, int]]:
        return [(part, 1) for part in job.slices]

    def emit(self, write: Callable[[Builder], Instruction]) -> None:
        self.builder.emit(instruction := replace(write(self.builder), scratch=self._scratch))
        if instruction.writes:
            self.history.end_instruction()
        self._scratch = 0

    def on_launch(self, circular_buffers: int) -> None:
        self._scratch = max(self._scratch, circular_buffers)
        self.history.launch(circular_buffers)

    def _allocation(self, buffer: Buffer) -> Allocate:
        columns = self.target.columns
        return Allocate(tensor=variable(buffer), pixels=buffer.pixels, placement=buffer.placement, columns=columns)

    def _outlives_the_frame(self, buffer: Buffer) -> bool:
        return buffer.placement.grid == DRAM and buffer.tensor in self.graph.outputs

    def on_allocate(self, buffer: Buffer) -> None:
        add = self.builder.set_up if self._outlives_the_frame(buffer) else self.builder.emit
        add(self._allocation(buffer))

    def on_early_allocation(self, buffer: Buffer) -> None:
        frame, place = self.builder.program.frame, self.builder.last_launch()
        frame.insert(place, Line(frame[place].layer, self._allocation(buffer)))
        self.history.reserve_early(buffer)

    def on_free(self, buffer: Buffer) -> None:
        if not self._outlives_the_frame(buffer):
            self.builder.emit(Free(tensor=variable(buffer)))

    def on_result(self, op: Op, result: Buffer) -> None:
        frame = self.builder.program.frame
        frame[-1] = frame[-1]._replace(result=_held(op, result))

    def on_output(self, op: Op, result: Buffer) -> None:
        self.builder.program.outputs[op.name] = _held(op, result)

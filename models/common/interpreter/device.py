"""A device that is plain Python: it interprets each instruction, and keeps two command queues as a card does."""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any

import numpy as np
import torch

from ..errors import DeviceError
from ..hardware.pages import as_image
from ..hardware.targets import Target
from ..machine.placement import DRAM
from ..program.chip import Chip, Fault, Shards
from ..program.instructions import upload
from ..program.program import Held, Instruction
from ..program.runner import COMPUTE, TRANSFER, Names

Trace = list[tuple[Instruction, Names, Mapping[str, Any]]]


@dataclass
class _Event:
    reached: bool = False


class Interpreter:
    """A queue runs only when the host waits, and then in an order that is as awkward as its events allow.

    For one read, the other queue runs no further than it must; for the next, it runs first and as far as it can. So a
    missing event gives a wrong frame.
    """

    chips = 1

    def __init__(self, target: Target) -> None:
        self.target = target
        self._queues: dict[int, deque[Callable[[], object] | _Event]] = {COMPUTE: deque(), TRANSFER: deque()}
        self._hurried = cycle((False, True))
        self._capturing: Trace | None = None
        self._has_traces = False

    def _advance(self, queue: int) -> bool:
        """Run a queue's next command, unless it has none or waits for an event."""
        commands = self._queues[queue]
        if not commands or (isinstance(commands[0], _Event) and not commands[0].reached):
            return False
        if callable(command := commands.popleft()):
            command()
        return True

    def _finish(self, queue: int, hurry_other: bool = False) -> None:
        other = TRANSFER if queue == COMPUTE else COMPUTE
        while self._queues[queue]:
            if not ((hurry_other and self._advance(other)) or self._advance(queue) or self._advance(other)):
                raise Fault("each queue waits for the other")

    @torch.no_grad()
    def _interpret(self, instruction: Instruction, names: Names, data: Mapping[str, Any]) -> None:
        instruction.interpret(Chip(self.target, names, data))
        in_l1 = (x.placement for x in names.values() if isinstance(x, Shards) and x.placement.grid != DRAM)
        if (needed := sum(placement.bytes for placement in in_l1) + instruction.scratch) > self.target.l1_bytes:
            raise Fault(f"its tensors and buffers take {needed:,} bytes of L1")

    def execute(self, instruction: Instruction, names: Names, data: Mapping[str, Any]) -> None:
        if self._capturing is not None:
            self._capturing.append((instruction, names, data))
            return
        self._finish(COMPUTE)
        self._interpret(instruction, names, data)

    def synchronize(self) -> None:
        self._finish(COMPUTE)
        self._finish(TRANSFER)

    def write(self, tensor: Shards, images: Sequence[np.ndarray], _held: Held, queue: int) -> None:
        image = images[0].copy()
        self._queues[queue].append(lambda: upload(tensor, image))

    def read(self, tensor: Shards, held: Held, queue: int) -> list[np.ndarray]:
        self._finish(queue, next(self._hurried))
        values, written = (as_image(x.numpy(), held.shape, held.columns) for x in tensor.matrix())
        if not written.all():
            raise Fault(f"{np.count_nonzero(~written)} values of {held.variable.name} come of bytes that nothing wrote")
        return [values]

    def allocate_like(self, tensor: Shards) -> Shards:
        if self._has_traces:
            raise Fault("a replay would overwrite a tensor that is allocated after its capture")
        return Shards(tensor.placement, self.target.columns)

    def record_event(self, queue: int) -> _Event:
        event = _Event()
        self._queues[queue].append(lambda: setattr(event, "reached", True))
        return event

    def wait_for_event(self, queue: int, event: _Event) -> None:
        self._queues[queue].append(event)

    def capture(self, frame: Callable[[], None]) -> Trace:
        self._capturing, self._has_traces = [], True
        frame()
        trace, self._capturing = self._capturing, None
        return trace

    def replay(self, trace: Trace) -> None:
        self._queues[COMPUTE].append(lambda: [self._interpret(*step) for step in trace])

    def release(self, traces: Sequence[Trace]) -> None:
        self._has_traces = False

    def explained(self, error: Exception, layer: str) -> Exception:
        return DeviceError(f"The interpreter found a fault at {layer}: {error}.") if isinstance(error, Fault) else error

"""What a frame does to L1, in order. Replaying it tells what an earlier allocation would do to all the later ones."""

from typing import NamedTuple

from ..machine.memory import Buffer, Memory
from ..machine.placement import DRAM, Placement
from ..program.builder import variable
from ..program.calls import Variable


class _Event(NamedTuple):
    """A tensor's allocation if it has a placement, else its release. Without a tensor, a launch."""

    tensor: Variable | None
    placement: Placement | None = None
    circular_buffers: int = 0


def _peak(events: list[_Event]) -> int:
    memory, buffers, peak = Memory(), {}, 0
    for tensor, placement, circular_buffers in events:
        if placement:
            buffers[tensor] = memory.reserve("", 0, placement)
        elif tensor:
            memory.release(buffers.pop(tensor))
        else:
            peak = max(peak, memory.depth + circular_buffers)
    return peak


class History:
    def __init__(self) -> None:
        self._events: list[_Event] = []
        self._last_launch = _Event(None)
        self._launches: list[_Event] = []  # the last of each instruction that launches anything

    def reserve(self, buffer: Buffer) -> None:
        if buffer.placement.grid != DRAM:
            self._events.append(_Event(variable(buffer), buffer.placement))

    def reserve_early(self, buffer: Buffer) -> None:
        """Before the last launch."""
        self._events.insert(self._place_of(self._last_launch), _Event(variable(buffer), buffer.placement))

    def release(self, buffer: Buffer) -> None:
        if buffer.placement.grid != DRAM:
            self._events.append(_Event(variable(buffer)))

    def launch(self, circular_buffers: int) -> None:
        self._last_launch = _Event(None, None, circular_buffers)
        self._events.append(self._last_launch)

    def end_instruction(self) -> None:
        self._launches.append(self._last_launch)

    def _place_of(self, event: _Event) -> int:
        return next(place for place, other in enumerate(self._events) if other is event)

    def peak(self) -> int:
        return _peak(self._events)

    def allocate_sooner(self, tensor: Variable, instruction: int, room: int) -> bool:
        """Before the instruction of that number among those that launch, unless the peak would then exceed `room`."""
        events = list(self._events)
        allocation = events.pop(next(place for place, event in enumerate(events) if event.tensor == tensor))
        events.insert(self._place_of(self._launches[instruction]), allocation)
        if fits := _peak(events) <= room:
            self._events = events
        return fits

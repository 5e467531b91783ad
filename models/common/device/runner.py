"""Runs a lowered program on a device that is already open."""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any, NamedTuple

import ttnn
from torch import Tensor

from ..errors import DeviceError, DoesNotFitError
from ..executor import Feed
from ..lowering.program import Held, Line, Program
from ..targets import Target
from . import runtime
from .guard import Guard

_COMPUTE, _TRANSFER = 0, 1
_OUT_OF_L1 = re.compile(r"Out of Memory.*L1|clash with L1 buffers|beyond max L1")

Names = dict[str, Any]


def reason(error: Exception) -> str:
    """ttnn's message without its source location and backtrace."""
    text = str(error).split("backtrace:")[0].split("info:")[-1]
    text = "\n".join(line for line in text.splitlines() if " error" in line) or text  # the kernel compiler's
    return " ".join(text.split())[:400] or type(error).__name__


def as_opened(target: Target, device: ttnn.MeshDevice) -> Target:
    """The target with the grid, free L1 and chips of a device that someone else opened."""
    grid, l1 = device.compute_with_storage_grid_size(), ttnn.get_memory_view(device, ttnn.BufferType.L1)
    facts = {"columns": grid.x, "rows": grid.y, "chips": device.get_num_devices()}
    return replace(target, **facts, l1_bytes=min(target.l1_bytes, l1.largest_contiguous_bytes_free_per_bank))


class _Slot(NamedTuple):
    """The program's variables, with inputs and outputs of their own."""

    names: Names
    trace: Any = None


class Runner:
    """`submit` takes one feed for each chip. Traced, two may be under way: one uploads while the other runs."""

    def __init__(
        self,
        device: ttnn.MeshDevice,
        program: Program,
        traced: bool,
        enter: Callable[[str], None] = lambda _: None,
        guarded: bool = False,
    ) -> None:
        self._guard = Guard(device) if guarded else None
        self.device, self.program, self.traced, self._enter = device, program, traced, enter
        self._code = {line.code: compile(line.code, line.layer, "exec") for line in (*program.setup, *program.frame)}
        self._names: Names = {**vars(runtime), "device": device, "data": program.data}
        self._slots: deque[_Slot] = deque()
        self._pending: deque[Callable[[], list[Feed]]] = deque()
        self._warm = False
        for line in program.setup:
            self.execute(line)

    @contextmanager
    def _at(self, layer: str) -> Iterator[None]:
        self._enter(layer)
        try:
            yield
        except RuntimeError as error:
            if _OUT_OF_L1.search(reason(error)):
                raise DoesNotFitError(f"{layer} does not fit L1. ttnn says: {reason(error)}") from None
            raise DeviceError(f"ttnn failed at {layer}: {reason(error)}") from None

    def execute(self, line: Line, names: Names | None = None) -> None:
        names = names or self._names
        with self._at(line.layer), self._guard.watching(line, names) if self._guard and line.writes else nullcontext():
            exec(self._code[line.code], names)

    def layers(self, names: Names | None = None) -> Iterator[Line]:
        """Run one frame, pausing after each layer. Waiting for the device there pins a hang on the right layer."""
        for line in self.program.frame:
            self.execute(line, names)
            if line.result:
                ttnn.synchronize_device(self.device)
                yield line
        self._warm = True

    def frame(self, names: Names | None = None) -> None:
        if not self._warm:
            deque(self.layers(names), 0)
            return
        for line in self.program.frame:
            self.execute(line, names)

    def tensor(self, held: Held, names: Names | None = None) -> ttnn.Tensor:
        return (names or self._names)[held.variable]

    def write(self, feeds: Sequence[Feed], names: Names | None = None, queue: int = _COMPUTE) -> None:
        with self._at("the upload"):
            for name, held in self.program.inputs.items():
                images = [feed[name] for feed in feeds]
                runtime.write(self.tensor(held, names), images, held.placement.columns, queue)
        if self._guard:
            self._guard.forget()

    def _read(self, held: Held, names: Names | None = None, queue: int = _COMPUTE) -> list[Tensor]:
        return runtime.read(self.tensor(held, names), held.shape, held.placement.columns, queue)

    def outputs(self, names: Names | None = None, queue: int = _COMPUTE) -> list[Feed]:
        with self._at("the download, which waits for every layer"):
            outputs = {name: self._read(held, names, queue) for name, held in self.program.outputs.items()}
        return [{name: x[chip] for name, x in outputs.items()} for chip in range(self.device.get_num_devices())]

    def tap(self, feed: Feed) -> Iterator[tuple[str, Tensor]]:
        self.write([feed])
        for name, held in self.program.given.items():
            yield name, self._read(held)[0]
        for line in self.layers():
            assert line.result
            yield line.layer, self._read(line.result)[0]

    def submit(self, feeds: Sequence[Feed]) -> None:
        if not self.traced:
            self.write(feeds)
            self.frame()
            outputs = self.outputs()
            self._pending.append(lambda: outputs)
            return
        slot = self.next_slot()
        self.write(feeds, slot.names, _TRANSFER)
        ttnn.wait_for_event(_COMPUTE, ttnn.record_event(self.device, _TRANSFER))
        self.replay(slot)
        done = ttnn.record_event(self.device, _COMPUTE)

        def download() -> list[Feed]:
            ttnn.wait_for_event(_TRANSFER, done)
            return self.outputs(slot.names, _TRANSFER)

        self._pending.append(download)

    def collect(self) -> list[Feed]:
        return self._pending.popleft()()

    def replay(self, slot: _Slot) -> None:
        ttnn.execute_trace(self.device, slot.trace, cq_id=_COMPUTE, blocking=False)

    def next_slot(self) -> _Slot:
        if not self._slots:
            self._capture()
        self._slots.rotate()
        return self._slots[0]

    def _capture(self) -> None:
        """All that outlives a frame must exist first: a replay overwrites whatever is allocated after its capture."""
        ends = [held.variable for held in (*self.program.inputs.values(), *self.program.outputs.values())]
        spare = {name: ttnn.allocate_tensor_on_device(self._names[name].spec, self.device) for name in ends}
        self.frame()
        for names in (dict(self._names), {**self._names, **spare}):
            self.frame(names)
            trace = ttnn.begin_trace_capture(self.device, cq_id=_COMPUTE)
            try:
                self.frame(names)
            finally:
                ttnn.end_trace_capture(self.device, trace, cq_id=_COMPUTE)
            self._slots.append(_Slot(names, trace))
        ttnn.synchronize_device(self.device)

    def close(self) -> None:
        ttnn.synchronize_device(self.device)
        for slot in self._slots:
            ttnn.release_trace(self.device, slot.trace)
        self._slots.clear()
        self._names.clear()

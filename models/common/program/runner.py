"""The order in which a device is given a program: frame by frame, or as replayed traces with two command queues."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from .program import Held, Instruction, Line, Program

COMPUTE, TRANSFER = 0, 1  # the command queues

Arrays = Mapping[str, np.ndarray]  # NCHW, by op
Names = dict[str, Any]  # a program's variables


class Device(Protocol):
    """ttnn's, or the interpreter's. Each queue keeps its order; between them only events do."""

    @property
    def chips(self) -> int: ...
    def execute(self, instruction: Instruction, names: Names, data: Mapping[str, Any]) -> None: ...
    def synchronize(self) -> None: ...
    def write(self, tensor: Any, images: Sequence[np.ndarray], held: Held, queue: int) -> None: ...
    def read(self, tensor: Any, held: Held, queue: int) -> list[np.ndarray]: ...
    def allocate_like(self, tensor: Any) -> Any: ...
    def record_event(self, queue: int) -> Any: ...
    def wait_for_event(self, queue: int, event: Any) -> None: ...
    def capture(self, frame: Callable[[], None]) -> Any: ...
    def replay(self, trace: Any) -> None: ...
    def release(self, traces: Sequence[Any]) -> None: ...

    def explained(self, error: Exception, layer: str) -> Exception:
        """The error to give the user for one that came from this layer."""


class Lane(NamedTuple):
    """A trace, and the program's variables with inputs and outputs of that trace's own."""

    names: Names
    trace: Any


class Runner:
    """`submit` takes one feed for each chip. Traced, two may be under way: one uploads while the other runs."""

    def __init__(
        self, device: Device, program: Program, traced: bool, enter: Callable[[str], None] = lambda _: None
    ) -> None:
        self.device, self.program, self.traced, self._enter = device, program, traced, enter
        self._names: Names = {}
        self._lanes: deque[Lane] = deque()
        self._pending: deque[Callable[[], list[Arrays]]] = deque()
        self._warm = False
        for line in program.setup:
            self.execute(line)

    @contextmanager
    def _at(self, layer: str) -> Iterator[None]:
        self._enter(layer)
        try:
            yield
        except RuntimeError as error:
            raise self.device.explained(error, layer) from None

    def execute(self, line: Line, names: Names | None = None) -> None:
        with self._at(line.layer):
            self.device.execute(line.instruction, names or self._names, self.program.data)

    def layers(self, names: Names | None = None) -> Iterator[Line]:
        """Run one frame, pausing after each layer. Waiting for the device there pins a hang on the right layer."""
        for line in self.program.frame:
            self.execute(line, names)
            if line.result:
                self.device.synchronize()
                yield line
        self._warm = True

    def frame(self, names: Names | None = None) -> None:
        if not self._warm:
            deque(self.layers(names), 0)
            return
        for line in self.program.frame:
            self.execute(line, names)

    def tensor(self, held: Held, names: Names | None = None) -> Any:
        return (names or self._names)[held.variable.name]

    def write(self, feeds: Sequence[Arrays], names: Names | None = None, queue: int = COMPUTE) -> None:
        with self._at("the upload"):
            for name, held in self.program.inputs.items():
                self.device.write(self.tensor(held, names), [feed[name] for feed in feeds], held, queue)

    def _read(self, held: Held, names: Names | None = None, queue: int = COMPUTE) -> list[np.ndarray]:
        return self.device.read(self.tensor(held, names), held, queue)

    def outputs(self, names: Names | None = None, queue: int = COMPUTE) -> list[Arrays]:
        with self._at("the download, which waits for every layer"):
            outputs = {name: self._read(held, names, queue) for name, held in self.program.outputs.items()}
        return [{name: x[chip] for name, x in outputs.items()} for chip in range(self.device.chips)]

    def tap(self, feed: Arrays) -> Iterator[tuple[str, np.ndarray]]:
        self.write([feed])
        for name, held in self.program.given.items():
            yield name, self._read(held)[0]
        for line in self.layers():
            assert line.result
            with self._at(line.layer):
                result = self._read(line.result)[0]
            yield line.layer, result

    def submit(self, feeds: Sequence[Arrays]) -> None:
        if not self.traced:
            self.write(feeds)
            self.frame()
            outputs = self.outputs()
            self._pending.append(lambda: outputs)
            return
        lane, device = self.next_lane(), self.device
        self.write(feeds, lane.names, TRANSFER)
        device.wait_for_event(COMPUTE, device.record_event(TRANSFER))
        device.replay(lane.trace)
        done = device.record_event(COMPUTE)

        def download() -> list[Arrays]:
            device.wait_for_event(TRANSFER, done)
            return self.outputs(lane.names, TRANSFER)

        self._pending.append(download)

    def collect(self) -> list[Arrays]:
        return self._pending.popleft()()

    def next_lane(self) -> Lane:
        if not self._lanes:
            self._capture()
        self._lanes.rotate()
        return self._lanes[0]

    def _capture(self) -> None:
        """All that outlives a frame must exist first: a replay overwrites whatever is allocated after its capture."""
        ends = [held.variable.name for held in (*self.program.inputs.values(), *self.program.outputs.values())]
        spare = {name: self.device.allocate_like(self._names[name]) for name in ends}
        # The frames that compile the kernels run on zeros, rather than on whatever the memory held.
        blank = {name: np.zeros(held.shape, np.float32) for name, held in self.program.inputs.items()}
        self.write([blank])
        self.frame()
        for names in (dict(self._names), {**self._names, **spare}):
            self.write([blank], names)
            self.frame(names)
            self._lanes.append(Lane(names, self.device.capture(lambda: self.frame(names))))  # noqa: B023
        self.device.synchronize()

    def close(self) -> None:
        self.device.synchronize()
        self.device.release([lane.trace for lane in self._lanes])
        self._lanes.clear()
        self._names.clear()

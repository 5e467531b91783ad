"""An open ttnn device, which makes a program's calls."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import cache
from operator import attrgetter
from typing import Any

import numpy as np
import ttnn

from ...errors import CheckFailed, DeviceError, DoesNotFitError
from ...program.calls import DEVICE, Call, Data, Do, Item, Named, Once, Variable
from ...program.program import Held, Instruction
from ...program.runner import COMPUTE, Names
from . import runtime
from .guard import Guard, StrayWrite

_OUT_OF_L1 = re.compile(r"Out of Memory.*L1|clash with L1 buffers|beyond max L1")


def reason(error: Exception) -> str:
    """ttnn's message without its source location and backtrace."""
    text = str(error).split("backtrace:")[0].split("info:")[-1]
    text = "\n".join(line for line in text.splitlines() if " error" in line) or text  # the kernel compiler's
    return " ".join(text.split())[:400] or type(error).__name__


@cache
def _found(path: str) -> Any:
    """`runtime` has ttnn among its names."""
    return attrgetter(path)(runtime)


class TtnnDevice:
    def __init__(self, mesh: ttnn.MeshDevice, guarded: bool = False) -> None:
        self.mesh, self.chips = mesh, mesh.get_num_devices()
        self._guard = Guard(mesh) if guarded else None
        self._made_once: dict[str, Any] = {}

    def facts(self) -> dict[str, int]:
        """Its grid, chips and free L1, under the names that a target has for them."""
        grid, l1 = self.mesh.compute_with_storage_grid_size(), ttnn.get_memory_view(self.mesh, ttnn.BufferType.L1)
        return {
            "columns": grid.x,
            "rows": grid.y,
            "chips": self.chips,
            "l1_bytes": l1.largest_contiguous_bytes_free_per_bank,
        }

    def _value(self, given: Any, names: Names, data: Mapping[str, Any]) -> Any:
        match given:
            case Variable(name):
                return self.mesh if given == DEVICE else names[name]
            case Call(function, arguments, keywords):
                by_name = {key: self._value(value, names, data) for key, value in keywords}
                return _found(function)(*self._value(arguments, names, data), **by_name)
            case list() | tuple():
                values = [self._value(item, names, data) for item in given]
                return values if isinstance(given, list) else tuple(values)
            case Named(path):
                return _found(path)
            case Data(key):
                return data[key]
            case Item(variable, index):
                return names[variable.name][index]
            case Once(_, value):
                if given.key not in self._made_once:
                    self._made_once[given.key] = self._value(value, names, data)
                return self._made_once[given.key]
        return given

    def execute(self, instruction: Instruction, names: Names, data: Mapping[str, Any]) -> None:
        with self._guard.watching(instruction, names) if self._guard and instruction.writes else nullcontext():
            for statement in instruction.statements():
                if not isinstance(statement, Do):
                    for variable in statement.variables:
                        del names[variable.name]
                    continue
                value, targets = self._value(statement.value, names, data), statement.targets
                names.update(zip((x.name for x in targets), value if len(targets) > 1 else [value], strict=False))

    def synchronize(self) -> None:
        ttnn.synchronize_device(self.mesh)

    def write(self, tensor: ttnn.Tensor, images: Sequence[np.ndarray], held: Held, queue: int) -> None:
        runtime.write(tensor, images, held.columns, queue)
        if self._guard:
            self._guard.forget()

    def read(self, tensor: ttnn.Tensor, held: Held, queue: int) -> list[np.ndarray]:
        return runtime.read(tensor, held.shape, held.columns, queue)

    def allocate_like(self, tensor: ttnn.Tensor) -> ttnn.Tensor:
        return ttnn.allocate_tensor_on_device(tensor.spec, self.mesh)

    def record_event(self, queue: int) -> Any:
        return ttnn.record_event(self.mesh, queue)

    def wait_for_event(self, queue: int, event: Any) -> None:
        ttnn.wait_for_event(queue, event)

    def capture(self, frame: Callable[[], None]) -> Any:
        trace = ttnn.begin_trace_capture(self.mesh, cq_id=COMPUTE)
        try:
            frame()
        finally:
            ttnn.end_trace_capture(self.mesh, trace, cq_id=COMPUTE)
        return trace

    def replay(self, trace: Any) -> None:
        ttnn.execute_trace(self.mesh, trace, cq_id=COMPUTE, blocking=False)

    def release(self, traces: Sequence[Any]) -> None:
        for trace in traces:
            ttnn.release_trace(self.mesh, trace)
        self._made_once.clear()

    def explained(self, error: Exception, layer: str) -> Exception:
        if isinstance(error, StrayWrite):
            return CheckFailed(f"{layer} wrote outside its buffers: {error}.")
        if _OUT_OF_L1.search(reason(error)):
            return DoesNotFitError(f"{layer} does not fit L1. ttnn says: {reason(error)}")
        return DeviceError(f"ttnn failed at {layer}: {reason(error)}")

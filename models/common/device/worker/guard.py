"""Guard mode: finds a kernel that writes outside its buffers, even where no result shows it. For the simulator."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import ttnn

from ...program.program import Instruction
from .capture import captured

# About 8e37 in bfloat16 and in float32, so that a kernel which relies on unwritten memory gives nonsense too.
_PATTERN = 0x7E
_DRAM_BEYOND = 1 << 16  # bytes past the last tensor of each bank that are watched


class StrayWrite(RuntimeError):
    """Says where."""


class _Bank(NamedTuple):
    x: int
    y: int
    offset: int = 0


class _Memory:
    """A copy of L1 or DRAM, bank by bank. A tensor has the same addresses in every bank."""

    def __init__(self, device: ttnn.MeshDevice, kind: ttnn.BufferType, banks: Sequence[_Bank]) -> None:
        self._device, self.kind, self._banks = device, kind, banks
        self.base = ttnn.get_allocator_base_address(device, kind)
        self._copy = np.empty((len(banks), 0), np.uint8)
        self._written = np.empty(0, bool)  # by address: whether it may hold anything but the pattern

    def tensors(self) -> dict[int, range]:
        """What is allocated, by its address. Ranges count from `base`."""
        table = ttnn.get_memory_view(self._device, self.kind).block_table
        spans = ((int(block["address"]), int(block["size"])) for block in table if block["allocated"] == "yes")
        return {self.base + start: range(start, start + size) for start, size in spans}

    def _read(self, bank: _Bank, size: int) -> np.ndarray:
        return np.frombuffer(ttnn.cluster.read_from_core(0, bank.x, bank.y, bank.offset + self.base, size), np.uint8)

    def _watched_bytes(self) -> int:
        if self.kind == ttnn.BufferType.L1:
            return ttnn.get_memory_view(self._device, self.kind).total_bytes_per_bank
        return max((span.stop for span in self.tensors().values()), default=0) + _DRAM_BEYOND

    def forget(self) -> None:
        """The host has written to the device, so the copy is out of date."""
        self._written = np.empty(0, bool)

    def fill(self) -> None:
        """Give all free bytes the pattern."""
        if (size := self._watched_bytes()) > len(self._written):
            self._copy, self._written = np.stack([self._read(bank, size) for bank in self._banks]), np.ones(size, bool)
        stale = self._written.copy()
        for span in self.tensors().values():
            stale[span.start : span.stop] = False
        for start, stop in np.flatnonzero(np.diff(stale, prepend=False, append=False)).reshape(-1, 2).tolist():
            self._copy[:, start:stop], self._written[start:stop] = _PATTERN, False
            for bank, own in zip(self._banks, self._copy, strict=True):
                ttnn.cluster.write_to_core(
                    0, bank.x, bank.y, bank.offset + self.base + start, own[start:stop].tobytes()
                )

    def stray_write(self, allowed: Sequence[range]) -> tuple[int, np.ndarray] | None:
        """The first bank that changed outside `allowed`, and the places there. The copy takes what is allowed."""
        for span in allowed:
            self._written[span.start : span.stop] = True
        for number, (bank, before) in enumerate(zip(self._banks, self._copy, strict=True)):
            now = self._read(bank, len(before))
            for span in allowed:
                before[span.start : span.stop] = now[span.start : span.stop]
            if not np.array_equal(now.view(np.uint64), before.view(np.uint64)):
                return number, np.flatnonzero(now != before)
        return None


class Guard:
    def __init__(self, device: ttnn.MeshDevice) -> None:
        self._device = device
        grid = device.compute_with_storage_grid_size()
        logical = (ttnn.CoreCoord(x, y) for y in range(grid.y) for x in range(grid.x))
        cores = [_Bank(core.x, core.y) for core in map(device.worker_core_from_logical_core, logical)]
        banks = [_Bank(bank["noc_x"], bank["noc_y"], bank["base_addr"]) for bank in ttnn.cluster.get_dram_bank_table(0)]
        self._memories = {
            "L1": _Memory(device, ttnn.BufferType.L1, cores),
            "DRAM": _Memory(device, ttnn.BufferType.DRAM, banks),
        }

    def forget(self) -> None:
        for memory in self._memories.values():
            memory.forget()

    @contextmanager
    def watching(self, instruction: Instruction, names: Mapping[str, Any]) -> Iterator[None]:
        """Run `instruction` within this. It may write its result, its circular buffers and what ttnn allocates."""
        assert instruction.writes
        for memory in self._memories.values():
            memory.fill()
        with captured() as nodes:
            yield
        ttnn.synchronize_device(self._device)
        allocated = [node["params"] for node in nodes if node["node_type"] == "buffer_allocate"]
        for label, memory in self._memories.items():
            tensors, written = memory.tensors(), [names[x.name] for x in (instruction.writes, *instruction.also_writes)]
            allowed = [range(instruction.scratch)] if label == "L1" else []
            allowed += [tensors[x.buffer_address()] for x in written if x.memory_config().buffer_type == memory.kind]
            for buffer in allocated:
                if buffer["type"] == label:
                    start = buffer["address"] - memory.base
                    allowed.append(range(start, start + buffer["max_size_per_bank"]))
            if stray := memory.stray_write(allowed):
                bank, places = stray
                victim = "a live tensor" if any(int(places[0]) in span for span in tensors.values()) else "free memory"
                address = memory.base + places[0]
                raise StrayWrite(f"{len(places)} bytes from {address:#x} in {label} bank {bank}, over {victim}")

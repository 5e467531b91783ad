"""Memory that a worker shares with its parent: where the worker is, and the frames that are under way."""

import math
import mmap
import os
from collections.abc import Mapping, Sequence

import torch

from ..executor import Feed
from ..lowering.program import Held

_NAME_BYTES = 512


class Whereabouts:
    """The worker's current layer, and a count that moves as long as the worker does."""

    def __init__(self, descriptor: int) -> None:
        os.ftruncate(descriptor, 1 + _NAME_BYTES)
        self._memory = mmap.mmap(descriptor, 1 + _NAME_BYTES)

    def enter(self, layer: str) -> None:
        self._memory[:] = bytes([(self._memory[0] + 1) % 251]) + layer.encode()[:_NAME_BYTES].ljust(_NAME_BYTES)

    @property
    def mark(self) -> bytes:
        return self._memory[:]

    @property
    def layer(self) -> str:
        return self._memory[1:].decode(errors="replace").strip()


class Trays:
    """Room for several frames' tensors, used in turn. Both sides take the turns in the same order."""

    def __init__(self, descriptor: int, tensors: Mapping[str, Held], count: int) -> None:
        sizes = [math.prod(held.shape) for held in tensors.values()]
        total = max(1, sum(sizes)) * count
        os.ftruncate(descriptor, 4 * total)
        trays = torch.frombuffer(mmap.mmap(descriptor, 4 * total), dtype=torch.float32).view(count, -1)
        self._trays = [
            {
                name: x.view(tensors[name].shape)
                for name, x in zip(tensors, tray[: sum(sizes)].split(sizes), strict=False)
            }
            for tray in trays
        ]

    def take(self, count: int) -> list[Feed]:
        self._trays = self._trays[count:] + self._trays[:count]
        return list(self._trays[-count:])

    def put(self, feeds: Sequence[Feed]) -> None:
        for tray, feed in zip(self.take(len(feeds)), feeds, strict=True):
            for name, x in tray.items():
                x.copy_(feed[name])

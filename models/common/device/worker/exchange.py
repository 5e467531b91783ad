"""What passes between a worker and its parent, whose Python and numpy may be of other releases."""

import io
import math
import mmap
import os
import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...program.program import Held
from ...program.runner import Arrays

_NAME_BYTES = 512


def _array(data: bytearray, dtype: str, shape: tuple[int, ...]) -> np.ndarray:
    return np.frombuffer(data, dtype).reshape(shape)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """numpy's own pickles name modules that only some of its releases have."""
        if isinstance(value, np.ndarray):
            return _array, (bytearray(value.tobytes()), value.dtype.str, value.shape)
        return (type(value.item()), (value.item(),)) if isinstance(value, np.generic) else NotImplemented


def packed(message: Any) -> memoryview:
    _Pickler(file := io.BytesIO(), protocol=5).dump(message)
    return file.getbuffer()


class Whereabouts:
    """In shared memory: the worker's current layer, and a count that moves as long as the worker does."""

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
    """Shared room for several frames' tensors, used in turn. Both sides take the turns in the same order.

    With `as_bits`, bfloat16 tensors are held as their bits. All others are float32.
    """

    def __init__(self, descriptor: int, tensors: Mapping[str, Held], count: int, as_bits: bool) -> None:
        room = 4 * max(1, sum(math.prod(held.shape) for held in tensors.values()))
        os.ftruncate(descriptor, room * count)
        memory = mmap.mmap(descriptor, room * count)
        self._trays: list[dict[str, np.ndarray]] = [{} for _ in range(count)]
        for number, tray in enumerate(self._trays):
            offset = number * room
            for name, held in tensors.items():
                dtype = np.uint16 if as_bits and held.dtype == "bfloat16" else np.float32
                tray[name] = np.frombuffer(memory, dtype, math.prod(held.shape), offset).reshape(held.shape)
                offset += 4 * math.prod(held.shape)

    def take(self, count: int) -> list[Arrays]:
        self._trays = self._trays[count:] + self._trays[:count]
        return list(self._trays[-count:])

    def put(self, feeds: Sequence[Arrays]) -> None:
        for tray, feed in zip(self.take(len(feeds)), feeds, strict=True):
            for name, x in tray.items():
                np.copyto(x, feed[name], casting="no")

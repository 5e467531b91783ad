"""Collects ops while a module is traced: names them, and gives every tensor a 4-D shape."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .ops import Constant, Map, Op, Resample, Select, Shape, Step
from .values import as_4d


class Collector:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self._uses: Counter[str] = Counter()
        self.layer = ""
        self.shape: tuple[int, ...] = ()
        self.dtype = torch.float32
        self.function: Any = None  # the ATen op

    def start(self, layer: str, shape: Sequence[int], dtype: torch.dtype = torch.float32, function: Any = None) -> None:
        """Begin a layer whose result has this torch shape. Its main op takes the name; others get a suffix."""
        self.layer, self.shape, self.dtype = self._unique(layer), tuple(shape), dtype
        self.function = function

    def _unique(self, name: str) -> str:
        self._uses[name] += 1
        # A numbered name is counted too: a reshaped input asks for its own name again, which may be one.
        return name if self._uses[name] == 1 else self._unique(f"{name}@{self._uses[name]}")

    def add(
        self, kind: type[Op], inputs: Sequence[Op], part: str = "", shape: Shape | None = None, **fields: Any
    ) -> Op:
        name, covers = (self._unique(f"{self.layer}.{part}"), (self.layer,)) if part else (self.layer, ())
        shape = as_4d(self.shape) if shape is None else shape
        self.ops.append(kind(name=name, covers=covers, shape=shape, inputs=tuple(op.name for op in inputs), **fields))
        return self.ops[-1]

    def constant(self, value: Tensor) -> Op:
        return self.add(Constant, (), "constant", Shape(*value.shape), value=value.detach().float().clone())

    def per_channel(self, values: Tensor) -> Op:
        return self.constant(values.reshape(1, -1, 1, 1))

    def map(self, inputs: Sequence[Op], *steps: Step, part: str = "", counts: bool = False) -> Op:
        shape = Shape(*torch.broadcast_shapes(*(op.shape for op in inputs)))
        return self.add(Map, inputs, part, shape, steps=steps, counts=counts)

    def select(self, x: Op, channels: Sequence[int], part: str = "") -> Op:
        return self.add(Select, [x], part, x.shape._replace(c=len(channels)), channels=tuple(channels))

    def resample(self, x: Op, part: str = "", **picked: Sequence[int]) -> Op:
        sizes = {"images": x.shape.n, "rows": x.shape.h, "columns": x.shape.w}
        axes = {axis: tuple(picked.get(axis, range(size))) for axis, size in sizes.items()}
        shape = Shape(len(axes["images"]), x.shape.c, len(axes["rows"]), len(axes["columns"]))
        return self.add(Resample, [x], part, shape, **axes)

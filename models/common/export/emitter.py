"""Writes a graph in ttnn's stock ops: what today's release and v0.55 have in common.

A tensor is a [1, 1, pixels, columns] matrix whose channels are padded to whole tiles. The padding is finite, and
the next conv has zero weights for it. Both releases free a tensor with its last reference, so `del` frees one and
the temporaries of a nested call free themselves.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from ..graph.graph import Graph
from ..graph.ops import Concat, Constant, Flatten, Input, Map, Op, Resample, Select, Shuffle, Step
from ..hardware.targets import Target
from ..kernels.ttnn_conv.instruction import conv_call
from ..machine.placement import TILE, Grid, Placement, round_up
from ..plans.rows import Row
from ..program.builder import Builder
from ..program.calls import DEVICE, LAYOUTS, Call, Data, Do, Forget, Named, Once, Variable, call, named
from ..program.program import Calls, Held, Program
from .listing import identifier

MEMORY = {"dram": named("DRAM_MEMORY_CONFIG"), "l1": named("L1_MEMORY_CONFIG")}

_BINARY = {"add": "ttnn.add", "sub": "ttnn.subtract", "mul": "ttnn.multiply"}
_UNWRITTEN = ("abs", "log", "maximum", "nonnegative", "reciprocal", "rsqrt", "sqrt")
_MOST_JOINED = 16  # each tensor of a concat takes some of the kernel's few arguments


class NoStockOp(Exception):
    """What a layer needs that the release lacks."""


@dataclass(frozen=True)
class Value:
    """A variable or an expression that gives a tensor."""

    code: Variable | Call
    columns: int
    memory: str = "dram"  # dram or l1, both interleaved; or sharded, which stands for anything that ttnn chose
    layout: str = "row_major"
    dtype: str = "bfloat16"

    @property
    def variable(self) -> Variable:
        assert isinstance(self.code, Variable)
        return self.code


def scheme(grid: Grid) -> Named:
    return named(f"TensorMemoryLayout.{grid.shard.upper()}_SHARDED")


def padded(channels: int) -> int:
    return round_up(channels, TILE)


def padded_weights(weight: Tensor, bias: Tensor | None, inputs: int, outputs: int) -> tuple[Tensor, Tensor | None]:
    """An [out, in, height, width] weight and its bias, with zeros for the padding channels."""
    weight, spare = F.pad(weight, (0, 0, 0, 0, 0, inputs - weight.shape[1])), outputs - len(weight)
    return F.pad(weight, (0,) * 7 + (spare,)), None if bias is None else F.pad(bias, (0, spare)).view(1, 1, 1, -1)


def _runs(channels: Sequence[int]) -> list[range]:
    starts = [place for place, channel in enumerate(channels) if not place or channel != channels[place - 1] + 1]
    return [range(channels[a], channels[b - 1] + 1) for a, b in zip(starts, [*starts[1:], len(channels)], strict=True)]


class Emitter:
    """Moves, element-wise ops, inputs and outputs. A subclass adds convs and pools, and says where tensors go."""

    release: str

    def __init__(self, graph: Graph, rows: Mapping[str, Row], target: Target) -> None:
        self.graph, self.rows, self.target = graph, rows, target
        self.builder = Builder(target)
        self.program = self.builder.program
        self.live: dict[str, Value] = {}  # what the layers have made
        self.given: dict[str, Value] = {}
        self.memory = "dram"  # for this layer's interleaved tensors
        self._variables: set[str] = set()
        self._shared: dict[str, Variable] = {}
        self._scratch: list[Value] = []

    def window(self, op: Op) -> Value:
        """Run an op that is neither a move nor element-wise."""
        raise NotImplementedError

    def prepare(self, op: Op) -> None:
        """Make room for a layer."""

    def give_back(self, op: Op) -> Variable:
        """The variable that holds an output in DRAM."""
        raise NotImplementedError

    def input_form(self, op: Op) -> tuple[int, Named | Once]:
        """The columns of an input, and its memory config."""
        return padded(op.shape.c), MEMORY["dram"]

    def written(self) -> Program:
        problems = []
        for op in self.graph.ops:
            self.builder.layer = op.name
            if isinstance(op, Input | Constant):
                self._give(op)
                continue
            self.prepare(op)
            try:
                self._layer(op)
            except NoStockOp as problem:
                problems.append(f"\n  {op.name}: {problem}")
                self.live[op.name] = Value(self.variable(op.name), padded(op.shape.c))
        if problems:
            raise InputError(f"{self.release} cannot run these layers in stock ops:{''.join(problems)}")
        return self.program

    # Writing lines.

    def variable(self, name: str) -> Variable:
        """A new name, which ends in a number so that it hides nothing."""
        self._variables.add(variable := f"{identifier(name).lstrip('0123456789_') or 'x'}_{len(self._variables)}")
        return Variable(variable)

    def emit(self, value: Any, *targets: Variable) -> None:
        self.builder.emit(Calls(calls=(Do(value, targets),)))

    def set_up(self, name: str, value: Any) -> Variable:
        variable = self.variable(name)
        self.builder.set_up(Calls(calls=(Do(value, (variable,)),)))
        return variable

    def stored(self, name: str, value: Value) -> Value:
        """`value` in a variable of its own."""
        self.emit(value.code, variable := self.variable(name))
        return replace(value, code=variable)

    def drop(self, *values: Value) -> None:
        self.builder.emit(Calls(calls=(Forget(tuple(value.variable for value in values)),)))

    def on_device(self, name: str, source: Data | Call, dtype: str, layout: str) -> Variable:
        made = call("tensor_of", source, named(dtype), LAYOUTS[layout], DEVICE, MEMORY["dram"])
        if repr(made) not in self._shared:
            self._shared[repr(made)] = self.set_up(name, made)
        return self._shared[repr(made)]

    def on_host(self, tensors: Sequence[Tensor | None], dtype: str) -> list[Call | None]:
        return [
            None if x is None else call("tensor_of", self.builder.array("weight", x), named(dtype)) for x in tensors
        ]

    # Where tensors lie.

    def value(self, name: str) -> Value:
        return self.live.get(name) or self.given[name]

    def interleaved(self, x: Value, layout: str | None = None, memory: str | None = None) -> Value:
        """`x` in `memory`; by default where it is, or if it is sharded in this layer's memory."""
        memory = memory or (self.memory if x.memory == "sharded" else x.memory)
        if x.memory != memory:
            x = replace(x, code=call("ttnn.to_memory_config", x.code, MEMORY[memory]), memory=memory)
        if layout in (None, x.layout):
            return x
        dtype = "bfloat16" if x.dtype == "bfloat8_b" else x.dtype
        return replace(x, code=call("ttnn.to_layout", x.code, LAYOUTS[layout or ""]), layout=layout or "", dtype=dtype)

    def move(self, name: str, to: Value) -> None:
        """Replace a live tensor by a copy of it."""
        if to.code != (variable := self.live[name].variable):
            self.emit(to.code, variable)
        self.live[name] = replace(to, code=variable)

    def cores(self, grid: Grid) -> Once:
        if grid.shard == "block":
            corners = call("ttnn.CoreCoord", 0, 0), call("ttnn.CoreCoord", grid.across - 1, grid.down - 1)
            return Once("cores", call("ttnn.CoreRangeSet", [call("ttnn.CoreRange", *corners)]))
        chip = call("ttnn.CoreCoord", self.target.columns, self.target.rows)
        return Once("cores", call("ttnn.num_cores_to_corerangeset", grid.cores, chip, True))

    def sharding(self, placement: Placement) -> Once:
        shape, order = [placement.height, placement.width], named("ShardOrientation.ROW_MAJOR")
        spec = call("ttnn.ShardSpec", self.cores(placement.grid), shape, order)
        return Once("memory", call("ttnn.MemoryConfig", scheme(placement.grid), named("BufferType.L1"), spec))

    def _held(self, op: Op, x: Value) -> Held:
        return Held(x.variable, (op.shape.n, op.shape.c, op.shape.h, op.shape.w), x.columns, x.dtype)

    def _give(self, op: Op) -> None:
        if not self.graph.users[op.name]:
            return
        if isinstance(op, Constant):
            columns = padded(op.shape.c)
            matrix = F.pad(op.value.permute(0, 2, 3, 1), (0, columns - op.shape.c)).reshape(1, 1, -1, columns)
            x = Value(
                self.on_device(op.name, self.builder.array("constant", matrix), "bfloat16", "tile"),
                columns,
                layout="tile",
            )
        else:
            columns, memory = self.input_form(op)
            zeros = call("zeros", op.shape.pixels, columns)
            code = call("tensor_of", zeros, named("bfloat16"), device=DEVICE, memory=memory)
            x = Value(self.set_up(op.name, code), columns, "dram" if memory == MEMORY["dram"] else "sharded")
            self.program.inputs[op.name] = self._held(op, x)
        self.given[op.name], self.program.given[op.name] = x, self._held(op, x)

    def _layer(self, op: Op) -> None:
        if (result := self._compute(op)) in self._scratch[-1:]:
            self._scratch.pop()
        else:
            result = self.stored(op.name, result)
        self.live[op.name] = result
        self.program.frame[-1] = self.program.frame[-1]._replace(result=self._held(op, result))
        spent = [name for name in dict.fromkeys(op.inputs) if name in self.live and self.graph.last_use(name, op)]
        if op.name in self.graph.outputs:
            self.program.outputs[op.name] = self._held(op, replace(result, code=self.give_back(op)))
        spent += [] if self.graph.users[op.name] else [op.name]
        if unused := [*self._scratch, *(self.live.pop(name) for name in spent)]:
            self.drop(*unused)
        self._scratch.clear()

    # Layers.

    def _compute(self, op: Op) -> Value:
        if isinstance(op, Map):
            return self.steps(op.steps, *map(self.value, op.inputs), dtype=self.rows[op.name].dtype)
        if isinstance(op, Concat):
            return self._channels(op, [(name, range(self.graph[name].shape.c)) for name in op.inputs])
        if isinstance(op, Select):
            return self._channels(op, [(op.inputs[0], run) for run in _runs(op.channels)])
        if isinstance(op, Shuffle):
            return self._filled(op, self._shuffle(op))
        if isinstance(op, Resample):
            return self._resample(op)
        if isinstance(op, Flatten):
            source = self.graph[op.inputs[0]].shape
            x = self.sliced(self.rows_of(op.inputs[0]), (1, 1, source.pixels), columns=range(source.c))
            return self._filled(op, self.reshaped(x, 1, 1, op.shape.pixels, op.shape.c))
        return self.window(op)

    def function(self, step: Step, x: Value) -> Value:
        """A step with no second tensor."""
        name = _BINARY.get(step.function, f"ttnn.{step.function}")
        return replace(x, code=call(name, x.code, *step.parameters))

    def as_tiles(self, x: Value) -> Value:
        return x if x.layout == "tile" else self.interleaved(x, "tile")

    def steps(self, steps: Iterable[Step], x: Value, *others: Value, dtype: str | None = None) -> Value:
        x, operands = self.as_tiles(x), map(self.as_tiles, others)
        for step in steps:
            if step.function in _UNWRITTEN:
                raise NoStockOp(step.function)
            if step.takes_input:
                x = replace(x, code=call(_BINARY[step.function], x.code, next(operands).code))
            else:
                x = self.function(step, x)
        return self.cast(x, dtype)

    def cast(self, x: Value, dtype: str | None) -> Value:
        return x

    def rows_of(self, name: str) -> Value:
        return self.interleaved(self.value(name), "row_major")

    def reshaped(self, x: Value, *shape: int) -> Value:
        return replace(x, code=call("ttnn.reshape", x.code, list(shape)), columns=shape[-1])

    def sliced(self, x: Value, shape: Sequence[int], *parts: range | None, columns: range | None = None) -> Value:
        """A part of `x`, whose first three axes have `shape`. An axis without a range stays whole."""
        sizes, parts = (*shape, x.columns), (*parts, *[None] * (3 - len(parts)), columns)
        kept = [part or range(size) for size, part in zip(sizes, parts, strict=True)]
        if kept == list(map(range, sizes)):
            return x
        code = call("ttnn.slice", x.code, [part.start for part in kept], [part.stop for part in kept])
        return replace(x, code=code, columns=len(kept[-1]))

    def joined(self, parts: Sequence[Value], axis: int) -> Value:
        if len(parts) == 1:
            return parts[0]
        if len(parts) > _MOST_JOINED:
            return self.joined([self.joined(parts[:_MOST_JOINED], axis), *parts[_MOST_JOINED:]], axis)
        code = call("ttnn.concat", [part.code for part in parts], dim=axis, memory_config=MEMORY[self.memory])
        columns = sum(part.columns for part in parts) if axis == 3 else parts[0].columns
        return replace(parts[0], code=code, columns=columns, memory=self.memory)

    def scratch(self, name: str, x: Value) -> Value:
        """`x` in a variable that lasts to the end of this layer."""
        if isinstance(x.code, Variable):
            return x
        self._scratch.append(self.stored(name, x))
        return self._scratch[-1]

    def conv(
        self, function: str, x: Value, weights: Variable, size: tuple[int, ...], result: Value, **keywords: Any
    ) -> Value:
        """`result` has a new variable."""
        code = conv_call(function, x.code, weights, (x.columns, result.columns), size, **keywords)
        self.emit(code, result.variable, weights)
        self._scratch.append(result)
        return result

    def _blank(self, op: Op, columns: int) -> Value:
        return Value(self.on_device("zeros", call("zeros", op.shape.pixels, columns), "bfloat16", "row_major"), columns)

    def _filled(self, op: Op, x: Value) -> Value:
        """Rows, padded to whole tiles."""
        return self.joined([x, self._blank(op, -x.columns % TILE)], 3) if x.columns % TILE else x

    def _channels(self, op: Op, runs: Sequence[tuple[str, range]]) -> Value:
        """Runs of channels side by side. The last one takes its source's next channels as padding, where it can."""
        name, last = runs[-1]
        stop = last.stop + padded(op.shape.c) - op.shape.c
        if last.start >= 0 and stop <= self.value(name).columns:
            runs = [*runs[:-1], (name, range(last.start, stop))]
        sources = {name: self.value(name) for name, _ in runs}
        whole = all(run.start % TILE == run.stop % TILE == 0 for _, run in runs)
        forms = {(x.layout, x.dtype) for x in sources.values()}
        layout = forms.pop()[0] if whole and len(forms) == 1 else "row_major"
        sources = {name: self.interleaved(x, layout) for name, x in sources.items()}
        if len(sources) < len(runs):
            sources = {name: self.scratch("source", x) for name, x in sources.items()}
        parts: list[Value] = []
        for name, run in runs:
            if run.start < 0:
                parts.append(self._blank(op, 1))
            if real := range(max(run.start, 0), run.stop):
                parts.append(self.sliced(sources[name], (1, 1, op.shape.pixels), columns=real))
        return self._filled(op, self.joined(parts, 3))

    def _shuffle(self, op: Shuffle) -> Value:
        """The channels of one row phase are, as they lie, the pixels of an output row."""
        source, (down, across) = self.graph[op.inputs[0]].shape, op.factor
        shape, width = (1, source.n * source.h, source.w), across * op.shape.c
        x = self.rows_of(op.inputs[0])
        x = self.scratch("phases", self.reshaped(x, *shape, x.columns))
        phases = [self.sliced(x, shape, columns=range(row * width, (row + 1) * width)) for row in range(down)]
        x, whole = self.scratch("rows", self.joined(phases, 2)), (source.n, source.h * down, source.w * across)
        if whole[1:] != op.shape[2:]:
            rows, columns = (range(first, first + size) for first, size in zip(op.origin, op.shape[2:], strict=True))
            x = self.sliced(self.reshaped(x, *whole, op.shape.c), whole, None, rows, columns)
        return self.reshaped(x, 1, 1, op.shape.pixels, op.shape.c)

    def _resample(self, op: Resample) -> Value:
        """A crop, then whole repeats of each pixel."""
        source, axes = self.graph[op.inputs[0]].shape, (op.images, op.rows, op.columns)
        crops = [range(axis[0], axis[-1] + 1) for axis in axes]
        factors = [len(axis) // max(len(crop), 1) for axis, crop in zip(axes, crops, strict=True)]
        wanted = [tuple(i for i in crop for _ in range(factor)) for crop, factor in zip(crops, factors, strict=True)]
        if wanted != list(axes):
            raise NoStockOp("resampling other than a crop or an upsampling by a whole factor")
        x, shape = self.rows_of(op.inputs[0]), (source.n, source.h, source.w)
        x = self.sliced(self.reshaped(x, *shape, x.columns), shape, *crops)
        if math.prod(factors[1:]) > 1:
            x = replace(x, code=call("ttnn.upsample", x.code, factors[1:]))
        if factors[0] > 1:
            if len(crops[0]) > 1:
                raise NoStockOp("repeating each of several images")
            x = self.joined([self.scratch("image", x)] * factors[0], 0)
        return self.reshaped(x, 1, 1, op.shape.pixels, x.columns)

"""A network in the stock ops of tt-metal v0.55, the last release for the e150. docs/export.md lists their sources.

Convs and pools run sharded as planned. A conv's result stays in L1 for the activation and the conv that follow it on
the same cores; every other tensor waits in DRAM. Nothing is interleaved in L1, where only half of it could be used.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..arithmetic.weights import rounded_weight
from ..errors import InputError
from ..graph.graph import Graph
from ..graph.ops import Conv, Map, MaxPool, Op, Step, Window
from ..hardware.targets import Target
from ..kernels.ttnn_pool.instruction import pool_call
from ..machine.placement import TILE, Placement
from ..plans.rows import Row
from ..program.calls import Once, Variable, call, named
from ..program.program import Program
from .emitter import Emitter, NoStockOp, Value, padded, padded_weights, scheme
from .fitting import Call, fitted

_SMALL_SIZES = (32_768, 65_536, 131_072, 262_144)  # of the small L1 region
_ON_SHARDS = ("relu", "leaky_relu")


class _InL1(NamedTuple):
    placement: Placement
    depth: int  # the most bytes that can lie between the top of L1 and the tensor's end


def for_grayskull(graph: Graph, rows: Mapping[str, Row], target: Target) -> tuple[Program, int]:
    """The program, and the `l1_small_size` to open the card with."""
    emitter = Grayskull(graph, rows, target)
    return emitter.written(), emitter.small_bytes


def _is_windowed(op: Op) -> bool:
    return isinstance(op, MaxPool) or (isinstance(op, Conv) and not op.pointwise)


class Grayskull(Emitter):
    release = "tt-metal v0.55"

    def __init__(self, graph: Graph, rows: Mapping[str, Row], target: Target) -> None:
        super().__init__(graph, rows, target)
        self._in_l1: _InL1 | None = None  # the last layer's result, if it is still there
        for self.small_bytes in _SMALL_SIZES:
            self.room = target.l1_bytes - self.small_bytes
            self.calls, self._unfit = self._fit()
            tables = {(name, one.band.geometry): one.small_bytes for name, own in self.calls.items() for one in own}
            if sum(tables.values()) <= self.small_bytes:
                return
        raise InputError(f"{self.release} has too little L1 for the index tables. Use a smaller --size or --batch.")

    def _fit(self) -> tuple[dict[str, list[Call]], dict[str, NoStockOp]]:
        calls, unfit = {}, {}
        for op in filter(_is_windowed, self.graph.layers):
            assert isinstance(op, Window)
            try:
                calls[op.name] = fitted(op, self.graph[op.inputs[0]].shape, self.rows[op.name], self.target, self.room)
            except NoStockOp as problem:
                unfit[op.name] = problem
        return calls, unfit

    # The three things that later releases spell differently.

    def compute_config(self, row: Row) -> Once:
        fidelity = named(f"MathFidelity.{row.fidelity}")
        return Once(
            "compute", call("ttnn.GrayskullComputeKernelConfig", math_fidelity=fidelity, math_approx_mode=False)
        )

    def conv_keywords(self, op: Conv, config: dict[str, Any]) -> dict[str, Any]:
        own = {"dtype": named(self.rows[op.name].dtype or ""), "activation": "relu" if op.relu else ""}
        return {"conv_config": Once("config", call("ttnn.Conv2dConfig", **own, **config))}

    def pool_keywords(self) -> dict[str, Any]:
        return {}

    # Where tensors lie.

    def _stays(self, op: Op, held: _InL1) -> bool:
        """Whether `op` can take its one input where it lies."""
        if isinstance(op, Map):
            fits = held.depth + len(op.steps) * held.placement.bytes <= self.room
            return fits and all(step.function in _ON_SHARDS for step in op.steps)
        if not isinstance(op, Conv) or len(calls := self.calls.get(op.name, [])) != 1:
            return False
        return calls[0].source.same_parts(held.placement) and calls[0].fits(held.depth, self.room)

    def prepare(self, op: Op) -> None:
        for name, x in self.live.items():
            if x.memory == "sharded":
                assert self._in_l1
                if op.inputs == (name,) and self.graph.used_once(name) and self._stays(op, self._in_l1):
                    return
                self.builder.layer = name
                self.move(name, self._left(x, self._in_l1.placement, self.graph[name].shape.pixels))
        self.builder.layer, self._in_l1 = op.name, None

    def _left(self, x: Value, placement: Placement, pixels: int) -> Value:
        """A sharded tensor in DRAM. It keeps its cores' padding there, which only untilizing drops."""
        spare = placement.height * placement.grid.down - pixels
        return self.interleaved(x, "row_major" if spare >= TILE else None)

    def give_back(self, op: Op) -> Variable:
        self.move(op.name, self.interleaved(self.live[op.name], "row_major"))
        return self.stored("output", self.live[op.name]).variable

    # Layers.

    def _chain(self, x: Value, *steps: tuple[Any, ...]) -> Value:
        functions = [
            Once(name.lower(), call("ttnn.UnaryWithParam", named(f"UnaryOpType.{name}"), *values))
            for name, *values in steps
        ]
        return replace(x, code=call("ttnn.unary_chain", x.code, functions))

    def function(self, step: Step, x: Value) -> Value:
        """That release fits sigmoid piecewise and skips its test of Mish on this card, so both are built from exp."""
        if step.function == "sigmoid":
            return self._chain(x, ("NEG",), ("EXP", 0.0), ("ADD_UNARY_SFPU", 1.0), ("RECIP",))
        if step.function == "mish":
            # With w = 1 + 2 exp(-x), tanh(softplus(x)) is 2 / (w + 1 / w): nothing cancels, and overflow gives 0.
            x = self.scratch("x", x)
            w = self.scratch(
                "w", self._chain(x, ("NEG",), ("EXP", 0.0), ("MUL_UNARY_SFPU", 2.0), ("ADD_UNARY_SFPU", 1.0))
            )
            total = self.scratch("sum", self.steps([Step("add")], w, self._chain(w, ("RECIP",))))
            return self.steps([Step("mul")], x, self._chain(total, ("RECIP",), ("MUL_UNARY_SFPU", 2.0)))
        if step.function not in (*_ON_SHARDS, "exp", "add", "sub", "mul"):
            raise NoStockOp(f"{step.function}, which ttport has not checked against that release")
        if x.memory == "sharded" and self._in_l1:
            self._in_l1 = self._in_l1._replace(depth=self._in_l1.depth + self._in_l1.placement.bytes)
        return super().function(step, x)

    def window(self, op: Op) -> Value:
        if isinstance(op, Conv) and op.pointwise:
            return self._linear(op)
        if op.name not in self.calls:
            raise self._unfit.get(op.name) or NoStockOp(op.kind)
        assert isinstance(op, Conv | MaxPool)
        x, calls, pixels = self.value(op.inputs[0]), self.calls[op.name], self.graph[op.inputs[0]].shape.pixels
        weights = self._weights(op, calls) if isinstance(op, Conv) else {}
        if len(calls) > 1 or isinstance(op, MaxPool):
            x = self.interleaved(x, "row_major")
        x, results = self.scratch("whole", x) if len(calls) > 1 else x, []
        for one in calls:
            part = self.sliced(x, (1, 1, pixels), None, None, one.band.reads)
            if isinstance(op, MaxPool):
                result = self._pool(one, part)
            else:
                result = self._conv(op, one, part, weights[one.band.geometry])
            if len(calls) == 1:
                above = self._in_l1.depth if self._in_l1 else one.source.bytes
                self._in_l1 = _InL1(one.result, above + one.made_bytes)
                return result
            rows = self.interleaved(result, "row_major")
            rows = self.sliced(rows, (1, 1, one.band.geometry.pixels_out), None, None, one.band.kept)
            if isinstance(result.code, Variable):
                self.emit(rows.code, result.code)
                rows = replace(rows, code=result.code)
            results.append(self.scratch("band", rows))
        return self.joined(results, 2)

    def _weights(self, op: Conv, calls: list[Call]) -> dict[object, Variable]:
        """ttnn lays weights out for one sharding, so each size of band has a copy. Only bfloat16 may not be float32."""
        row, first = self.rows[op.name], calls[0]
        placed = Row(shard=first.result.grid.shard, grid=first.result.grid.label, fold=1, layout="tile")  # type: ignore[arg-type]
        weight = rounded_weight(op.dense_weight(), row | placed)
        tensors = padded_weights(weight, op.bias, first.source.columns, first.result.columns)
        on_host = self.on_host(tensors, "bfloat16" if row.weights_dtype == "bfloat16" else "float32")
        sizes = dict.fromkeys(one.band.geometry for one in calls)
        return {geometry: self.set_up("weights", on_host) for geometry in sizes}

    def _conv(self, op: Conv, one: Call, x: Value, weights: Variable) -> Value:
        row, geometry, grid = self.rows[op.name], one.band.geometry, one.result.grid
        if row.weights_dtype == "bfloat4_b":
            raise NoStockOp("bfloat4_b weights in a conv")
        config = {
            "weights_dtype": named(row.weights_dtype or ""),
            "shard_layout": scheme(grid),
            "core_grid": self.cores(grid),
            "override_sharding_config": True,
            "transpose_shards": False,
            "act_block_h_override": one.block_h * TILE,
            "enable_act_double_buffer": one.double_buffer,
            "reallocate_halo_output": False,
        }
        return self.conv(
            "ttnn.conv2d",
            x,
            weights,
            (geometry.images, *geometry.size),
            Value(self.variable(op.name), one.result.columns, "sharded", "tile", one.result.dtype),
            kernel_size=geometry.kernel,
            stride=geometry.stride,
            padding=geometry.padding[::2],
            **self.conv_keywords(op, config),
            compute_config=self.compute_config(row),
        )

    def _pool(self, one: Call, x: Value) -> Value:
        geometry, memory = one.band.geometry, self.sharding(one.source)
        source = call("ttnn.to_memory_config", x.code, memory)
        code = pool_call(False, source, geometry, x.columns, padding=geometry.padding[::2], **self.pool_keywords())
        return Value(code, x.columns, "sharded")

    def _linear(self, op: Conv) -> Value:
        """That release's conv2d runs a 1x1 conv as a matmul too, but without the fidelity that it was given."""
        row, x, columns = self.rows[op.name], self.as_tiles(self.value(op.inputs[0])), padded(op.shape.c)
        assert row.dtype and row.weights_dtype
        weight = rounded_weight(op.dense_weight(), row.formats())
        weight, bias = padded_weights(weight, op.bias, x.columns, columns)
        code = call(
            "ttnn.linear",
            x.code,
            self.on_device(
                "weight", self.builder.array("weight", weight.permute(2, 3, 1, 0)), row.weights_dtype, "tile"
            ),
            bias=None if bias is None else self.on_device("bias", self.builder.array("bias", bias), "bfloat16", "tile"),
            dtype=named(row.dtype),
            compute_kernel_config=self.compute_config(row),
        )
        return self.steps([Step("relu")] * op.relu, Value(code, columns, "dram", "tile", row.dtype))

"""The network as a ttnn user would write it today: the baseline that ttport's plans are compared with."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..errors import InputError
from ..graph.graph import Graph
from ..graph.ops import AvgPool, Concat, Conv, ConvTranspose, Input, Map, MaxPool, Move, Op, Shape, Window
from ..hardware.targets import Target
from ..kernels.formats import with_formats
from ..kernels.registry import kernel_of, keys_of
from ..kernels.ttnn_conv.instruction import RELU, compute_config
from ..kernels.ttnn_pool.instruction import pool_call
from ..machine.placement import TILE, Grid, busy_counts, narrow, parts, sharded
from ..machine.windows import geometry_of
from ..plans.rows import Row
from ..program.calls import DEVICE, LAYOUTS, Named, Once, Variable, call, named
from ..program.program import Program
from ..rewrites import apply, folding, legal
from ..subject import Subject
from .emitter import MEMORY, Emitter, NoStockOp, Value, padded, padded_weights

# What people do by hand before they call ttnn. Transposed convs stay as they are: ttnn has an op for them.
_REWRITES = (
    legal.drop_empty,
    folding.fold_batch_norm,
    folding.fuse_relu,
    legal.split_large_pool,
    legal.broadcast_operands,
    legal.fold_constants,
    folding.fold_select_into_producer,
    folding.fold_select_into_user,
    legal.select_as_conv,
)
_TENSOR_SHARE = 0.7  # of L1. The rest is left for circular buffers.
_INPUT_SHARE = 0.1
_WAITING_SHARE = 0.2  # a larger tensor that waits in L1 pushes later ones down into the circular buffers
_HALO_GROWTH = 1.3


def auto_shard_baseline(ported: Subject) -> tuple[Graph, Program]:
    """The network in the formats of `ported`, with two exceptions that both make it faster.

    Where the plan has ttport's own conv, which always sums in float32, it has the preset's accumulation. And it has
    no float32 tensors: ttnn's element-wise ops abort the simulator on those.
    """
    if ported.planning.asks_for_sharding:
        raise InputError(
            "With --auto-shard ttnn chooses each sharding, so --set takes only number formats, and no --plan."
        )
    graph = ported.planning.traced
    for rewrite in _REWRITES:
        graph = apply(graph, rewrite)
    convs_last = sorted(ported.graph.layers, key=lambda op: isinstance(op, Conv))
    planned = {layer: op for op in convs_last for layer in op.covers} | {op.name: op for op in convs_last}
    rows = {}
    for op in graph.layers:
        twin = planned.get(op.name, op)
        row = ported.planning.rows.get(twin.name, Row()).formats()
        row = row.without("accumulate") if row.kernel and kernel_of(twin, row).exact_sums else row
        row = row.without("dtype", "accumulate") if row.dtype == "float32" else row
        like = twin if isinstance(op, ConvTranspose) else op
        row = Row(**{key: value for key, value in (row | Row(kernel="ttnn")).given().items() if key in keys_of(like)})
        like = like.unfused if isinstance(like, Conv) else like
        rows[op.name] = with_formats(like, row, ported.settings.preset, ported.target)
    return graph, auto_sharded(graph, rows, ported.target)


def auto_sharded(graph: Graph, rows: Mapping[str, Row], target: Target) -> Program:
    """Stock ops, sharded by ttnn. Only the number formats of `rows` count."""
    return _AutoShard(graph, rows, target).written()


class _AutoShard(Emitter):
    """A tensor stays where ttnn puts it, until an estimate says that the next layer needs the room."""

    release = "ttnn"

    def _bytes(self, shape: Shape, columns: int | None = None) -> int:
        """Per core, in the sharding that takes more."""
        target, columns = self.target, columns or padded(shape.c)
        grids = Grid("height", target.cores, 1), Grid("block", target.rows, target.columns)
        by_height, by_block = (sharded(grid, shape.pixels, columns).bytes for grid in grids)
        if columns < TILE * target.columns:
            return by_height * columns // padded(columns)
        return max(by_height, by_block)

    def _size(self, name: str) -> int:
        return self._bytes(self.graph[name].shape, self.value(name).columns)

    def _needs(self, op: Op) -> float:
        inputs, result = sum(map(self._size, set(op.inputs))), self._bytes(op.shape)
        if isinstance(op, ConvTranspose):
            return inputs + result + _HALO_GROWTH * self._bytes(op.shape, self.value(op.inputs[0]).columns)
        if isinstance(op, Window) and not (isinstance(op, Conv) and op.pointwise):
            halo = _HALO_GROWTH * inputs
            return halo + (max(inputs, result) if self._consumes(op) else inputs + result)
        return result + inputs * (2 if isinstance(op, Move) else 1)

    def _consumes(self, op: Op) -> bool:
        """Whether `op` may free its input. The result of a move can be a view of another tensor."""
        name = op.inputs[0]
        around = (self.graph[name], *self.graph.users[name])
        views = any(isinstance(other, Move) and not isinstance(other, Concat) for other in around)
        return name in self.live and self.graph.last_use(name, op) and not views

    def prepare(self, op: Op) -> None:
        room, order = _TENSOR_SHARE * self.target.l1_bytes - self._needs(op), self.graph.ops.index
        room -= sum(self._size(name) for name, x in self.given.items() if x.memory != "dram" and name not in op.inputs)
        self.memory = "l1" if room >= 0 else "dram"
        held = [name for name, x in self.live.items() if x.memory != "dram" and (room < 0 or name not in op.inputs)]
        for name in sorted(held, key=lambda name: order(self.graph.users[name][-1])):
            if self._size(name) <= min(room, _WAITING_SHARE * self.target.l1_bytes):
                room -= self._size(name)
            else:
                self.move(name, self.interleaved(self.live[name], memory="dram"))

    def input_form(self, op: Op) -> tuple[int, Named | Once]:
        """ttnn is slow to shard narrow pixels, so an image arrives sharded for its conv, as in Tenstorrent's ports."""
        first, *others = self.graph.users[op.name]
        if others or not isinstance(first, Conv) or first.pointwise or op.shape.c > TILE // 2:
            return super().input_form(op)
        grid = Grid("height", busy_counts(parts(first.shape.pixels, TILE), self.target.cores)[0], 1)
        placement = sharded(grid, op.shape.pixels, op.shape.c, "row_major")._replace(width=narrow(op.shape.c))
        if placement.bytes > _INPUT_SHARE * self.target.l1_bytes:
            return TILE // 2, MEMORY["dram"]
        return placement.width, self.sharding(placement)

    def give_back(self, op: Op) -> Variable:
        """A replayed trace needs its outputs to exist beforehand."""
        x = self.live[op.name]
        shape = call("ttnn.Shape", [1, 1, op.shape.pixels, x.columns])
        empty = call("ttnn.allocate_tensor_on_device", shape, named(x.dtype), LAYOUTS[x.layout], DEVICE, MEMORY["dram"])
        output = self.set_up("output", empty)
        self.emit(call("ttnn.to_memory_config", x.code, MEMORY["dram"], output_tensor=output))
        return output

    def cast(self, x: Value, dtype: str | None) -> Value:
        if dtype in (None, x.dtype):
            return x
        return replace(x, code=call("ttnn.typecast", x.code, named(dtype or "")), dtype=dtype or "")

    def window(self, op: Op) -> Value:
        if isinstance(op, ConvTranspose) or (isinstance(op, Conv) and not op.fused):
            return self._conv(op)
        if isinstance(op, MaxPool | AvgPool):
            return self._pool(op)
        raise NoStockOp("a conv with other layers fused into it" if isinstance(op, Conv) else op.kind)

    def _pool(self, op: MaxPool | AvgPool) -> Value:
        x, source = self.value(op.inputs[0]), self.graph[op.inputs[0]].shape
        dtype = self.rows[op.name].dtype or "bfloat16"
        code = pool_call(
            isinstance(op, AvgPool),
            x.code,
            geometry_of(op, source),
            x.columns,
            dtype=named(dtype),
            output_layout=LAYOUTS["tile"],
            deallocate_input=self._consumes(op),
            config_tensor_in_dram=True,
        )
        return Value(code, x.columns, "sharded", "tile", dtype)

    def _inherits(self, op: Conv | ConvTranspose) -> bool:
        """ttnn chooses a scheme only for an input that is not sharded. Between convs of one size, its choice stands."""
        source = self.graph[op.inputs[0]]
        while isinstance(source, Map):
            source = self.graph[source.inputs[0]]
        return isinstance(source, Input) or (isinstance(source, Conv) and source.shape.pixels == op.shape.pixels)

    def _block_h(self, op: Conv | ConvTranspose, columns: int, chosen: bool) -> int:
        """0 leaves it to ttnn, which can buffer a whole shard twice, with a copy of each pixel for each column of taps.

        Where it chooses the scheme itself it shortens the block too, but enough only for narrow results.
        """
        copies, room = 2 * op.weight.shape[3], (1 - _TENSOR_SHARE) * self.target.l1_bytes
        if copies * self._bytes(op.shape, columns) <= room * (2 if chosen and op.shape.c <= TILE else 1):
            return 0
        return TILE

    def _conv(self, op: Conv | ConvTranspose) -> Value:
        row, x, source = self.rows[op.name], self.value(op.inputs[0]), self.graph[op.inputs[0]].shape
        assert row.dtype and row.weights_dtype
        columns, in_l1 = padded(op.shape.c), self.memory == "l1"
        window: dict[str, Any] = {"kernel_size": tuple(op.weight.shape[2:]), "stride": op.stride}
        if isinstance(op, Conv):
            function, relu = "ttnn.conv2d", op.relu
            weight, bias = padded_weights(op.dense_weight(), op.bias, x.columns, columns)
            window |= {"padding": op.padding, "dilation": op.dilation}
            window |= {"slice_config": named("Conv2dL1FullSliceConfig")} if in_l1 else {}
        else:
            function, relu, (top, bottom, left, right) = "ttnn.conv_transpose2d", False, op.padding
            weight, bias = padded_weights(op.weight.transpose(0, 1), op.bias, x.columns, columns)
            weight = weight.transpose(0, 1).contiguous()
            window |= {"padding": (top, left), "output_padding": (top - bottom, left - right), "dilation": (1, 1)}
            window |= {"dram_slice_config": named("Conv2dL1FullSliceConfig")} if in_l1 else {}
        scheme = None
        if x.memory == "sharded" and in_l1 and self._inherits(op):
            scheme = call("scheme_of", x.code)
        elif op.inputs[0] in self.live and self.graph.last_use(op.inputs[0], op):
            self.move(op.inputs[0], self.interleaved(x))
            x = self.value(op.inputs[0])
        else:
            x = self.interleaved(x)
        weights = self.set_up("weights", self.on_host((weight, bias), "float32"))
        config = call(
            "ttnn.Conv2dConfig",
            weights_dtype=named(row.weights_dtype),
            activation=RELU if relu else None,
            shard_layout=scheme,
            reshard_if_not_optimal=True,
            act_block_h_override=self._block_h(op, x.columns, chosen=not scheme) if in_l1 else 0,
            deallocate_activation=self._consumes(op),
            config_tensors_in_dram=True,
        )
        return self.conv(
            function,
            x,
            weights,
            (source.n, source.h, source.w),
            Value(self.variable(op.name), columns, "sharded" if in_l1 else "dram", "tile", row.dtype),
            **window,
            dtype=named(row.dtype),
            conv_config=config,
            compute_config=compute_config(row.fidelity, row.accumulate),
        )

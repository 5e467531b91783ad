"""Writes down each action of the planner's machine as a ttnn call."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..emulator.weights import rounded_conv
from ..graph.graph import Graph
from ..graph.ops import Constant, Conv, Map, MaxPool, Op
from ..limits import POOL_WINDOW
from ..planner.calls import ConvCall, WindowCall
from ..planner.direct import DirectCall
from ..planner.jobs import Job
from ..planner.machine import Machine
from ..planner.memory import Buffer, Priced
from ..planner.placement import DRAM, TABLE_PAGE, Placement, parts, round_up
from ..planner.search import Choice
from ..planner.windows import Geometry, Slice
from ..plans.rows import Row
from ..targets import Target
from . import direct_kernel, direct_tables, direct_weights, elementwise
from .program import Code, Held, Line, Program, call
from .sources import data_kernel
from .tables import Tables

_L1_MARGIN = 32_768  # for what the estimates of ttnn's own ops may miss
_LAYOUTS = {"tile": Code("ttnn.TILE_LAYOUT"), "row_major": Code("ttnn.ROW_MAJOR_LAYOUT")}


def lower(
    graph: Graph, rows: Mapping[str, Row], choices: Sequence[Choice], target: Target, fill_l1: bool = True
) -> Program:
    """With `fill_l1`, tables and weights stay in whatever L1 no layer needs, and so cost no DRAM traffic."""
    lowering = Lowering(graph, rows, target)
    for choice in choices:
        lowering.layer = choice.job.op.name
        lowering.run(choice.job, choice.spill)
    spare = target.l1_bytes - _L1_MARGIN - max((choice.peak for choice in choices), default=0)
    return lowering.finish(spare if fill_l1 else 0)


class _Store(NamedTuple):
    """Pages that are written once and read for every frame."""

    layer: str
    variable: Code
    function: str
    pages: Tensor
    page_bytes: int
    traffic: int  # bytes read per frame

    def l1_bytes(self, target: Target) -> int:
        return round_up(parts(self.pages.nbytes // self.page_bytes, target.cores) * self.page_bytes, 64)


def _dtype(name: str) -> Code:
    return Code(f"ttnn.{name}")


def _variable(buffer: Buffer) -> Code:
    return Code(f"t{buffer.serial}" if buffer.serial >= 0 else f"given{-buffer.serial}")


def _folded_weight(op: Conv, row: Row, conv: ConvCall, fold: int) -> tuple[Tensor, Tensor | None]:
    """The weight and bias, padded to the shards' channels, with a shifted copy for each pixel of a fold."""
    weight = rounded_conv(op, row).dense_weight()
    spare_out, spare_in = conv.result.columns // fold - op.shape.c, conv.source.columns - weight.shape[1]
    shifts = [place * op.stride[1] for place in range(fold)]
    copies = [F.pad(weight, (shift, shifts[-1] - shift, 0, 0, 0, spare_in, 0, spare_out)) for shift in shifts]
    bias = None if op.bias is None else F.pad(op.bias, (0, spare_out)).repeat(fold).view(1, 1, 1, -1)
    return torch.cat(copies), bias


class Lowering(Machine):
    def __init__(self, graph: Graph, rows: Mapping[str, Row], target: Target) -> None:
        super().__init__(graph, rows, target)
        self.program = Program()
        self.tables = Tables(target)
        self._stores: dict[Code, _Store] = {}
        self._names: dict[object, Code] = {}
        self._scratch = 0
        for name, buffer in self.given.items():
            self.layer = name
            op, variable = graph[name], _variable(buffer)
            if not graph.users[name]:
                continue
            self.program.given[name] = self._describe(op, buffer)
            self._set_up(variable, self._empty(buffer))
            if isinstance(op, Constant):
                self._set_up(None, call("write", variable, [self._data("constant", op.value)], buffer.placement.width))
            else:
                self.program.inputs[name] = self.program.given[name]

    def finish(self, spare: int) -> Program:
        program, lines = self.program, []
        program.dram_bytes = round(self.cost.dram_bytes)
        for store in sorted(self._stores.values(), key=lambda store: store.l1_bytes(self.target) / store.traffic):
            in_l1 = store.l1_bytes(self.target) <= spare
            spare -= in_l1 * store.l1_bytes(self.target)
            program.dram_bytes += 0 if in_l1 else store.traffic
            code = call(store.function, Code("device"), self._data("pages", store.pages), in_l1)
            lines.append(Line(store.layer, f"{store.variable} = {code}"))
        program.setup[:0] = lines
        return program

    def _store(self, kind: str, pages: Tensor, function: str = "stored") -> Code:
        variable = Code(f"{kind}{len(self._stores)}")
        page_bytes = TABLE_PAGE if function == "stored_table" else pages[0].nbytes
        self._stores[variable] = _Store(self.layer, variable, function, pages, page_bytes, 0)
        return variable

    def _table(self, table: Tensor) -> Code:
        return self._store("table", table.unflatten(1, (self.target.rows, self.target.columns)), "stored_table")

    def _used(self, variable: Code, readers: int = 1) -> Code:
        store = self._stores[variable]
        self._stores[variable] = store._replace(traffic=store.traffic + readers * store.pages.nbytes)
        return variable

    def _describe(self, op: Op, buffer: Buffer) -> Held:
        return Held(_variable(buffer), op.shape, buffer.placement)

    def _data(self, kind: str, value: Tensor | str) -> Code:
        key = value if isinstance(value, str) else len(self.program.data)
        if key not in self._names:
            name = f"{kind}{len(self.program.data)}"
            self.program.data[name] = value
            self._names[key] = Code(f"data[{name!r}]")
        return self._names[key]

    def _set_up(self, variable: str | None, code: str) -> None:
        self.program.setup.append(Line(self.layer, f"{variable} = {code}" if variable else code))

    def _once(self, kind: str, code: Code) -> Code:
        """A variable that is set before the first frame."""
        if code not in self._names:
            self._names[code] = Code(f"{kind}{len(self._names)}")
            self._set_up(self._names[code], code)
        return self._names[code]

    def _emit(self, code: str, variable: str | None = None) -> None:
        self.program.frame.append(Line(self.layer, f"{variable} = {code}" if variable else code))

    def _launch(self, priced: Priced, circular_buffers: int) -> None:
        super()._launch(priced, circular_buffers)
        self._scratch = max(self._scratch, circular_buffers)

    def _emit_launch(self, code: str, result: str, variables: str | None = None) -> None:
        """A line that runs the programs launched since the last such line."""
        self._emit(code, variables)
        self.program.frame[-1] = self.program.frame[-1]._replace(writes=result, scratch=self._scratch)
        self._scratch = 0

    def _memory(self, placement: Placement) -> Code:
        shard, down, across = placement.grid
        grid = (down, across) if shard == "block" else down * across
        return self._once(
            "memory", call("sharding", shard, grid, (placement.height, placement.width), self.target.columns)
        )

    def _empty(self, buffer: Buffer) -> Code:
        placement, device = buffer.placement, Code("device")
        if placement.grid == DRAM:
            return call("dram_tensor", device, placement.height * placement.width, _dtype(placement.dtype))
        # ttnn takes no padding rows in a row-major width shard.
        pixels = (
            placement.height if (placement.grid.shard, placement.layout) == ("width", "row_major") else buffer.pixels
        )
        shape = call("ttnn.Shape", [1, 1, pixels, placement.columns])
        form = (_dtype(placement.dtype), _LAYOUTS[placement.layout], device, self._memory(placement))
        return call("ttnn.allocate_tensor_on_device", shape, *form)

    def each_slice(self, job: Job) -> Iterable[tuple[Slice, int]]:
        return [(part, 1) for part in job.slices]

    def on_allocate(self, buffer: Buffer) -> None:
        if buffer.placement.grid == DRAM and buffer.tensor in self.graph.outputs:
            self._set_up(_variable(buffer), self._empty(buffer))
        else:
            self._emit(self._empty(buffer), _variable(buffer))

    def on_free(self, buffer: Buffer) -> None:
        if buffer.placement.grid != DRAM or buffer.tensor not in self.graph.outputs:
            self._emit(call("ttnn.deallocate", _variable(buffer)))

    def on_copy(self, op: Op | None, sources: Sequence[Buffer], result: Buffer, pixels: range) -> None:
        shapes = [self.graph[source.tensor].shape for source in sources] if op else []
        placements = [source.placement for source in sources]
        key = (op, *placements, result.placement, pixels)
        if key not in self._names:
            self._names[key] = self._table(self.tables.copy(op, shapes, placements, result.placement, pixels))
        kernel, table = self._data("kernel", data_kernel("copy.cpp", self.target)), self._used(self._names[key], 2)
        code = call("copy", kernel, table, [_variable(source) for source in sources], _variable(result))
        self._emit_launch(code, _variable(result))

    def on_direct(self, op: Conv, conv: DirectCall, inputs: Sequence[Buffer], result: Buffer) -> None:
        row, target, grid = self.rows[op.name], self.target, conv.result.grid
        compute = direct_kernel.compute_kernel(op, conv, bool(row.approximate), target)
        kernels = tuple(self._data("kernel", text) for text in (data_kernel("conv_data.cpp", target), compute))
        channels = [self.graph[name].shape.c for name in op.sources]
        stream = direct_weights.weight_stream(op, rounded_conv(op, row).dense_weight(), channels, conv)
        given = [*map(self._table, direct_tables.tables(conv, result.placement, target)), self._store("stream", stream)]
        in_rows = (parts(grid.cores, target.columns), min(grid.cores, target.columns))
        code = call(
            "direct_conv",
            kernels,
            list(map(self._used, given)),
            [_variable(buffer) for buffer in inputs],
            _variable(result),
            shard=grid.shard,
            rectangle=(grid.down, grid.across) if grid.shard == "block" else in_rows,
            busy=target.cores if grid.shard == "block" else grid.cores,
            bands=conv.bands,
            buffers=conv.circular_buffers,
            weights_dtype=_dtype(conv.weights_dtype),
        )
        self._emit_launch(code, _variable(result))

    def on_map(self, op: Map | None, sources: Sequence[Buffer], result: Buffer) -> None:
        approximate = bool(op and self.rows[op.name].approximate)
        kernel = elementwise.kernel(op, approximate, [source.placement for source in sources], result.placement)
        operands = [_variable(source) for source in sources]
        code = call("elementwise", self._data("kernel", kernel.source), operands, _variable(result), kernel.wide)
        self._emit_launch(code, _variable(result))

    def on_window(self, job: Job, window: WindowCall, source: Buffer, result: Buffer, consume: bool) -> None:
        op, geometry, variable = job.op, window.geometry, _variable(result)
        if isinstance(op, Conv) and isinstance(window, ConvCall):
            self._conv(op, job.fold, window, _variable(source), variable, consume)
        else:
            code = call(
                "ttnn.max_pool2d" if isinstance(op, MaxPool) else "ttnn.avg_pool2d",
                _variable(source),
                geometry.images,
                *geometry.size,
                window.source.columns,
                kernel_size=geometry.kernel,
                stride=geometry.stride,
                padding=geometry.padding,
                **{"dilation": geometry.dilation} if isinstance(op, MaxPool) else self._averaging(geometry),
                dtype=_dtype(window.result.dtype),
                output_layout=_LAYOUTS[window.result.layout],
                deallocate_input=consume,
                reallocate_halo_output=False,
                config_tensor_in_dram=True,
            )
            self._emit_launch(code, variable, variable)
        self._emit(call("expect", variable, self._memory(window.result), _dtype(window.result.dtype)))

    def _averaging(self, geometry: Geometry) -> dict[str, Code]:
        """ttnn sums a large window in float32, and by default at a fidelity that not every chip can pair with that."""
        if math.prod(geometry.kernel) <= POOL_WINDOW:
            return {}
        fidelity = Code(f"ttnn.MathFidelity.{self.target.best_fidelity('fp32')}")
        config = call("ttnn.WormholeComputeKernelConfig", math_fidelity=fidelity, fp32_dest_acc_en=True)
        return {"compute_kernel_config": self._once("compute", config)}

    def _conv(self, op: Conv, fold: int, conv: ConvCall, source: Code, result: Code, consume: bool) -> None:
        geometry = conv.geometry
        key = (op, conv.subblock[1])
        if key not in self._names:
            weight, bias = _folded_weight(op, self.rows[op.name], conv, fold)
            self._names[key] = Code(f"weights{len(self._names)}")
            on_host = [None if x is None else call("ttnn.from_torch", self._data("weight", x)) for x in (weight, bias)]
            self._set_up(self._names[key], repr(on_host))
        weights = self._names[key]
        config = call(
            "ttnn.Conv2dConfig",
            shard_layout=Code(f"ttnn.TensorMemoryLayout.{conv.shard.upper()}_SHARDED"),
            act_block_h_override=0 if conv.is_matmul else conv.block_h * 32,
            weights_dtype=_dtype(conv.weights_dtype),
            activation=Code("ttnn.UnaryWithParam(ttnn.UnaryOpType.RELU)") if op.relu else None,
            enable_act_double_buffer=conv.double_buffer,
            enable_weights_double_buffer=conv.double_buffer,
            full_inner_dim=conv.shard == "block",
            deallocate_activation=consume,
            reallocate_halo_output=False,
            config_tensors_in_dram=True,
            enable_kernel_stride_folding=False,
        )
        compute = call(
            "ttnn.WormholeComputeKernelConfig",
            math_fidelity=Code(f"ttnn.MathFidelity.{conv.fidelity}"),
            fp32_dest_acc_en=conv.accumulate == "fp32",
            packer_l1_acc=conv.accumulate != "none",
        )
        code = call(
            "ttnn.conv2d",
            input_tensor=source,
            weight_tensor=Code(f"{weights}[0]"),
            bias_tensor=Code(f"{weights}[1]"),
            device=Code("device"),
            in_channels=conv.source.columns,
            out_channels=conv.result.columns,
            batch_size=geometry.images,
            input_height=geometry.size[0],
            input_width=geometry.size[1],
            kernel_size=geometry.kernel,
            stride=geometry.stride,
            padding=geometry.padding,
            dilation=geometry.dilation,
            dtype=_dtype(conv.result.dtype),
            conv_config=self._once("config", config),
            compute_config=self._once("compute", compute),
            slice_config=Code("ttnn.Conv2dL1FullSliceConfig"),
            return_weights_and_bias=True,
        )
        # The first frame prepares the weights on the device, where later frames find them.
        self._emit_launch(code, result, f"{result}, {weights}")

    def on_view(self, source: Buffer, result: Buffer) -> None:
        shape = (1, 1, result.pixels, result.placement.columns)
        self._emit(call("ttnn.experimental.view", _variable(source), shape), _variable(result))

    def on_result(self, op: Op, result: Buffer) -> None:
        self.program.frame[-1] = self.program.frame[-1]._replace(result=self._describe(op, result))

    def on_output(self, op: Op, result: Buffer) -> None:
        self.program.outputs[op.name] = self._describe(op, result)

"""How ttnn's conv2d runs a conv.

A narrow result would leave most of each tile empty, so several neighbouring pixels can be *folded* into one of a
wider window. Their results then lie side by side, and are seen as separate pixels again at no cost.
"""

from collections.abc import Iterator, Mapping
from itertools import product
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...arithmetic.conv import EmulatedConv
from ...arithmetic.weights import folded_weight, rounded_conv
from ...graph.graph import Evaluate
from ...graph.ops import Conv
from ...hardware.targets import Target
from ...machine.jobs import Job, Options
from ...machine.machine import Machine
from ...machine.memory import Buffer
from ...machine.placement import TILE, Grid, busy_counts, narrow, parts, sharded
from ...machine.windows import Geometry, Slice, window_slices
from ...plans.rows import Row
from ...program.builder import Builder, variable
from ...program.calls import Variable
from ...program.instructions import OnHost, View
from ..halo.kernel import WindowKernel, halo_input
from ..sliced import SHARDS, layouts_for, most_across
from .call import ConvCall
from .instruction import RunConv

_FOLDS = (1, 2, 4, 8)
_LONGEST_SUM = 4096


def _folds(op: Conv, options: Options) -> list[int]:
    if op.dilation[1] > 1 or options.dtype != "bfloat16":
        return [1]
    # Folding pays only while the result is narrow.
    widest = 8 * TILE if options.row.fold else 4 * TILE
    return [1, *(fold for fold in _FOLDS[1:] if op.shape.w % fold == 0 and TILE <= fold * narrow(op.shape.c) <= widest)]


def _blocks(op: Conv, options: Options, tiles: int, fold: int) -> list[tuple[int, bool]]:
    """The tiles of a block, out of a core's `tiles`, and whether it has two buffers."""
    sizes = [size for size in range(1, tiles + 1) if tiles % size == 0]
    if op.pointwise:
        return [(tiles if fold == 1 else max(size for size in sizes if size <= 8), True)]
    pixels = {size * TILE * fold: size for size in sizes}
    promising = [count for count, size in pixels.items() if size <= 16 or size == tiles]
    chosen = (pixels[count] for count in options.choose("act_block_h", list(pixels), promising))
    return list(product(chosen, options.choose("double_buffer", (True, False))))


def _call(options: Options, geometry: Geometry, grid: Grid, fold: int, tiles: int, double_buffer: bool) -> ConvCall:
    op, row, inputs = options.op, options.row, options.source
    assert isinstance(op, Conv) and row.weights_dtype and row.fidelity and row.accumulate
    channels = op.shape.c if fold == 1 else fold * narrow(op.shape.c)
    result = sharded(grid, geometry.pixels_out, channels, "tile", options.dtype)
    if op.pointwise and fold == 1 and grid.shard != "width":
        source = sharded(grid, geometry.pixels_in, inputs.c)
    else:
        across = busy_counts(parts(inputs.c, TILE), most_across(grid.shard, options.target))[0]
        source = halo_input(grid._replace(across=across), geometry, inputs)
        if grid.shard == "height":
            source = source._replace(width=narrow(inputs.c))
    # A shorter last slice takes the nearest block that divides it.
    block = max(size for size in range(1, tiles + 1) if result.height // TILE % size == 0)
    return ConvCall(geometry, source, result, block, double_buffer, row.weights_dtype, row.fidelity, row.accumulate)


def _folded_weight(op: Conv, row: Row, conv: ConvCall, fold: int) -> tuple[Tensor, Tensor | None]:
    """The weight and bias, padded to the shards' channels, with a shifted copy for each pixel of a fold."""
    weight = rounded_conv(op, row).dense_weight()
    weight = F.pad(weight, (0, 0, 0, 0, 0, conv.source.columns - weight.shape[1]))
    weight, bias = folded_weight(weight, op.bias, fold, conv.result.columns // fold, op.stride[1])
    return weight, None if bias is None else bias.view(1, 1, 1, -1)


class TtnnConvKernel(WindowKernel):
    name = "ttnn conv"
    ops = (Conv,)
    family = "ttnn"

    def keys(self, op: Conv) -> set[str]:
        # ttnn runs a pointwise conv as a matmul, whose blocks it chooses itself.
        blocks = set() if op.pointwise else {"act_block_h", "double_buffer"}
        return super().keys(op) | {"kernel", "dtype", "weights_dtype", "fidelity", "accumulate", "fold"} | blocks

    def refusal(self, op: Conv, row: Row, target: Target) -> str | None:
        return "for a conv with a concat, an activation or a shuffle fused into it" if op.fused else None

    def formats(self, op: Conv) -> Row:
        # With few output channels one core sums a whole window, and so long a sum in bfloat16 is 3% off.
        return Row(accumulate="fp32" if op.weight[0].numel() > _LONGEST_SUM and op.shape.c <= 64 else None)

    def across(self, options: Options, shard: str) -> list[int]:
        op, counts, inputs = options.op, super().across(options, shard), options.source.c
        assert isinstance(op, Conv)
        if shard == "width":
            return counts[:1] if inputs > TILE else []
        # A narrow input has a single column of cores, and no use for more.
        if inputs <= TILE // 2:
            return []
        of_input = busy_counts(parts(inputs, TILE), most_across(shard, options.target))
        return sorted({*counts, *of_input}) if op.pointwise else counts[:1]

    def jobs(self, options: Options, slices: int) -> Iterator[Job]:
        op = options.op
        assert isinstance(op, Conv)
        own = window_slices(op, options.source, slices)
        geometries = {part.geometry for part in own if part.geometry}
        for fold in options.choose("fold", _folds(op, options)):
            pixels = len(own[0].writes) // fold
            forms = (layouts_for(options.dtype), SHARDS) if fold == 1 else (("row_major",), ("height",))
            for grid, keys in self.placings(options, pixels, slices, *forms):
                for tiles, double in _blocks(op, options, parts(pixels, grid.down * TILE), fold):
                    calls = {one: _call(options, one.folded(fold), grid, fold, tiles, double) for one in geometries}
                    blocks = {} if op.pointwise else {"act_block_h": tiles * TILE * fold, "double_buffer": double}
                    yield Job(op, {**keys, **blocks, "fold": fold}, grid, own, self.run, calls)

    def compute(self, machine: Machine, job: Job, part: Slice) -> Buffer:
        result, fold = super().compute(machine, job, part), job.keys["fold"]
        if fold == 1:
            return result
        rows = machine.converted(result, "row_major")
        unfolded = rows.placement._replace(height=rows.placement.height * fold, width=rows.placement.width // fold)
        machine.emit(lambda _: View(tensor=variable(rows), pixels=len(part.writes), placement=unfolded))
        return machine.renamed(rows, job.op.name, len(part.writes), unfolded)

    def instruction(self, builder: Builder, machine: Machine, job: Job, **fields: Any) -> RunConv:
        op, conv = job.op, fields["window"]
        assert isinstance(op, Conv)

        def set_up() -> Variable:
            tensors = _folded_weight(op, machine.rows[op.name], conv, job.keys["fold"])
            weights = Variable(f"weights{len(builder.program.data)}")
            arrays = tuple(None if x is None else builder.array("weight", x) for x in tensors)
            builder.set_up(OnHost(tensors=weights, arrays=arrays))
            return weights

        # ttnn lays the weights out for one width of subblock, which a shorter last slice may not have.
        return RunConv(**fields, weights=builder.once((op, conv.subblock[1]), set_up), relu=op.relu)

    def emulated(self, op: Conv, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
        return EmulatedConv(op, row, self.exact_sums)

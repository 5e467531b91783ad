"""How the direct conv runs a conv, with whatever is fused into it."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import ClassVar

from torch import Tensor

from ...arithmetic.conv import EmulatedConv
from ...arithmetic.weights import folded_weight, rounded_conv
from ...errors import InputError
from ...graph.graph import Evaluate
from ...graph.ops import Conv, Shape, Step
from ...hardware.targets import Target
from ...machine.jobs import Job
from ...machine.machine import Machine
from ...machine.memory import Buffer, DoesNotFit
from ...machine.placement import TILE, Grid, Placement, in_dram, parts
from ...machine.windows import geometry_of
from ...plans.rows import Row
from ...program.builder import Builder, variable
from ..activations.emulation import emulated_steps
from ..activations.functions import activation_keys, function
from ..bands.choosing import banding, best_banding, share_of
from ..bands.frame import Bands
from ..bands.instruction import RESULTS, WEIGHTS, buffer_formats
from ..bands.kernel import BandKernel
from ..bands.streams import Stream
from ..sources import data_kernel
from . import selftest
from .compute import compute_kernel, compute_of
from .fusions import fuse_activation, fuse_concat, fuse_shuffle
from .instruction import RunDirectConv
from .layout import FACE, LONGEST_PLANE, STRIP_ROW, DirectCall
from .tables import table
from .weights import weight_stream, within_reach

_EARLY_PAGES = (5, 9, 18, 36, 72, 144)
_MOST_TAPS = 121
_WIDEST_PACKED = 2048  # channels
_WIDEST_FOLD = 2048  # input channels of all its pixels


def _weight_bytes(op: Conv, dtype: str | None, outputs: int) -> int:
    return (
        (op.reach or op.weight.shape[1] * op.groups)
        * math.prod(op.kernel)
        * outputs
        * (2 if dtype == "bfloat16" else 1)
    )


def _fold(machine: Machine, op: Conv, band: int) -> int:
    """How many pixels of a narrow output are computed as one, which then goes to the host without padding."""
    fold = TILE >> (op.shape.c - 1).bit_length()
    if machine.rows[op.name].input_dtype == "bfloat8_b":
        return 1
    if fold < 2 or machine.graph.users[op.name] or not op.pointwise or op.sources != op.inputs or op.spread != (1, 1):
        return 1
    channels = sum(machine.held(name).placement.columns for name in op.inputs)
    return fold if band % fold == op.shape.pixels % fold == 0 and fold * channels <= _WIDEST_FOLD else 1


@lru_cache(1 << 15)
def _weights_of(whole: DirectCall) -> tuple[int, float, Placement]:
    """Their pages, the clocks that each takes to arrive, and the tensor that would hold them on every core."""
    (pages, size), everywhere = whole.pages, Grid("height", whole.target.cores, 1)
    return pages, whole.page_clocks, Placement(everywhere, parts(pages * size, 2 * TILE), TILE, "row_major", "bfloat16")


def _with_early_weights(machine: Machine, op: Conv, whole: DirectCall) -> tuple[DirectCall, Buffer | None]:
    """As many pages come early as the layer before has time for, if it has room for all of them."""
    carrier, (pages, page_clocks, placement) = machine.carrier, _weights_of(whole)
    if not carrier or not (early := machine.allocate_early(f"{op.name}'s weights", placement)):
        return whole, None
    # Only a few counts occur, so that the search prices few calls.
    wanted = max(count for count in _EARLY_PAGES if count <= max(carrier.spare_clocks / page_clocks, _EARLY_PAGES[0]))
    return replace(whole, early_pages=min(pages, wanted)), early


def _instruction(
    machine: Machine,
    op: Conv,
    conv: DirectCall,
    inputs: list[Buffer],
    result: Buffer,
    early: Buffer | None,
    builder: Builder,
) -> RunDirectConv:
    row, fold = machine.rows[op.name], conv.geometry.stride[1] // op.stride[1]
    compute = compute_of(op, conv, bool(row.approximate))
    rounded, bias = rounded_conv(op.unspread, row), op.bias
    weight = within_reach(rounded.weight, rounded.groups, conv.reach) if conv.reach else rounded.dense_weight()
    if fold > 1:
        weight, bias = folded_weight(weight, bias, fold, TILE // fold, step=1)
    stream = weight_stream(weight, bias, [conv.reach or machine.graph[name].shape.c for name in op.sources], conv)
    stored, (pages, _) = builder.read(builder.store(stream), conv.streams // conv.grid.across), conv.pages
    weights = Stream(stored, conv.grid, pages, 0, pages, early and variable(early), conv.page_clocks)
    return RunDirectConv(
        writes=variable(result),
        inputs=tuple(map(variable, inputs)),
        table=builder.read(builder.store(table(conv, op.shape.w), is_table=True)),
        weights=weights,
        spare_clocks=banding(replace(conv, early_pages=pages), conv.bands.pixels).spare_clocks,
        formats=buffer_formats(conv.circular_buffers, {RESULTS: conv.result.dtype, WEIGHTS: conv.weights_dtype}),
        grid=conv.grid,
        columns=conv.target.columns,
        bands=conv.bands.number,
        buffers=conv.circular_buffers,
        compute=compute,
        data_source=builder.source(data_kernel("bands/data.cpp", conv.target)),
        compute_source=builder.source(compute_kernel(compute)),
    )


def _fused(op: Conv, row: Row, plain: EmulatedConv, *inputs: Tensor) -> Tensor:
    x, operands = op.joined(inputs)
    return op.spread_out(emulated_steps(op.steps, row, True, plain.unrounded(x), *operands))


class DirectConvKernel(BandKernel):
    name = "conv"
    ops = (Conv,)
    allowed: ClassVar = BandKernel.allowed | {
        "dtype": ("bfloat16", "float32"),
        "weights_dtype": ("bfloat8_b", "bfloat16"),
        "accumulate": ("fp32",),
        "fold": (),
        "double_buffer": (),
    }
    exact_sums = has_weights = True
    early_fusions = (fuse_concat,)
    late_fusions = (fuse_shuffle, fuse_activation)
    make_case = staticmethod(selftest.make_case)

    def keys(self, op: Conv) -> set[str]:
        own = {"kernel", "dtype", "input_dtype", "weights_dtype", "fidelity", "accumulate", "act_block_h"}
        return super().keys(op) | own | activation_keys(op.steps)

    def refusal(self, op: Conv, row: Row, target: Target) -> str | None:
        if refused := super().refusal(op, row, target):
            return refused
        channels, taps = op.weight.shape[1] * op.groups, math.prod(op.kernel)
        gathered = channels * op.stride[1]
        if row.input_dtype == "bfloat8_b" and (channels % FACE or gathered > _WIDEST_PACKED):
            return "with input_dtype = bfloat8_b, which needs whole groups of 16 channels"
        across = int((row.grid or "").partition("x")[2] or target.columns) if row.shard != "height" else 1
        weight_bytes = _weight_bytes(
            op, row.weights_dtype, TILE * parts(op.shape.c, TILE * across) * math.prod(op.spread)
        )
        # A core holds all of its weights at once. One that is asked for by name may try to.
        if (weight_bytes > target.l1_bytes * 0.45 and not row.kernel) or taps > _MOST_TAPS:
            return "for so large a weight"
        odd = op.stride[1] > 1 and op.stride[1] % 2
        return "for this stride" if (odd and (channels <= 8 or op.fused)) or gathered > 16_000 else None

    def formats(self, op: Conv) -> Row:
        return Row(accumulate="fp32")

    def can_raise(self, op: Conv, change: Row, target: Target) -> bool:
        """No sharding leaves a core the weights of less than one tile of output channels."""
        return (
            not change.weights_dtype
            or _weight_bytes(op, "bfloat16", TILE * math.prod(op.spread)) <= target.l1_bytes * 0.6
        )

    def computed(self, op: Conv) -> Shape:
        return op.unspread.shape._replace(c=op.shape.c)

    def launch(self, machine: Machine, job: Job, inputs: list[Buffer], shards: Placement | None) -> Buffer:
        op, target, row = job.op, machine.target, machine.rows[job.op.name]
        assert isinstance(op, Conv) and row.weights_dtype and row.fidelity
        geometry = geometry_of(op, machine.graph[op.inputs[0]].shape)
        share, sources = share_of(self.computed(op), job.grid.down), [x.placement for x in inputs[: len(op.sources)]]
        if op.pointwise:
            geometry = geometry._replace(images=1, size=(1, geometry.pixels_in))
        placement = seen = shards or machine.dram_placement(op.name, machine.dtypes[op.name])
        if (fold := 1 if shards else _fold(machine, op, math.gcd(share, row.act_block_h or 0))) > 1:
            placement, geometry = in_dram(op.shape, TILE // fold, placement.dtype), geometry.folded(fold)
            seen = placement._replace(height=placement.height // fold, width=TILE)
        width = parts(op.shape.c, TILE * job.grid.across) * TILE
        whole = DirectCall(
            bands=Bands(geometry, share // fold, share // fold, even=any(x.width < FACE for x in sources)),
            grid=job.grid,
            target=target,
            sources=tuple(sources),
            reach=op.reach if op.reach and width % op.reach == 0 and op.spread == (1, 1) else 0,
            residual=inputs[-1].placement if op.sources != op.inputs else None,
            gated=Step("mul") in op.steps,
            result=seen,
            width=width,
            spread=op.spread,
            bias=op.bias is not None,
            packed=row.input_dtype == "bfloat8_b",
            weights_dtype=row.weights_dtype,
            fidelity=row.fidelity,
            instructions=sum(function(step, bool(row.approximate)).instructions for step in op.activation),
        )
        if whole.packed and any(machine.graph[name].shape.c % FACE for name in op.sources):
            raise InputError(f"{op.name}: input_dtype = bfloat8_b needs whole groups of 16 channels in each input.")
        whole, early = _with_early_weights(machine, op, whole)
        result = machine.allocate(op.name, op.shape.pixels, placement)
        room = target.l1_bytes - machine.depth
        if row.act_block_h:
            chosen = banding(whole, row.act_block_h // fold)
            if not chosen.call.possible:
                raise DoesNotFit(max(chosen.call.plane - LONGEST_PLANE, 1) * STRIP_ROW, machine.in_l1)
        else:
            chosen = best_banding(whole, room, room - machine.for_weights)
        machine.settled = {"act_block_h": row.act_block_h or chosen.call.bands.pixels * fold}
        machine.launch(chosen.priced, chosen.buffers, chosen.hoped_clocks(chosen.call.late_clocks))
        machine.emit(partial(_instruction, machine, op, chosen.call, inputs, result, early))
        if early:
            machine.free(early)
        return result

    def emulated(self, op: Conv, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
        plain = EmulatedConv(op.unfused, row, self.exact_sums)
        return partial(_fused, op, row, plain) if op.fused else plain

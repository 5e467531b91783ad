"""How the direct conv runs a conv, with whatever is fused into it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from torch import Tensor

from ...arithmetic.conv import EmulatedConv
from ...arithmetic.weights import rounded_conv
from ...graph.graph import Evaluate
from ...graph.ops import Conv
from ...hardware.targets import Target
from ...machine.jobs import Job, Options, grids
from ...machine.machine import Machine
from ...machine.memory import Buffer, DoesNotFit
from ...machine.placement import DRAM, TILE, Grid, busy_counts, parts, round_up, sharded
from ...machine.windows import window_slices
from ...plans.rows import Row
from ...program.builder import Builder, variable
from ..activations.emulation import emulated_steps
from ..activations.functions import activation_keys, function
from ..kernel import Kernel
from ..sliced import SHARDS, most_across
from ..sources import data_kernel
from . import selftest
from .bands import banding, best_banding
from .compute import compute_kernel, compute_of
from .fusions import fuse_activation, fuse_concat
from .instruction import RunDirectConv
from .layout import LONGEST_PLANE, STRIP_ROW, DirectCall
from .tables import tables
from .weights import weight_stream

# What it allows of the keys that it cannot take in full.
_ALLOWED = {
    "dtype": ("bfloat16",),
    "weights_dtype": ("bfloat8_b", "bfloat16"),
    "accumulate": ("fp32",),
    "layout": ("row_major",),
    "slices": (0, 1),
    "fold": (),
    "double_buffer": (),
}
_MOST_TAPS = 121
_PREFETCH_SHARE = 0.08  # of L1


def _weight_bytes(op: Conv, dtype: str | None, outputs: int) -> int:
    return op.weight.shape[1] * op.groups * math.prod(op.kernel) * outputs * (2 if dtype == "bfloat16" else 1)


def _as_rows(machine: Machine, name: str, op: Conv, to_dram: bool) -> Buffer:
    """The tensor as the kernel reads it, wherever it lies."""
    buffer, shape, target = machine.held(name), machine.graph[name].shape, machine.target
    if buffer.placement.grid == DRAM:
        grid = Grid("height", busy_counts(parts(shape.pixels, TILE), target.cores)[0], 1)
        in_l1 = sharded(grid, shape.pixels, shape.c, "row_major")._replace(width=buffer.placement.width)
        # Bands overlap, so a small tensor comes out of DRAM once, before they read it.
        overlaps = op.kernel[0] > op.stride[0] and not to_dram
        if buffer.placement.dtype == "float32" or (overlaps and in_l1.bytes <= target.l1_bytes * _PREFETCH_SHARE):
            return machine.fetch(name, range(shape.pixels), in_l1, "row_major", "bfloat16")
    else:
        machine.live[name] = machine.converted(buffer, "row_major", "bfloat16")
    if to_dram:
        machine.to_dram(name)
    return machine.held(name)


def _instruction(
    machine: Machine, op: Conv, conv: DirectCall, inputs: list[Buffer], result: Buffer, builder: Builder
) -> RunDirectConv:
    row, target = machine.rows[op.name], machine.target
    compute = compute_of(op, conv, bool(row.approximate), target)
    channels = [machine.graph[name].shape.c for name in op.sources]
    gathers, scatters = (builder.store(table, is_table=True) for table in tables(conv, result.placement, target))
    weights = builder.store(weight_stream(op, rounded_conv(op, row).dense_weight(), channels, conv))
    return RunDirectConv(
        writes=variable(result),
        inputs=tuple(map(variable, inputs)),
        gathers=builder.read(gathers),
        scatters=builder.read(scatters),
        weights=builder.read(weights),
        weights_dtype=conv.weights_dtype,
        grid=conv.result.grid,
        bands=conv.bands,
        buffers=conv.circular_buffers,
        compute=compute,
        data_source=builder.source(data_kernel("direct_conv/data.cpp", target)),
        compute_source=builder.source(compute_kernel(compute)),
    )


def _fused(op: Conv, row: Row, plain: EmulatedConv, *inputs: Tensor) -> Tensor:
    x, operands = op.joined(inputs)
    return emulated_steps(op.steps, row, True, plain.unrounded(x), *operands)


class DirectConvKernel(Kernel):
    name = "conv"
    ops = (Conv,)
    family = "direct"
    stand_in = "ttnn"
    exact_sums = True
    sizes_its_blocks = True
    early_fusions = (fuse_concat,)
    late_fusions = (fuse_activation,)
    make_case = staticmethod(selftest.make_case)

    def keys(self, op: Conv) -> set[str]:
        own = {"kernel", "dtype", "weights_dtype", "fidelity", "accumulate", "act_block_h"}
        return super().keys(op) | own | activation_keys(op.steps)

    def runs_on(self, target: Target) -> bool:
        return target.arch == "wormhole_b0"

    def refusal(self, op: Conv, row: Row, target: Target) -> str | None:
        for key, value in row.given().items():
            if value not in _ALLOWED.get(key, (value,)):
                return f"with {key} = {value}"
        channels, taps = op.weight.shape[1] * op.groups, math.prod(op.kernel)
        across = int((row.grid or "").partition("x")[2] or target.columns) if row.shard != "height" else 1
        weight_bytes = _weight_bytes(op, row.weights_dtype, TILE * parts(op.shape.c, TILE * across))
        # A core holds all of its weights at once. One that is asked for by name may try to.
        if (weight_bytes > target.l1_bytes * 0.45 and not row.kernel) or taps > _MOST_TAPS:
            return "for so large a weight"
        odd = op.stride[1] > 1 and op.stride[1] % 2
        return "for this stride" if (odd and (channels <= 8 or op.fused)) or channels * op.stride[1] > 16_000 else None

    def suits(self, op: Conv) -> bool:
        """It writes pixels of at least a tile's width."""
        return op.shape.c > TILE // 2

    def formats(self, op: Conv) -> Row:
        return Row(accumulate="fp32")

    def can_raise(self, op: Conv, change: Row, target: Target) -> bool:
        """No sharding leaves a core the weights of less than one tile of output channels."""
        return not change.weights_dtype or _weight_bytes(op, "bfloat16", TILE) <= target.l1_bytes * 0.6

    def jobs(self, options: Options, slices: int) -> Iterator[Job]:
        op, target = options.op, options.target
        assert isinstance(op, Conv)
        pixels, by_shard = op.shape.pixels, {}
        (whole,) = window_slices(op, options.source, 0)
        if op.pointwise and whole.geometry:
            whole = whole._replace(geometry=whole.geometry._replace(images=1, size=(1, pixels)))
        for shard in SHARDS:
            across = busy_counts(parts(op.shape.c, TILE), most_across(shard, target))
            if valid := grids(shard, pixels, across, target):
                # Shares of whole rows have no empty positions, and those of whole tiles suit the other kernels.
                coarser = (grids(shard, parts(pixels, unit), across, target)[:1] for unit in (op.shape.w, TILE))
                promising = [valid[0], *(grid for some in coarser for grid in some if grid in valid)]
                by_shard[shard] = valid, [grid for grid in promising if grid.cores * 1.3 > valid[0].cores]
        for grid in options.choose_grids(by_shard):
            if options.allows("act_block_h", round_up(parts(pixels, grid.down), TILE)):
                yield Job(op, {"shard": grid.shard, "grid": grid.label, "slices": slices}, grid, [whole], self.run)

    def run(self, machine: Machine, job: Job) -> Buffer:
        op, target, to_dram = job.op, machine.target, bool(job.keys["slices"])
        row, pixels, geometry = machine.rows[op.name], op.shape.pixels, job.slices[0].geometry
        assert isinstance(op, Conv) and row.weights_dtype and row.fidelity and geometry
        held = {name: _as_rows(machine, name, op, to_dram) for name in dict.fromkeys(op.inputs)}
        shares = sharded(job.grid, pixels, op.shape.c, "row_major")._replace(height=parts(pixels, job.grid.down))
        result = machine.allocate(op.name, pixels, machine.dram_placement(op.name, "bfloat16") if to_dram else shares)
        whole = DirectCall(
            geometry=geometry,
            sources=tuple(held[name].placement for name in op.sources),
            residual=held[op.inputs[-1]].placement if op.sources != op.inputs else None,
            result=shares,
            to_dram=to_dram,
            band=shares.height,
            bias=op.bias is not None,
            weights_dtype=row.weights_dtype,
            fidelity=row.fidelity,
            instructions=sum(function(step, bool(row.approximate)).instructions for step in op.activation),
        )
        room = target.l1_bytes - machine.depth
        if row.act_block_h:
            conv, buffers, priced = banding(whole, row.act_block_h, target)
            if not conv.possible:
                raise DoesNotFit(max(conv.frame.plane - LONGEST_PLANE, 1) * STRIP_ROW, machine.in_l1)
        else:
            conv, buffers, priced = best_banding(whole, target, room, room - machine.for_weights)
        machine.settled = {"act_block_h": row.act_block_h or conv.band}
        machine.launch(priced, buffers)
        machine.emit(partial(_instruction, machine, op, conv, [held[name] for name in op.inputs], result))
        for name, buffer in held.items():
            if buffer != machine.held(name):
                machine.free(buffer)
        return result

    def emulated(self, op: Conv, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
        plain = EmulatedConv(replace(op, inputs=op.inputs[:1], steps=()), row, self.exact_sums)
        return partial(_fused, op, row, plain) if op.fused else plain

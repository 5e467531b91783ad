"""How ttnn's conv and pools use memory: they make their halo and their result themselves."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...graph.ops import Shape
from ...hardware.targets import Target
from ...machine.cost import Priced, priced
from ...machine.jobs import Job
from ...machine.machine import Machine
from ...machine.memory import Buffer, DoesNotFit
from ...machine.placement import TILE, Grid, Placement, sharded
from ...machine.windows import Geometry, Slice
from ...program.builder import Builder, variable
from ...program.calls import Do, Statement, Variable, call, named
from ...program.chip import Chip, Fault
from ...program.instructions import memory_config
from ...program.program import Instruction
from ..sliced import SlicedKernel
from .call import WindowCall


@lru_cache(1 << 15)
def _priced(window: WindowCall, target: Target) -> Priced:
    return priced(target, window.work, *([] if window.is_matmul else [window.halo_work]))


@lru_cache(1 << 15)
def _adapted(window: WindowCall, source: Placement) -> WindowCall:
    return replace(window, source=source)


def halo_input(grid: Grid, geometry: Geometry, source: Shape) -> Placement:
    return sharded(grid, geometry.pixels_in, source.c, "tile" if grid.shard == "width" else "row_major")


@dataclass(frozen=True, kw_only=True)
class RunWindow(Instruction):
    writes: Variable
    source: Variable
    consumes: bool  # it frees its source
    window: WindowCall
    columns: int  # of the chip's cores

    def op_call(self) -> Do:
        raise NotImplementedError

    def on_images(self, chip: Chip, padded: Tensor, unwritten: Tensor) -> tuple[Tensor, Tensor]:
        """The result for padded NCHW images, and where it comes of values that nothing wrote."""
        raise NotImplementedError

    @property
    def pad_value(self) -> float:
        return 0

    def statements(self) -> Sequence[Statement]:
        result = self.window.result
        expected = call("expect", self.writes, memory_config(result, self.columns), named(result.dtype))
        return [self.op_call(), Do(expected)]

    def interpret(self, chip: Chip) -> None:
        source, geometry = chip[self.source], self.window.geometry
        if source.placement != self.window.source:
            raise Fault(f"an op that was planned for {self.window.source} was given {source.placement}")
        values, written = (
            x[: geometry.pixels_in].view(geometry.images, *geometry.size, -1).permute(0, 3, 1, 2)
            for x in source.matrix()
        )
        sides = (*geometry.padding[2:], *geometry.padding[:2])
        padded = F.pad(values, sides, value=self.pad_value), F.pad((~written).float(), sides)
        result, unwritten = (x.permute(0, 2, 3, 1).flatten(0, 2) for x in self.on_images(chip, *padded))
        if self.consumes:
            chip.free(self.source)
        chip.allocate(self.writes, self.window.result).store(result, (unwritten == 0).expand_as(result))


class WindowKernel(SlicedKernel):
    @abstractmethod
    def instruction(self, builder: Builder, machine: Machine, job: Job, **fields: Any) -> RunWindow:
        """`fields` are those of `RunWindow`."""

    def compute(self, machine: Machine, job: Job, part: Slice) -> Buffer:
        op, window = job.op, job.calls[part.geometry]
        want, have = window.source, machine.held(op.inputs[0]).placement
        # The halo takes any split of the pixels over the right cores, in either layout.
        if not window.is_matmul and (have.grid, have.width) == (want.grid, want.width) and have.height % TILE == 0:
            want = want._replace(height=have.height)
        layout = "tile" if want.layout == "tile" else None
        source = machine.fetch(op.inputs[0], part.reads, want, layout, "bfloat16" if have.dtype == "float32" else None)
        window, consumes = _adapted(window, source.placement), machine.take(source, op)
        if window.is_matmul:
            scratch = source if consumes else None
        else:
            if window.overflow:
                raise DoesNotFit(window.overflow, machine.in_l1)
            scratch = machine.reserve(f"{op.name} (halo)", 0, window.halo)
            machine.launch(Priced(), window.halo_buffers)
            if consumes:
                machine.release(source)
        result = machine.reserve(op.name, window.geometry.pixels_out, window.result)
        machine.launch(_priced(window, machine.target), window.buffers)

        def write(builder: Builder) -> RunWindow:
            tensors = {"writes": variable(result), "source": variable(source), "consumes": consumes}
            return self.instruction(builder, machine, job, **tensors, window=window, columns=machine.target.columns)

        machine.emit(write)
        if scratch:
            machine.release(scratch)
        return result

"""The instructions that belong to no kernel: making, filling and freeing tensors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from ..hardware.pages import bfloat16_bits, laid_out
from ..machine.placement import DRAM, Placement
from .calls import DEVICE, LAYOUTS, Data, Do, Once, Statement, Variable, call, named
from .chip import WRITTEN, Chip, Fault, Shards
from .program import Instruction


def memory_config(placement: Placement, columns: int) -> Once:
    """The chip has `columns` cores in a row."""
    shard, down, across = placement.grid
    grid = (down, across) if shard == "block" else down * across
    shard = "height" if shard == "packed" else shard
    return Once("memory", call("sharding", shard, grid, (placement.height, placement.width), columns))


def upload(tensor: Shards, image: np.ndarray) -> None:
    placement = tensor.placement
    values = image if placement.dtype == "float32" else bfloat16_bits(image)
    tensor.on(None)[:] = laid_out(values, placement.width, placement.height * placement.width).view(np.uint8)
    tensor.cells |= WRITTEN


@dataclass(frozen=True, kw_only=True)
class Allocate(Instruction):
    tensor: Variable
    pixels: int
    placement: Placement
    columns: int  # of the chip's cores

    def statements(self) -> Sequence[Statement]:
        placement, dtype = self.placement, named(self.placement.dtype)
        if placement.grid == DRAM:
            return [Do(call("dram_tensor", DEVICE, placement.height * placement.width, dtype), (self.tensor,))]
        # ttnn takes no padding rows in a row-major width shard.
        rows = placement.height if (placement.grid.shard, placement.layout) == ("width", "row_major") else self.pixels
        matrix = [rows, placement.columns]
        if placement.grid.shard == "packed":
            matrix = [placement.grid.cores * placement.height, placement.width]
        shape = call("ttnn.Shape", [1, 1, *matrix])
        form = (dtype, LAYOUTS[placement.layout], DEVICE, memory_config(placement, self.columns))
        return [Do(call("ttnn.allocate_tensor_on_device", shape, *form), (self.tensor,))]

    def interpret(self, chip: Chip) -> None:
        chip.allocate(self.tensor, self.placement)


@dataclass(frozen=True, kw_only=True)
class Free(Instruction):
    tensor: Variable

    def statements(self) -> Sequence[Statement]:
        return [Do(call("ttnn.deallocate", self.tensor))]

    def interpret(self, chip: Chip) -> None:
        chip.free(self.tensor)


@dataclass(frozen=True, kw_only=True)
class Fill(Instruction):
    """A constant's values go into its tensor in DRAM."""

    tensor: Variable
    image: Data
    columns: int

    def statements(self) -> Sequence[Statement]:
        return [Do(call("write", self.tensor, [self.image], self.columns))]

    def interpret(self, chip: Chip) -> None:
        upload(chip[self.tensor], chip.array(self.image))


@dataclass(frozen=True, kw_only=True)
class View(Instruction):
    """The same bytes of each core, as rows of another length."""

    tensor: Variable
    pixels: int
    placement: Placement

    def statements(self) -> Sequence[Statement]:
        shape = (1, 1, self.pixels, self.placement.columns)
        return [Do(call("ttnn.experimental.view", self.tensor, shape), (self.tensor,))]

    def interpret(self, chip: Chip) -> None:
        before = chip[self.tensor].placement
        if (before.grid, before.bytes, before.layout) != (self.placement.grid, self.placement.bytes, "row_major"):
            raise Fault(f"{before} cannot be seen as {self.placement}")
        chip[self.tensor].placement = self.placement


@dataclass(frozen=True, kw_only=True)
class Store(Instruction):
    """Pages of 32-bit words that kernels read for every frame, spread over the banks of L1 or of DRAM."""

    tensor: Variable
    pages: Data
    in_l1: bool
    names_cores: bool  # a table of runs, whose cores only the opened device can turn into places on the NoC

    def statements(self) -> Sequence[Statement]:
        function = "stored_table" if self.names_cores else "stored"
        return [Do(call(function, DEVICE, self.pages, self.in_l1), (self.tensor,))]

    def interpret(self, chip: Chip) -> None:
        chip[self.tensor] = chip.array(self.pages)


@dataclass(frozen=True, kw_only=True)
class OnHost(Instruction):
    """A list of float32 tensors, or None for a missing one, that an op of ttnn's takes from the host."""

    tensors: Variable
    arrays: tuple[Data | None, ...]

    def statements(self) -> Sequence[Statement]:
        return [Do([array and call("tensor_of", array, named("float32")) for array in self.arrays], (self.tensors,))]

    def interpret(self, chip: Chip) -> None:
        chip[self.tensors] = [array and torch.from_numpy(chip.array(array)) for array in self.arrays]

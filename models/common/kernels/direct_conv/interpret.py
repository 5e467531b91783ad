"""What `conv.cpp` does to one band, on all cores at once. Tensors are [down, across, ...], as the cores lie."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ...arithmetic.accumulation import ACTIVATION_BITS, WEIGHT_BITS
from ...arithmetic.encoding import decoded
from ...arithmetic.numbers import multiplicand, packed, truncated
from ...hardware.limits import UNPACKER_STEPS
from ...machine.placement import TILE, parts
from ...plans.rows import Row
from ...program.chip import Fault, cells, values_of
from ..activations.emulation import emulated_steps
from ..bands.instruction import WORD
from .compute import Compute
from .layout import BLOCK, FACE, STRIP_ROW

_VALUES_PER_WORD = WORD // 2
_WORDS_PER_ROW = STRIP_ROW // WORD


class Arithmetic:
    def __init__(self, compute: Compute, stream: Tensor, weights_dtype: str, strips_bytes: int) -> None:
        """`stream` is the bytes of each column of cores' weights."""
        self.compute, self.sizes, self._strip_rows = compute, compute.sizes, strips_bytes // STRIP_ROW
        if compute.sizes.packed_planes:  # A row is 17 bytes, and the first block of them is ones.
            self._strip_rows = (
                min(strips_bytes // (FACE + 1), self.sizes.packed_planes * self.sizes.strip_length) - BLOCK
            )
        self._residuals = cycle((self.sizes.residual, self.sizes.other_residual))
        sizes, faces = self.sizes, 2 * self.sizes.block_tiles
        ones, tiles = stream[:, : sizes.stream * WORD].tensor_split([sizes.ones * WORD], 1)
        if not (ones.contiguous().view(torch.bfloat16) == 1).all():
            raise Fault("the bias is not multiplied by ones")
        values, _ = decoded(tiles.contiguous(), torch.ones(tiles.shape, dtype=torch.bool), weights_dtype)
        values = truncated(values, WEIGHT_BITS) if sizes.phases == 1 else values
        self._steps_per_tile = 4 // faces
        by_block = values.view(len(stream), -1, sizes.block_weights * self._steps_per_tile, faces, FACE, FACE)
        self._weights = by_block.permute(0, 2, 4, 1, 3, 5).flatten(3)  # [across, step, input, output]

    def _strips(self, gathered: np.ndarray) -> tuple[Tensor, Tensor]:
        """[down, across, row, channel]: the values, and 1 for each that nothing wrote."""
        values, written = values_of(gathered, "bfloat16")
        values = multiplicand(values)
        strips = []
        for source, blank in ((values, 0.0), ((~written).float(), 1.0)):
            rows = torch.full((*source.shape[:2], self._strip_rows + self.sizes.positions, FACE), blank)
            source = F.pad(source, (0, FACE), value=blank)  # A pixel of 8 channels is read with the next.
            for own in self.compute.strips:
                first = own.start // _WORDS_PER_ROW
                if first + own.number * own.length + self.sizes.piece > self._strip_rows:
                    raise Fault("the strips are written past the end of their buffer")
                shape = (*source.shape[:2], own.number, own.length, FACE)
                steps = (*source.stride()[:2], FACE, own.stride * _VALUES_PER_WORD, 1)
                picked = source.as_strided(shape, steps, own.gathered * _VALUES_PER_WORD)
                rows[:, :, first : first + own.number * own.length] = picked.flatten(2, 3)
            strips.append(rows)
        return strips[0], strips[1]

    def _operand(self, strips: Tensor, start: int, steps: int, plane: int) -> Tensor:
        """[down, across, position, step * channel]."""
        first = start // _WORDS_PER_ROW
        if first + (steps - 1) * plane >= self._strip_rows:
            raise Fault("a tap lies outside the strips")
        shape, strides = (*strips.shape[:2], self.sizes.positions, steps, FACE), strips.stride()
        return strips.as_strided(shape, (*strides[:2], FACE, plane * FACE, 1), first * FACE).flatten(3)

    def _product(self, strips: Tensor, place: tuple[int, int, int], weights: Tensor) -> Tensor:
        """One tap's, [down, across, position, output]."""
        (start, _, plane), reach = place, self.sizes.reach * FACE
        if not reach:
            return torch.einsum("dapk,ako->dapo", self._operand(strips, *place), weights)
        runs = self._operand(strips, start, weights.shape[2] // FACE, plane).unflatten(3, (-1, reach))
        return torch.einsum("daprk,akro->dapro", runs, weights.unflatten(2, (-1, reach))).flatten(3)

    def _taps(self) -> Iterator[tuple[tuple[int, int, int], Tensor]]:
        """Each tap's place in the strips, and its weights [across, step * channel, output]. They begin a new tile."""
        step = self.sizes.bias * self._steps_per_tile
        for steps, starts in self.compute.taps:
            if steps > UNPACKER_STEPS:
                raise Fault(f"the unpacker cannot count {steps} steps")
            for start in starts:
                yield (start, steps, self.sizes.strip_length), self._weights[:, step : step + steps].flatten(1, 2)
                step += parts(steps, self._steps_per_tile) * self._steps_per_tile
        if step != self._weights.shape[1]:
            raise Fault(f"the taps take {step} steps of weights, out of {self._weights.shape[1]}")

    def results(self, gathered: np.ndarray) -> np.ndarray:
        """The cells of the band's results, from those of what was gathered."""
        sizes, (strips, unwritten) = self.sizes, self._strips(gathered)
        if sizes.packed_planes:
            strips = packed(strips.flatten(0, 2), "bfloat8_b").view_as(strips)
            unwritten = unwritten.amax(3, keepdim=True).expand_as(strips).contiguous()  # They share an exponent.
        multiplied = truncated(strips, ACTIVATION_BITS) if sizes.phases <= 2 else strips
        sums = self._weights[:, 0].sum(1, keepdim=True) * sizes.bias
        spoilt = torch.zeros(())
        for place, weights in self._taps():
            sums = sums + self._product(multiplied, place, weights)
            # The multiplier gives zero for a zero weight, whatever the other operand is.
            used = weights.ne(0) if sizes.reach else weights.ne(0).any(2, keepdim=True)
            spoilt = spoilt + self._product(unwritten, place, used.float())
        row = Row(approximate=self.compute.approximate)
        sums = emulated_steps(self.compute.activation, row, True, sums)
        if sizes.residual:
            start, length = next(self._residuals) * WORD, 2 * sizes.positions * sizes.row_tiles * TILE
            pixels = gathered[..., start : start + length].reshape(*gathered.shape[:2], sizes.positions, -1)
            residual, written = values_of(pixels, "bfloat16")
            sums, spoilt = sums * residual if sizes.gated else sums + residual, spoilt + ~written
        sums = sums.relu() if sizes.relu else sums
        sums, dtype = (sums, "float32") if sizes.wide else (packed(sums, "bfloat16"), "bfloat16")
        return cells(self._in_planes(sums), self._in_planes((spoilt == 0).expand_as(sums)), dtype)

    def _in_planes(self, results: Tensor) -> Tensor:
        """As the packer writes [down, across, position, channel]: plane by plane, each of whole tiles."""
        padded = F.pad(results, (0, 0, 0, -self.sizes.positions % TILE))
        return padded.unflatten(3, (self.sizes.planes, -1)).transpose(2, 3).flatten(2)

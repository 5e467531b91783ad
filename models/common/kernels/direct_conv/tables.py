"""What the direct conv gathers and scatters."""

import numpy as np
from torch import Tensor

from ...machine.placement import TILE, round_up
from ..bands.frame import UNUSED, input_pixels, output_pixels
from ..bands.tables import Table
from .layout import DirectCall


def _spread(pixels: np.ndarray, call: DirectCall, width: int) -> np.ndarray:
    """The result's pixel at each place of the results' buffer, whose planes are whole tiles. Rows have `width`."""
    (tall, wide), spare = call.spread, round_up(pixels.shape[2], TILE) - pixels.shape[2]
    pixels = np.pad(pixels, ((0, 0), (0, 0), (0, spare)), constant_values=UNUSED)[:, :, None, :, None]
    row, column = np.divmod(pixels, width // wide)
    spread = (row * tall + np.arange(tall)[:, None, None]) * width + column * wide + np.arange(wide)
    return np.where(pixels == UNUSED, UNUSED, spread).reshape(*pixels.shape[:2], -1)


def table(call: DirectCall, result_width: int) -> Tensor:
    runs = Table(call.grid, call.bands.number, call.target)
    inputs, outputs = input_pixels(call.bands), output_pixels(call.bands)
    for tensor, (source, operand) in enumerate(zip(call.sources, call.operands, strict=True)):
        if call.reach:
            runs.gather_own(tensor, source, inputs, [operand.gathered], 2 * call.width)
        else:
            runs.gather_planes(tensor, source, inputs, operand.gathered, call.plane * operand.stride)
    if call.residual:
        runs.gather_own(len(call.sources), call.residual, outputs, call.residual_slots, 2 * call.width)
    runs.scatter(call.result, _spread(outputs, call, result_width), call.result_pitch)
    return runs.pages()

"""The direct conv's weights, as the bytes that its kernel reads in order."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ...arithmetic.encoding import as_bytes
from ...arithmetic.numbers import BLOCK_BITS, binade, truncated
from ...arithmetic.weights import dense_rows
from ...machine.placement import TILE
from .layout import FACE, DirectCall

_BIAS_TERMS, _TERM_BITS = 4, 4


def _bias_terms(bias: Tensor) -> Tensor:
    """[16, channels]: rows that sum to the bias, each short enough for any format and fidelity."""
    terms, rest = torch.zeros(FACE, len(bias)), bias.view(-1, FACE).clone()
    for term in terms[:_BIAS_TERMS]:
        step = binade(rest.abs().amax(1, keepdim=True)).clamp_(min=2.0**-100) / 2 ** (BLOCK_BITS["bfloat8_b"] - 1)
        term.copy_(truncated((rest / step).trunc_() * step, _TERM_BITS + 1).flatten())
        rest -= term.view_as(rest)
    return terms


def _by_core(values: Tensor, call: DirectCall) -> Tensor:
    """Pads the output channels, and orders them so that a core has the same ones of each pixel of a spread."""
    by_pixel = values.view(call.spread[0] * call.spread[1], -1, *values.shape[1:]).movedim(1, -1)
    padded = F.pad(by_pixel, (0, call.grid.across * call.width - by_pixel.shape[-1])).movedim(-1, 1)
    return padded.unflatten(1, (call.grid.across, -1)).transpose(0, 1).flatten(0, 2)


def within_reach(weight: Tensor, groups: int, reach: int) -> Tensor:
    """A grouped conv's dense weight, of which each run of `reach` outputs keeps only the same run of inputs."""
    runs = torch.arange(len(weight)).split(reach)
    return torch.cat(
        [F.pad(dense_rows(weight, groups, run)[:, run], (0, 0, 0, 0, 0, reach - len(run))) for run in runs]
    )


def weight_stream(weight: Tensor, bias: Tensor | None, channels: Sequence[int], call: DirectCall) -> Tensor:
    """Pages of 32-bit words, for each column of cores in turn. `channels` are those of each source."""
    weight = _by_core(weight, call).permute(2, 3, 1, 0)
    outputs, block = weight.shape[3], TILE * call.block_tiles
    per_tile, dilation = 2 // call.block_tiles, call.geometry.dilation[1]
    runs = [] if bias is None else [_bias_terms(_by_core(bias, call))[None]]
    for number, (source, part) in enumerate(zip(call.gathered, weight.split(list(channels), 2), strict=True)):
        window = torch.zeros(len(part), call.geometry.span(1) + 1, call.reach or source.columns, outputs)
        window[:, :-1:dilation, : part.shape[2]] = part
        for tap in call.taps(number):
            values = window[tap.row, tap.column : tap.column + (source.width < FACE) + 1]
            runs.append(values.reshape(source.grid.across, -1, FACE, outputs).transpose(0, 1).flatten(0, 1))
    steps = torch.cat([F.pad(run, (0, 0, 0, 0, 0, -len(run) % per_tile)) for run in runs])
    faces = steps.view(len(steps), FACE, outputs // block, block // FACE, FACE).permute(2, 0, 3, 1, 4)
    weight_tiles = as_bytes(faces.reshape(-1, TILE * TILE), call.weights_dtype).view(call.grid.across, -1)
    ones = torch.ones(len(weight_tiles), call.ones // 2, dtype=torch.bfloat16).view(torch.uint8)
    count, size = call.pages
    return F.pad(torch.cat([ones, weight_tiles], 1), (0, count * size - call.stream)).view(-1, size).view(torch.int32)

"""Values as the device's bytes. A tile is four faces of 16x16 values, and bfloat8_b puts their 64 exponents first."""

import torch
from torch import Tensor

from .numbers import BLOCK, BLOCK_BITS, binade

_TILE, _TILE_VALUES = 32, 1024
_EXPONENTS = _TILE_VALUES // BLOCK
_TYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16}
_WORDS = {"float32": torch.int32, "bfloat16": torch.int16}
_TOP_BIT = BLOCK_BITS["bfloat8_b"] - 1


def to_tiles(matrices: Tensor, height: int, width: int) -> Tensor:
    """Each row is a row-major matrix, and becomes its tiles, one after the other."""
    faces = matrices.view(-1, height // _TILE, 2, BLOCK, width // _TILE, 2, BLOCK)
    return faces.permute(0, 1, 4, 2, 5, 3, 6).reshape(len(matrices), -1)


def from_tiles(tiles: Tensor, height: int, width: int) -> Tensor:
    faces = tiles.view(-1, height // _TILE, width // _TILE, 2, 2, BLOCK, BLOCK)
    return faces.permute(0, 1, 3, 5, 2, 4, 6).reshape(len(tiles), -1)


def as_bytes(values: Tensor, dtype: str) -> Tensor:
    """Along the last axis. A block format must hold the values exactly."""
    if dtype in _TYPES:
        return values.to(_TYPES[dtype]).contiguous().view(torch.uint8)
    rows = values.unflatten(-1, (-1, _EXPONENTS, BLOCK))
    top = binade(rows.abs().amax(-1, keepdim=True))
    sizes = (rows.abs() / top.clamp(min=2.0**-126) * 2**_TOP_BIT).round_().clamp_(max=127)
    signed = sizes.add_(((rows < 0) & (sizes > 0)) * 128).to(torch.uint8)
    return torch.cat([(top.view(torch.int32) >> 23).to(torch.uint8).flatten(-2), signed.flatten(-2)], -1).flatten(-2)


def _all_marked(dtype: str) -> int:
    """The marks of one value's bytes, read as a single number. That is much quicker than byte by byte."""
    return int.from_bytes(b"\1" * _TYPES[dtype].itemsize, "little")


def encoded(values: Tensor, marks: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    """The bytes, and which of them come only of marked values."""
    if dtype in _TYPES:
        return as_bytes(values, dtype), (marks.to(_WORDS[dtype]) * _all_marked(dtype)).contiguous().view(torch.bool)
    rows = marks.unflatten(-1, (-1, _EXPONENTS, BLOCK))
    return as_bytes(values, dtype), torch.cat([rows.all(-1), rows.flatten(-2)], -1).flatten(-2)


def decoded(data: Tensor, marks: Tensor, dtype: str) -> tuple[Tensor, Tensor]:
    """The values, and which of them come only of marked bytes."""
    if dtype in _TYPES:
        return data.view(_TYPES[dtype]).float(), marks.view(_WORDS[dtype]) == _all_marked(dtype)

    def halves(tiles: Tensor) -> tuple[Tensor, Tensor]:
        exponents, rest = tiles.unflatten(-1, (-1, _EXPONENTS + _TILE_VALUES)).split([_EXPONENTS, _TILE_VALUES], -1)
        return exponents[..., None], rest.unflatten(-1, (_EXPONENTS, BLOCK))

    exponents, signed = halves(data)
    sizes = (signed & 127) * (exponents.to(torch.int32) << 23).view(torch.float32) / 2**_TOP_BIT
    return sizes.where(signed < 128, -sizes).flatten(-3), torch.logical_and(*halves(marks)).flatten(-3)

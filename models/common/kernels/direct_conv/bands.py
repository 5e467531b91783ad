"""Chooses how many pixels a band has."""

from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from ...hardware.targets import Target
from ...machine.cost import Priced, price, priced
from ...machine.placement import parts
from .layout import LONGEST_PLANE, DirectCall

_BEARABLE = 2.5  # times the price of the fastest bands


class Banding(NamedTuple):
    call: DirectCall
    buffers: int  # bytes of L1
    priced: Priced


@lru_cache(1 << 15)
def banding(whole: DirectCall, band: int, target: Target) -> Banding:
    call = replace(whole, band=min(band, whole.result.height))
    return Banding(call, call.buffers, priced(target, call.work))


@lru_cache(1 << 15)
def _fastest_first(whole: DirectCall, target: Target) -> list[Banding]:
    pixels, width = whole.result.height, whole.geometry.out(1)
    sizes = {parts(pixels, count) for count in range(1, 17)} | {width, 2 * width, parts(width, 2), parts(width, 4)}
    sizes |= {size - whole.geometry.span(1) // 2 * 2 * parts(size, width) for size in (128, 256, 512, 1024)} | {8, 24}
    options = (banding(whole, size, target) for size in sorted(sizes) if 0 < size <= min(pixels, LONGEST_PLANE))
    return sorted((x for x in options if x.call.possible), key=lambda x: price(x.priced.cost, target))


def best_banding(whole: DirectCall, target: Target, room: int, wished: int) -> Banding:
    """The fastest bands that fit `room` bytes. Some speed is given up to get within `wished`."""
    options = _fastest_first(whole, target)
    fitting = [x for x in options if x.buffers <= room] or [min(options, key=lambda x: x.buffers)]
    slowest = price(fitting[0].priced.cost, target) * _BEARABLE
    return next((x for x in fitting if x.buffers <= wished and price(x.priced.cost, target) <= slowest), fitting[0])

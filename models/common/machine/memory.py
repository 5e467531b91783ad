"""The device's memory. ttnn's allocator takes the highest gap of L1 that fits, at the same address on every core."""

from collections.abc import Iterable
from typing import NamedTuple

from .placement import DRAM, Placement, round_up

_ALIGNMENT = 64


class Buffer(NamedTuple):
    tensor: str
    pixels: int
    placement: Placement
    depth: int  # in L1, of its first byte below the top
    serial: int


class DoesNotFit(Exception):
    def __init__(self, excess: int, live: Iterable[Buffer]) -> None:
        self.excess, self.live = excess, tuple(live)


class Memory:
    """`allocate` and `free` are instructions. `reserve` and `release` only follow what ttnn's ops do by themselves."""

    def __init__(self) -> None:
        self.in_l1: list[Buffer] = []  # from the top down
        self.serial = 0

    def on_allocate(self, buffer: Buffer) -> None: ...
    def on_free(self, buffer: Buffer) -> None: ...

    @property
    def depth(self) -> int:
        """Circular buffers get only what lies below the deepest tensor, whatever gaps there are above it."""
        return self.in_l1[-1].depth if self.in_l1 else 0

    def reserve(self, tensor: str, pixels: int, placement: Placement) -> Buffer:
        self.serial += 1
        if placement.grid == DRAM:
            return Buffer(tensor, pixels, placement, 0, self.serial)
        size, top, place = round_up(placement.bytes, _ALIGNMENT), 0, 0
        for held in self.in_l1:
            if held.depth - held.placement.bytes - top >= size:
                break
            top, place = held.depth, place + 1
        buffer = Buffer(tensor, pixels, placement, top + size, self.serial)
        self.in_l1.insert(place, buffer)
        return buffer

    def allocate(self, tensor: str, pixels: int, placement: Placement) -> Buffer:
        buffer = self.reserve(tensor, pixels, placement)
        self.on_allocate(buffer)
        return buffer

    def release(self, buffer: Buffer) -> None:
        if buffer.placement.grid != DRAM:
            self.in_l1.remove(buffer)

    def free(self, buffer: Buffer) -> None:
        self.release(buffer)
        self.on_free(buffer)

    def renamed(self, buffer: Buffer, tensor: str, pixels: int, placement: Placement) -> Buffer:
        renamed = Buffer(tensor, pixels, placement, buffer.depth, buffer.serial)
        self.in_l1[self.in_l1.index(buffer)] = renamed
        return renamed

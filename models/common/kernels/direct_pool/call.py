"""How the direct pool lays a band out in L1, and its work."""

from dataclasses import dataclass

from torch import Tensor

from ...hardware.limits import UNPACKER_FIELD
from ...machine.cost import Work
from ...machine.placement import TILE, Placement, parts, round_up
from ..bands.choosing import BandCall
from ..bands.frame import frame_of, input_pixels, output_pixels
from ..bands.instruction import Buffers, band_buffers
from ..bands.tables import Table
from ..bands.work import gathering, movers_work, moving_own

_TAPS_AT_A_TIME = 3


@dataclass(frozen=True)
class PoolCall(BandCall):
    source: Placement
    result: Placement
    pitch: int  # the bytes of a core's channels of one pixel

    @property
    def stride(self) -> int:
        """The bytes between positions."""
        return self.pitch * self.bands.geometry.stride[1]

    @property
    def taps(self) -> tuple[int, ...]:
        """The byte at which each begins."""
        columns = range(self.bands.geometry.kernel[1])
        return tuple(row * self.stride + column * self.pitch for row in frame_of(self.bands).rows for column in columns)

    @property
    def circular_buffers(self) -> Buffers:
        frame = frame_of(self.bands)
        positions = round_up(frame.positions, TILE)  # Blocks are always whole.
        gathered = (frame.plane + positions - frame.positions) * self.stride
        return band_buffers(self.bands.number, gathered, positions * self.pitch, ahead=True)

    @property
    def possible(self) -> bool:
        return self.stride < UNPACKER_FIELD

    @property
    def work(self) -> Work:
        bands, grid, target, taps = self.bands, self.grid, self.target, len(self.taps)
        blocks = bands.number * parts(frame_of(bands).positions, TILE) * self.pitch // (2 * TILE)
        gathered = gathering(bands, grid, self.source, self.pitch, 1, target)
        movers = movers_work(bands, gathered, moving_own(bands, grid, self.result, self.pitch, target))
        return "direct_pool", {**movers, "taps": blocks * taps, "groups": blocks * parts(taps - 1, _TAPS_AT_A_TIME)}

    def table(self) -> Tensor:
        runs = Table(self.grid, self.bands.number, self.target)
        runs.gather_own(0, self.source, input_pixels(self.bands), [0], self.pitch)
        runs.scatter(self.result, output_pixels(self.bands), self.pitch)
        return runs.pages()

"""The runs of copies that gather the direct conv's input and scatter its result."""

from collections.abc import Iterator
from itertools import product

from torch import Tensor

from ...hardware.targets import Target
from ...machine.placement import DRAM, Placement
from ..runs.tables import IN_DRAM, ZEROS, ZEROS_BYTES, Run, paged
from .layout import DirectCall, Operand, bands


class _Runs(list[Run]):
    def add(self, run: Run) -> None:
        """Join a single copy to the last run, where it continues its pattern."""
        last = self[-1] if self else None
        if last and run.count == 1 and (*run[:4], run.size) == (*last[:4], last.size):
            steps = (run.remote - last.remote) // last.count, (run.local - last.local) // last.count
            exact = (last.remote + last.count * last.remote_step, last.local + last.count * last.local_step)
            if last.count == 1 or exact == (run.remote, run.local):
                self[-1] = last._replace(count=last.count + 1, remote_step=steps[0], local_step=steps[1])
                return
        self.append(run)


class _Tables:
    def __init__(self, call: DirectCall, target: Target) -> None:
        self.call, self.target, self.geometry, self.frame = call, target, call.geometry, call.frame

    def _position(self, pixel: int) -> int:
        row, column = divmod(pixel, self.geometry.out(1))
        return row * self.frame.pitch + column

    def _parts(self, placement: Placement, pixels: range, column: int) -> Iterator[tuple[int, int, range]]:
        """The cores of one column that hold `pixels`, each with its first byte and its part of them."""
        height = placement.height
        for down in range(pixels.start // height, (pixels.stop - 1) // height + 1):
            part = range(max(pixels.start, down * height), min(pixels.stop, (down + 1) * height))
            core = placement.grid.core(down, column, self.target.columns)
            yield IN_DRAM if placement.grid == DRAM else core, (part.start - down * height) * 2 * placement.width, part

    def _source(self, tensor: int, source: Placement, operand: Operand, first: int, end: int) -> list[Run]:
        geometry, frame, pixel = self.geometry, self.frame, 2 * source.width
        (height, width), (top, _, left, _), step = geometry.size, geometry.padding, geometry.stride[1]
        line, plane = frame.pitch * step, frame.plane * operand.stride
        # One run serves all the planes where their cores are neighbours.
        together = source.grid.across if source.grid.shard == "block" else 1
        copies, blanks = [_Runs() for _ in range(source.grid.across // together)], []
        for sheet in frame.sheets:
            start = self._position(first) * step
            stop = start + (sheet.length - frame.positions + self._position(end - 1) - self._position(first) + 1) * step
            origin, filled = operand.gathered + sheet.start * operand.stride - start * pixel, start
            for row in range(start // line, (stop - 1) // line + 1):
                image = (self._position(first) // frame.pitch if frame.shared else row) // geometry.out(0)
                y = (row - image * geometry.out(0)) * geometry.stride[0] - top + sheet.row
                low, high = max(start, row * line + left), min(stop, row * line + min(left + width, line))
                if image >= geometry.images or not 0 <= y < height or low >= high:
                    continue
                blanks.append((origin + filled * pixel, (low - filled) * pixel))
                filled, shift = high, (image * height + y) * width - row * line - left
                for column, runs in enumerate(copies):
                    for core, byte, part in self._parts(source, range(low + shift, high + shift), column):
                        local = origin + (part.start - shift) * pixel + column * plane
                        runs.add(Run(tensor, together, plane * (together > 1), core, byte, local, len(part) * pixel))
            blanks.append((origin + filled * pixel, (stop - filled) * pixel))
        zeros, planes = _Runs(), source.grid.across
        blank = Run(tensor, planes, plane * (planes > 1), ZEROS, 0, 0, ZEROS_BYTES)
        for local, size in blanks if any(geometry.padding) else ():
            whole, rest = divmod(size, ZEROS_BYTES)
            if whole:
                zeros.add(blank._replace(local=local, count=whole, local_step=ZEROS_BYTES))
            if rest:
                zeros.add(blank._replace(local=local + size - rest, size=rest))
        return [run for runs in (*copies, zeros) for run in runs]

    def _own_channels(self, tensor: int, other: Placement, origin: int, first: int, end: int, column: int) -> list[Run]:
        """Between the band's positions, which hold the channels of the core's `column`, and another tensor."""
        width, runs = self.call.result.width, _Runs()
        low, high = column * width, min((column + 1) * width, other.columns)
        across, wide = (
            range(low // other.width, (high - 1) // other.width + 1) if low < high else (),
            self.geometry.out(1),
        )
        for theirs, row in product(across, range(first // wide, (end - 1) // wide + 1)):
            start, stop = max(low, theirs * other.width), min(high, (theirs + 1) * other.width)
            for core, byte, part in self._parts(
                other, range(max(first, row * wide), min(end, (row + 1) * wide)), theirs
            ):
                local = origin + 2 * ((self._position(part.start) - self._position(first)) * width + start - low)
                run = Run(tensor, 1, 0, core, byte + 2 * (start - theirs * other.width), local, 2 * (stop - start))
                if other.width == width:
                    runs.add(run._replace(size=run.size * len(part)))
                else:
                    runs.append(run._replace(count=len(part), remote_step=2 * other.width, local_step=2 * width))
        return runs

    def both(self, result: Placement) -> tuple[Tensor, Tensor]:
        call, grid = self.call, self.call.result.grid
        gathers: dict[int, list[list[Run]]] = {}
        scatters: dict[int, list[list[Run]]] = {}
        firsts, ends = (x.tolist() for x in bands(self.geometry.pixels_out, call.result.height, call.band))
        for down in range(grid.down):
            for first, end in zip(firsts[down], ends[down], strict=True):
                pairs = enumerate(zip(call.sources, call.operands, strict=False) if first < end else ())
                common = [run for tensor, (x, operand) in pairs for run in self._source(tensor, x, operand, first, end)]
                for column in range(grid.across):
                    core = grid.core(down, column, self.target.columns)
                    own, written = [], []
                    if first < end:
                        written = self._own_channels(0, result, 0, first, end, column)
                    if first < end and call.residual:
                        origin = call.operands[-1].gathered
                        own = self._own_channels(len(call.sources), call.residual, origin, first, end, column)
                    gathers.setdefault(core, []).append(common + own)
                    scatters.setdefault(core, []).append(written)
        return paged(gathers, self.target), paged(scatters, self.target)


def tables(call: DirectCall, result: Placement, target: Target) -> tuple[Tensor, Tensor]:
    """The runs that gather each band's input, and those that scatter its result."""
    return _Tables(call, target).both(result)

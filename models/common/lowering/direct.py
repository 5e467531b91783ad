"""What the direct conv is given: its kernel's header, its stream of weights, and its tables of copies."""

from collections.abc import Iterator, Sequence
from itertools import product

import torch
import torch.nn.functional as F
from torch import Tensor

from ..emulator.numbers import BLOCK_BITS, binade, truncated
from ..graph.ops import Conv, Step
from ..planner.cost import PHASES
from ..planner.direct import FACE, Cut, DirectCall, bands
from ..planner.placement import DRAM, TILE, TILE_BYTES, Placement
from ..targets import Target
from . import elementwise
from .sources import defines, kernel_source
from .tables import IN_DRAM, ZEROS, Run, paged

_WORD = 16  # bytes that the compute engine's addresses count
_ZEROS_BYTES = 512  # that the firmware keeps
_BIAS_TERMS, _TERM_BITS = 4, 4


def compute_kernel(op: Conv, call: DirectCall, approximate: bool, target: Target) -> str:
    def listed(macro: str, rows: Sequence[Sequence[int]]) -> list[str]:
        return [f"{macro}({', '.join(map(str, row))})" for row in rows]

    relu = op.relu or op.steps[-1:] == (Step("relu"),)
    functions = [elementwise.function(step, approximate) for step in op.activation]
    loops = [f"for (uint32_t t = first; t < first + count; ++t) {{ {function.call}; }}" for function in functions]
    inits = [f"{function.init};" for function in functions]
    once = len(functions) == 1 and not functions[0].header
    cuts = [(cut.gathered // _WORD, cut.stride // _WORD, cut.strips, cut.length, cut.start // _WORD) for cut in call.cuts]
    sums = [
        (call.steps(source), call.frame.plane, *(tap.start // _WORD for tap in call.taps(source)))
        for source in range(len(call.sources))
    ]
    sizes = {
        "COLUMNS": target.columns,
        "SLOTS": call.frame.slots,
        "ROW_TILES": call.result.width // TILE,
        "BLOCK_TILES": call.block_tiles,
        "CUT_TILES": call.cut_tiles,
        "PHASES": PHASES[call.fidelity],
        "QUAD": TILE_BYTES[call.weights_dtype] // _WORD,
        "COLUMN_QUADS": call.quads,
        "ONES": call.ones // _WORD,
        "STREAM": call.stream // _WORD,
        "PAGE": call.pages[1] // _WORD,
        "BIAS": int(call.bias),
        "ACTIVATES": len(functions),
        "RESIDUAL": call.cuts[-1].start // _WORD if call.residual else 0,
        "RELU": int(relu),
    }
    lists = {
        "CUTS": listed("CUT", cuts),
        "SUMS": listed("SUM", sums),
        "ONCE": inits if once else [],
        "STEPS": loops if once else [line for pair in zip(inits, loops, strict=True) for line in pair],
    }
    constants = ", ".join(f"{name} = {value}" for name, value in sizes.items())
    header = [*elementwise.includes(functions), "#include <cstdint>", f"namespace conv {{ constexpr uint32_t {constants}; }}"]
    return "\n".join([*header, defines(lists), kernel_source("conv.cpp")])


def _encoded(faces: Tensor, dtype: str) -> Tensor:
    """[..., 1024] values, which `dtype` holds exactly, as the bytes of tiles."""
    if dtype == "bfloat16":
        return faces.bfloat16().view(torch.uint8)
    rows = faces.unflatten(-1, (-1, FACE))
    top = binade(rows.abs().amax(-1, keepdim=True))
    sizes = (rows.abs() / top.clamp(min=2.0**-126) * 2 ** (BLOCK_BITS[dtype] - 1)).round_().clamp_(max=127)
    values = sizes.add_(((rows < 0) & (sizes > 0)) * 128).to(torch.uint8)
    return torch.cat([(top.view(torch.int32) >> 23).to(torch.uint8).flatten(-2), values.flatten(-2)], -1)


def _bias_terms(bias: Tensor) -> Tensor:
    """[16, channels]: rows that sum to the bias, each short enough for any format and fidelity."""
    terms, rest = torch.zeros(FACE, len(bias)), bias.view(-1, FACE).clone()
    for term in terms[:_BIAS_TERMS]:
        step = binade(rest.abs().amax(1, keepdim=True)).clamp_(min=2.0**-100) / 2 ** (BLOCK_BITS["bfloat8_b"] - 1)
        term.copy_(truncated((rest / step).trunc_() * step, _TERM_BITS + 1).flatten())
        rest -= term.view_as(rest)
    return terms


def weight_stream(op: Conv, weight: Tensor, channels: Sequence[int], call: DirectCall) -> Tensor:
    """Pages of 32-bit words, for each column of cores in turn. `channels` are those of each source."""
    outputs, block = call.result.columns, TILE * call.block_tiles
    per_quad, dilation = 2 // call.block_tiles, call.geometry.dilation[1]
    weight = F.pad(weight, (0, 0, 0, 0, 0, 0, 0, outputs - len(weight))).permute(2, 3, 1, 0)
    runs = [] if op.bias is None else [_bias_terms(F.pad(op.bias, (0, outputs - len(op.bias))))[None]]
    for number, (source, part) in enumerate(zip(call.sources, weight.split(list(channels), 2), strict=True)):
        window = torch.zeros(len(part), call.geometry.span(1) + 1, source.columns, outputs)
        window[:, :-1:dilation, : part.shape[2]] = part
        for tap in call.taps(number):
            values = window[tap.row, tap.column : tap.column + (source.width < FACE) + 1]
            runs.append(values.reshape(source.grid.across, -1, FACE, outputs).transpose(0, 1).flatten(0, 1))
    steps = torch.cat([F.pad(run, (0, 0, 0, 0, 0, -len(run) % per_quad)) for run in runs])
    faces = steps.view(len(steps), FACE, outputs // block, block // FACE, FACE).permute(2, 0, 3, 1, 4)
    quads = _encoded(faces.reshape(-1, TILE * TILE), call.weights_dtype).view(call.result.grid.across, -1)
    ones = torch.ones(len(quads), call.ones // 2, dtype=torch.bfloat16).view(torch.uint8)
    count, size = call.pages
    return F.pad(torch.cat([ones, quads], 1), (0, count * size - call.stream)).view(-1, size).view(torch.int32)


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

    def _slot(self, pixel: int) -> int:
        row, column = divmod(pixel, self.geometry.out(1))
        return row * self.frame.pitch + column

    def _parts(self, placement: Placement, pixels: range, column: int) -> Iterator[tuple[int, int, range]]:
        """The cores of one column that hold `pixels`, each with its first byte and its part of them."""
        height = placement.height
        for down in range(pixels.start // height, (pixels.stop - 1) // height + 1):
            part = range(max(pixels.start, down * height), min(pixels.stop, (down + 1) * height))
            core = down * (self.target.columns if placement.grid.shard == "block" else 1) + column
            yield IN_DRAM if placement.grid == DRAM else core, (part.start - down * height) * 2 * placement.width, part

    def _source(self, tensor: int, source: Placement, cut: Cut, first: int, end: int) -> list[Run]:
        geometry, frame, pixel = self.geometry, self.frame, 2 * source.width
        (height, width), (top, _, left, _), step = geometry.size, geometry.padding, geometry.stride[1]
        line, plane = frame.pitch * step, frame.plane * cut.stride
        # One run serves all the planes where their cores are neighbours.
        together = source.grid.across if source.grid.shard == "block" else 1
        copies, blanks = [_Runs() for _ in range(source.grid.across // together)], []
        for sheet in frame.sheets:
            start = self._slot(first) * step
            stop = start + (sheet.length - frame.slots + self._slot(end - 1) - self._slot(first) + 1) * step
            origin, filled = cut.gathered + sheet.start * cut.stride - start * pixel, start
            for row in range(start // line, (stop - 1) // line + 1):
                image = (self._slot(first) // frame.pitch if frame.shared else row) // geometry.out(0)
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
        blank = Run(tensor, planes, plane * (planes > 1), ZEROS, 0, 0, _ZEROS_BYTES)
        for local, size in blanks if any(geometry.padding) else ():
            whole, rest = divmod(size, _ZEROS_BYTES)
            if whole:
                zeros.add(blank._replace(local=local, count=whole, local_step=_ZEROS_BYTES))
            if rest:
                zeros.add(blank._replace(local=local + size - rest, size=rest))
        return [run for runs in (*copies, zeros) for run in runs]

    def _own_channels(self, tensor: int, other: Placement, origin: int, first: int, end: int, column: int) -> list[Run]:
        """Between the band's slots, which hold the channels of the core's `column`, and another tensor."""
        width, runs = self.call.result.width, _Runs()
        low, high = column * width, min((column + 1) * width, other.columns)
        across, wide = range(low // other.width, (high - 1) // other.width + 1) if low < high else (), self.geometry.out(1)
        for theirs, row in product(across, range(first // wide, (end - 1) // wide + 1)):
            start, stop = max(low, theirs * other.width), min(high, (theirs + 1) * other.width)
            for core, byte, part in self._parts(other, range(max(first, row * wide), min(end, (row + 1) * wide)), theirs):
                local = origin + 2 * ((self._slot(part.start) - self._slot(first)) * width + start - low)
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
                pairs = enumerate(zip(call.sources, call.cuts, strict=False) if first < end else ())
                common = [run for tensor, (x, cut) in pairs for run in self._source(tensor, x, cut, first, end)]
                for column in range(grid.across):
                    core = down * (self.target.columns if grid.shard == "block" else 1) + column
                    own, written = [], []
                    if first < end:
                        written = self._own_channels(0, result, 0, first, end, column)
                    if first < end and call.residual:
                        origin = call.cuts[-1].gathered
                        own = self._own_channels(len(call.sources), call.residual, origin, first, end, column)
                    gathers.setdefault(core, []).append(common + own)
                    scatters.setdefault(core, []).append(written)
        return paged(gathers, self.target), paged(scatters, self.target)


def tables(call: DirectCall, result: Placement, target: Target) -> tuple[Tensor, Tensor]:
    """The runs that gather each band's input, and those that scatter its result."""
    return _Tables(call, target).both(result)

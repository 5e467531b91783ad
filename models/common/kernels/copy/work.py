"""How much work a copy is."""

from collections.abc import Sequence
from math import gcd

from ...graph.ops import CHANNEL_GROUP, Concat, Gather, Op, Select, Shape, Shuffle
from ...hardware.pages import DRAM_PAGE
from ...hardware.targets import Target
from ...machine.cost import Work
from ...machine.placement import DRAM, TILE, Placement, parts
from ..runs.routes import link_loads


def channel_unit(op: Op, sources: Sequence[Shape]) -> int:
    """The most channels, up to a tile's, that a move always keeps together. Padding may follow the last."""
    if isinstance(op, Select):
        breaks = [place for place in range(op.shape.c) if not place or op.channels[place] != op.channels[place - 1] + 1]
        return gcd(TILE, *breaks, *(op.channels[place] for place in breaks))
    if isinstance(op, Gather):
        return gcd(TILE, op.unit, *(source.c for source in sources if op.shows_padding(source)))
    if isinstance(op, Concat):
        return gcd(TILE, *(source.c for source in sources[:-1]))
    same = op.shape.c == sources[0].c
    return TILE if same else max(CHANNEL_GROUP, gcd(TILE, op.shape.c, sources[0].c))


def copy_work(op: Op | None, sources: Sequence[Placement], result: Placement, pixels: int, target: Target) -> Work:
    """`op` is the move, or nothing for a tensor that only changes its placement."""
    local, remotes = (sources[0], [result]) if result.grid == DRAM else (result, sources)
    rows = parts(min(local.height, pixels), TILE if local.layout == "tile" else 1)
    spans = parts(local.width, min(remote.width for remote in remotes))
    runs = spans * (1 + parts(min(local.height, pixels), min(remote.height for remote in remotes)))
    if isinstance(op, Shuffle):
        pieces, runs = rows // op.factor[1], runs + 2 * parts(rows, op.shape.w)
    elif isinstance(op, Gather):
        pieces = rows * max(spans, parts(min(local.width, op.shape.c), op.unit))
    elif all(remote.width == local.width for remote in remotes) and not isinstance(op, Concat | Select):
        pieces = rows if op and op.shape.w > 1 else runs
    else:
        pieces = rows * spans
    size = local.bytes * min(1, pixels / local.height)
    far = [remote for remote in remotes if remote.grid == DRAM]
    share = len(far) / len(remotes)
    stored = pixels * min(local.columns, sum(remote.width for remote in far)) * local.bytes / local.height / local.width
    loads = [
        sum(link_loads(remote.grid, 1 / remote.grid.down, local.grid, 1 / local.grid.down, target))
        for remote in remotes
    ]
    return "copy", {
        "pieces": pieces * (1 - share),
        "dram_pieces": (pieces + size / DRAM_PAGE) * share,
        "runs": runs,
        "bytes": size,
        "far_bytes": size * sum(loads) / len(loads),
        "dram_bytes": stored,
    }

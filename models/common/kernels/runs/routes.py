"""Which NoC a copy takes.

Both NoCs are one-way rings along the rows and columns: NoC 0 goes right and then down, and NoC 1 up and then left. So a
neighbour is one hop away on one NoC, and all the way round on the other, where it shares every link with the whole row.
"""

import math

import numpy as np

from ...hardware.targets import Target
from ...machine.placement import DRAM, Grid, parts
from .tables import IN_DRAM, ZEROS, Runs

_EITHER = 2
# Issuing a copy this small takes longer than moving it, so both movers share such runs whatever their way.
_SMALL = 64
_WORTH_HALVING = 512  # bytes
_OTHER_NODES = (2, 4)  # of a row and of a column of the NoC, which are no cores of the grid


def _best_noc(runs: Runs, writing: bool, target: Target) -> np.ndarray:
    origin, goal = (runs["owner"], runs["core"]) if writing else (runs["core"], runs["owner"])
    right, down = goal % target.columns - origin % target.columns, goal // target.columns - origin // target.columns
    width, height = target.columns + _OTHER_NODES[0], target.rows + _OTHER_NODES[1]
    forwards, backwards = right % width + down % height, -right % width + -down % height
    either = (forwards == backwards) | (runs["core"] == ZEROS) | (runs["size"] <= _SMALL)
    # DRAM's banks lie in two columns. Data must leave and reach them along the rows, or it jams those two.
    return np.select([runs["core"] == IN_DRAM, either], [int(writing), _EITHER], backwards < forwards)


def _halves(runs: Runs) -> list[Runs]:
    first, second = runs.copy(), runs.copy()
    first["mover"], second["mover"] = 0, 1
    by_count = runs["count"] > 1
    by_size = ~by_count & (runs["size"] >= _WORTH_HALVING)
    count, size = runs["count"] // 2 * by_count, runs["size"] // 64 * 32 * by_size
    first["count"], first["size"] = np.where(by_count, count, 1), np.where(by_size, size, runs["size"])
    second["count"] -= count
    second["size"] -= size
    second["remote"] += count * runs["remote_step"] + size
    second["local"] += count * runs["local_step"] + size
    second["mover"] = np.where(by_count | by_size, 1, np.arange(len(runs)) % 2)  # Whole runs take turns.
    return [first[by_count | by_size], second]


def routed(runs: Runs, writing: bool, target: Target) -> list[Runs]:
    """Gives each run to the mover with the shorter way, or half to each. Remote copies, the slowest, come first.

    Along the last axis, runs differ only by the next core and their `plane_step`, and become one where they can.
    """
    noc, flat = _best_noc(runs, writing, target), runs.ravel()
    begins = np.diff(noc, prepend=-1) != 0
    begins |= (runs["core"] % target.columns == 0) & (runs["core"] != ZEROS)
    first = np.flatnonzero(begins)
    merged = flat[first]
    merged["planes"], merged["mover"] = np.diff(np.r_[first, len(flat)]), noc.ravel()[first]
    shared = merged["mover"] == _EITHER
    return [merged[~shared], *_halves(merged[shared])]


def link_loads(theirs: Grid, their_share: float, ours: Grid, our_share: float, target: Target) -> tuple[float, float]:
    """The bytes on the busiest link for each byte that a core copies. A share is a core's fraction of the pixels.

    The first is for exchanging channels within a row of cores. The second is for pixels that lie further and further
    from the core that needs them, because the two grids deal them out differently.
    """
    if DRAM in (theirs, ours):
        return 0, 0
    sharing = max(theirs.across, ours.across)
    ends = [grid.core(1, 0, target.columns) / share for grid, share in ((theirs, their_share), (ours, our_share))]
    if ours.shard == "stacked":  # Each part of the stack takes all the pixels, from all the rows of cores.
        return min(sharing, target.columns) / 4, 1
    apart = abs(ends[0] - ends[1])  # in cores, at the last pixel
    exchanged = min(sharing, target.columns) / 4 * math.sqrt(parts(sharing, target.columns))
    return exchanged * (sharing > 1), min(apart, target.columns / 2) + apart / target.columns / 4

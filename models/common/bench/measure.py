"""Timing one program on a card, or counting its clocks on the simulator."""

from typing import NamedTuple

from ..device.client import Worker
from ..device.executor import as_arrays, as_tensors
from ..errors import InputError
from ..executor import Feed
from ..planner.search import Choice
from ..port import Ported

NOT_LOCK_STEP = "This simulator lets busy cores run ahead of its clock, so it gives no clock count."

_LAYER_REPEATS = 5


class Timing(NamedTuple):
    """Of one pass. In seconds on a card, and in clocks on the simulator."""

    total: float | None  # None on a simulator that is not lock-step
    layers: dict[str, float]
    outputs: Feed  # of the pass that was timed
    clock: str | None = None  # of a simulator: lock-step or timed


def timed(worker: Worker, feed: Feed, repeats: int) -> Timing:
    """A card first runs a pass that is not counted, to compile. The simulator's clock stands still for host work."""
    arrays = as_arrays(feed, worker.program)
    if worker.opening.backend == "card":
        worker.submit([arrays])
        worker.collect()
        seconds, outputs = worker.probe("frame_seconds", arrays, repeats)
        return Timing(seconds, worker.probe("layer_seconds", _LAYER_REPEATS), as_tensors(outputs))
    layers, outputs = worker.probe("layer_clocks", arrays)
    outputs = as_tensors(outputs)
    clock = worker.probe("clock_kind")
    return Timing(sum(layers.values()), layers, outputs, clock) if clock else Timing(None, {}, outputs)


def layer_times(
    ported: Ported, choices: tuple[Choice, ...], repeats: int, only_real_time: bool = False
) -> dict[str, float]:
    """Of `ported`'s network under another schedule."""
    with Worker(ported.opening()) as worker:
        worker.load(ported.lowered(choices))
        timing = timed(worker, ported.graph.feed(ported.example_inputs), repeats)
    if timing.total is None:
        raise InputError(NOT_LOCK_STEP)
    if only_real_time and timing.clock == "lock-step":
        raise InputError("This simulator moves data in no time, so its clocks say little of a chip. Use a timed one.")
    # Timing a layer by itself adds the host's launches, so only the layers' shares are taken from that.
    return {name: spent * timing.total / sum(timing.layers.values()) for name, spent in timing.layers.items()}

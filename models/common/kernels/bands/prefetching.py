"""Moves weights to the launches whose movers have time for them.

The search lets a layer's first weights come during the launch before it. That one is often too short, such as a 1x1
conv between two 3x3 ones, so once the whole program is known the launch before that helps too.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from ...program.calls import Variable
from ...program.program import Instruction
from .instruction import RunBands

_FIRST_PAGES = 4  # come early even where there is no time for them: the first blocks would wait a round trip


def with_early_weights(launches: Sequence[Instruction], outlive: Callable[[Variable, int], bool]) -> list[Instruction]:
    """`outlive` has a tensor allocated from before the launch of that number, if L1 has room for that."""
    bands = {number: launch for number, launch in enumerate(launches) if isinstance(launch, RunBands)}
    spare = {number: launch.spare_clocks for number, launch in bands.items()}
    order = list(bands)
    for place, number in enumerate(order):
        if not (stream := bands[number].weights):
            continue
        brought = 0
        for carrier in order[max(place - 2, 0) : place] if stream.early else ():
            is_last = carrier == order[place - 1]
            count = max(int(spare[carrier] / stream.page_clocks), (_FIRST_PAGES - brought) * is_last)
            end = min(brought + count, stream.pages)
            if stream.early and end > brought and (is_last or outlive(stream.early, carrier)):
                part = stream._replace(first=brought, end=end)
                bands[carrier] = replace(bands[carrier], next_weights=(*bands[carrier].next_weights, part))
                spare[carrier] -= (end - brought) * stream.page_clocks
                brought = end
        bands[number] = replace(bands[number], weights=stream._replace(first=brought))
        spare[number] -= (stream.pages - brought) * stream.page_clocks
    return [bands.get(number, launch) for number, launch in enumerate(launches)]

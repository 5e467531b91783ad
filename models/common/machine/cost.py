"""How long a kernel takes, from counts of what it does.

Each kernel's folder has its rates in `rates.toml`, which `tools/costs.py fit` writes.
"""

from collections.abc import Mapping
from functools import cache, reduce
from pathlib import Path
from typing import NamedTuple

import tomlkit

from ..hardware.targets import Target

RATE_FILES = sorted(Path(__file__).parents[1].glob("kernels/*/rates.toml"))

# A kernel's kind, and how often its busiest core does each thing.
Work = tuple[str, Mapping[str, float]]

# Clocks per count, by the unit that does it.
Rates = Mapping[str, Mapping[str, float]]

PHASES = {"LoFi": 1, "HiFi2": 2, "HiFi3": 3, "HiFi4": 4}  # passes of the matrix unit

# Units overlap imperfectly: their times combine as this norm, between a sum (1) and a maximum (infinity).
_OVERLAP = 4


class Cost(NamedTuple):
    clocks: float = 0.0  # on a lock-step simulator
    seconds: float = 0.0  # on silicon
    dram_bytes: float = 0.0
    programs: int = 0

    def plus(self, other: "Cost", times: int = 1) -> "Cost":
        return Cost(
            self.clocks + other.clocks * times,
            self.seconds + other.seconds * times,
            self.dram_bytes + other.dram_bytes * times,
            self.programs + other.programs * times,
        )


def clocks(rates: Rates, counts: Mapping[str, float]) -> float:
    """The `serial` unit adds to the others, which run side by side. Every kernel counts one `launch`."""
    counts = {**counts, "launch": 1}
    times = {unit: sum(rate * counts.get(key, 0) for key, rate in row.items()) for unit, row in rates.items()}
    serial = times.pop("serial")
    return serial + sum(time**_OVERLAP for time in times.values()) ** (1 / _OVERLAP)


@cache
def all_rates() -> dict[str, dict[str, Rates]]:
    """For the simulator and for silicon, by the kind of work."""
    files = [tomlkit.parse(path.read_text(encoding="utf-8")).unwrap() for path in RATE_FILES]
    return {
        where: {kind: rates for file in files for kind, rates in file[where].items()}
        for where in ("simulator", "silicon")
    }


def _dram_clocks(traffic: float, target: Target) -> float:
    return traffic * target.ghz / target.dram_gb_per_s


def on_silicon(work: Work, target: Target) -> Work:
    """With bytes as the clocks that this board's NoC and DRAM need for them."""
    kind, counts = work
    # What a kernel stores may stay in L1, but is priced as if it did not.
    traffic = counts.get("dram_bytes", 0) + counts.get("stored_bytes", 0)
    scaled = {key: count / target.noc_bytes if key.endswith("bytes") else count for key, count in counts.items()}
    return kind, {**scaled, "dram_clocks": _dram_clocks(traffic, target)}


def cost(work: Work, target: Target) -> Cost:
    kind, counts = work
    seconds = clocks(all_rates()["silicon"][kind], on_silicon(work, target)[1]) / target.ghz * 1e-9
    return Cost(clocks(all_rates()["simulator"][kind], counts), seconds, counts.get("dram_bytes", 0), 1)


class Priced(NamedTuple):
    works: tuple[Work, ...] = ()
    cost: Cost = Cost()


def priced(target: Target, *works: Work) -> Priced:
    return Priced(works, reduce(Cost.plus, (cost(work, target) for work in works)))


def price(cost: Cost, target: Target) -> float:
    """What the search minimises: time on silicon and clocks on the simulator, so that neither buys the other.

    DRAM is nearly free on the simulator, so traffic has a price of its own, lest it buy those clocks.
    """
    return cost.seconds * target.ghz * 1e9 + 2 * cost.clocks + _dram_clocks(cost.dram_bytes, target) / 2

"""How long a kernel takes on silicon, from counts of what it does.

Each kernel's folder has its rates in `rates.toml`. `ttport calibrate` refits them for one kind of chip.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

import tomlkit
from tomlkit.exceptions import TOMLKitError

from ..errors import InputError
from ..hardware.targets import Target
from ..toolchain import home

RATE_FILES = sorted(Path(__file__).parents[1].glob("kernels/*/rates.toml"))

# A kernel's kind, and how often its busiest core does each thing.
Work = tuple[str, Mapping[str, float]]

# Clocks per count, by lane and by part. The parts of a lane take turns, and are named for what they wait on. The lane
# called `serial` runs before or after the others, which run side by side.
Rates = dict[str, dict[str, dict[str, float]]]

PHASES = {"LoFi": 1, "HiFi2": 2, "HiFi3": 3, "HiFi4": 4}  # passes of the matrix unit

# Lanes overlap imperfectly: their times combine as this norm, between a sum (1) and a maximum (infinity).
_OVERLAP = 4


class Cost(NamedTuple):
    seconds: float = 0.0
    dram_bytes: float = 0.0
    programs: int = 0

    def plus(self, other: "Cost", times: int = 1) -> "Cost":
        return Cost(
            self.seconds + other.seconds * times,
            self.dram_bytes + other.dram_bytes * times,
            self.programs + other.programs * times,
        )


def calibrated_file(arch: str) -> Path:
    return home() / f"rates-{arch}.toml"


def shipped_rates() -> dict[str, Rates]:
    """By the kind of work."""
    files = (tomlkit.parse(path.read_text(encoding="utf-8")).unwrap() for path in RATE_FILES)
    return {kind: rates for file in files for kind, rates in file.items()}


def terms(rates: Mapping[str, Rates]) -> dict[tuple[str, str, str, str], float]:
    """Each rate, by kind, lane, part and count."""
    return {
        (kind, lane, part, key): float(rate)
        for kind, lanes in rates.items()
        for lane, own in lanes.items()
        for part, row in own.items()
        for key, rate in row.items()
    }


@cache
def rates_for(arch: str) -> dict[str, Rates]:
    """Calibrated rates win, as far as this release still counts what they price."""
    rates, path = shipped_rates(), calibrated_file(arch)
    if not path.exists():
        return rates
    try:
        document = tomlkit.parse(path.read_text(encoding="utf-8-sig")).unwrap()
        if document.pop("format") != 1:
            raise ValueError
        calibrated = terms(document)
    except (AttributeError, KeyError, OSError, TOMLKitError, TypeError, ValueError):
        raise InputError(f"{path} is damaged, or from a newer ttport. Delete it, or run `ttport calibrate`.") from None
    for kind, lane, part, key in calibrated.keys() & terms(rates).keys():
        rates[kind][lane][part][key] = calibrated[kind, lane, part, key]
    return rates


def _dram_clocks(traffic: float, target: Target) -> float:
    return traffic * target.ghz / target.dram_gb_per_s


def in_clocks(counts: Mapping[str, float], target: Target) -> dict[str, float]:
    """With bytes as the clocks that this board's NoC and DRAM need for them. Every kernel counts one `launch`."""
    # What a kernel stores may stay in L1, but is priced as if it did not.
    traffic = counts.get("dram_bytes", 0) + counts.get("stored_bytes", 0)
    scaled = {key: count / target.noc_bytes if key.endswith("bytes") else count for key, count in counts.items()}
    return {**scaled, "dram_clocks": _dram_clocks(traffic, target), "launch": 1}


def _parts(work: Work, target: Target) -> dict[str, dict[str, float]]:
    """The clocks of each part, by lane."""
    rates, counts = rates_for(target.arch)[work[0]], in_clocks(work[1], target)
    return {
        lane: {part: sum(rate * counts.get(key, 0) for key, rate in row.items()) for part, row in own.items()}
        for lane, own in rates.items()
    }


def overlapped(serial: Any, lanes: Iterable[Any]) -> Any:
    """Of numbers, or of arrays."""
    return serial + sum(time**_OVERLAP for time in lanes) ** (1 / _OVERLAP)


def cost(work: Work, target: Target) -> Cost:
    lanes = {lane: sum(own.values()) for lane, own in _parts(work, target).items()}
    clocks = overlapped(lanes.pop("serial"), lanes.values())
    return Cost(clocks / target.ghz * 1e-9, work[1].get("dram_bytes", 0), 1)


def bound(works: Iterable[Work], target: Target) -> str:
    """What takes most of the time of these kernels: a part that is serial, or of the slowest lane."""
    spent: Counter[str] = Counter()
    for work in works:
        lanes = _parts(work, target)
        spent.update(lanes.pop("serial"))
        spent.update(max(lanes.values(), key=lambda own: sum(own.values()), default={}))
    return spent.most_common(1)[0][0] if spent else ""


class Priced(NamedTuple):
    works: tuple[Work, ...] = ()
    cost: Cost = Cost()


def priced(target: Target, *works: Work) -> Priced:
    return Priced(works, reduce(Cost.plus, (cost(work, target) for work in works)))

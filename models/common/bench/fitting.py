"""Fits the cost model's rates to timed layers, and tests them on layers that were kept out of the fit."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import tomlkit
from scipy.optimize import least_squares

from ..errors import InputError
from ..files import write_text
from ..hardware.targets import Target
from ..machine.cost import Rates, Work, in_clocks, overlapped, terms

Sample = tuple[Sequence[Work], float]  # the kernels of one layer, and their clocks
Term = tuple[str, str, str, str]

_KEPT_OUT = 3  # one in so many distinct layers
_PULL = 0.1  # towards the rates before the fit, for those that the samples say little about
_FEWEST = 9


class Fit(NamedTuple):
    rates: dict[Term, float]
    fitted: int  # distinct layers
    before: np.ndarray  # the relative errors on those that were kept out
    after: np.ndarray


class _Layers:
    """Samples as arrays, so that trying other rates is quick."""

    def __init__(self, samples: Sequence[Sample], places: Sequence[Term], target: Target) -> None:
        works = [
            (number, kind, in_clocks(counts, target)) for number, (own, _) in enumerate(samples) for kind, counts in own
        ]
        self._layers, self._clocks = [number for number, _, _ in works], np.array([clocks for _, clocks in samples])
        self._counts = np.array(
            [[(kind == own) * counts.get(key, 0) for own, _, _, key in places] for _, kind, counts in works]
        )
        lanes = ["serial", *sorted({lane for _, lane, _, _ in places} - {"serial"})]
        self._lanes = np.array([[own == lane for _, own, _, _ in places] for lane in lanes])

    def ratios(self, rates: np.ndarray) -> np.ndarray:
        """Each layer's estimate over its measured time."""
        serial, *others = self._lanes @ (self._counts * rates).T
        return np.bincount(self._layers, overlapped(serial, others)) / self._clocks


def fit(rates: dict[str, Rates], samples: Sequence[Sample], target: Target) -> Fit:
    """Kinds of work that no sample has keep their `rates`."""
    alike = defaultdict(list)
    for works, clocks in samples:
        alike[json.dumps(works, sort_keys=True)].append(clocks)
    parts: tuple[list[Sample], list[Sample]] = [], []
    for key, times in alike.items():
        parts[crc32(key.encode()) % _KEPT_OUT == 0].append((json.loads(key), median(times)))
    if len(alike) < _FEWEST or not all(parts):
        raise InputError(f"{len(alike)} distinct layers are too few to fit rates to. Time more networks or sizes.")
    known = terms(rates)
    start, (fitted, kept_out) = np.array(list(known.values())), (_Layers(part, list(known), target) for part in parts)

    def misses(logarithms: np.ndarray) -> np.ndarray:
        return np.r_[np.log(fitted.ratios(start * np.exp(logarithms))), _PULL * logarithms]

    best = start * np.exp(least_squares(misses, np.zeros(len(start)), loss="soft_l1", f_scale=0.2).x)
    rounded = {place: float(f"{rate:.3g}") for place, rate in zip(known, best, strict=True)}
    return Fit(rounded, len(parts[0]), *(np.abs(kept_out.ratios(x) - 1) for x in (start, best)))


def write_rates(rates: dict[Term, float], path: Path) -> None:
    document: dict[str, Any] = {"format": 1}
    for (kind, lane, part, key), rate in rates.items():
        document.setdefault(kind, {}).setdefault(lane, {}).setdefault(part, {})[key] = rate
    write_text(path, tomlkit.dumps(document))

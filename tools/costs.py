"""Fits the cost model's rates, and tests them on layers that were kept out of the fit. See docs/benchmarks.md.

python tools/costs.py record samples.jsonl MODEL [--size HxW] [--prefer SHARD] [--set ...]
python tools/costs.py fit samples.jsonl PROFILER_ROWS.csv
"""

import copy
import csv
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any
from zlib import crc32

import numpy as np
import tomlkit
import typer
from scipy.optimize import least_squares
from ttport.cli import options
from ttport.cli.networks import load_network, shape_only
from ttport.common.bench.measure import layer_times
from ttport.common.files import write_text
from ttport.common.hardware.targets import TARGETS
from ttport.common.kernels.halo.call import WindowCall
from ttport.common.kernels.registry import MOVERS
from ttport.common.kernels.ttnn_conv.call import ConvCall
from ttport.common.kernels.ttnn_pool.call import PoolCall
from ttport.common.machine import cost
from ttport.common.machine.machine import Machine
from ttport.common.machine.placement import TILE, Grid, Placement
from ttport.common.machine.windows import Geometry
from ttport.common.planner.search import schedule
from ttport.common.settings import Settings

Sample = tuple[Sequence[cost.Work], float]  # the kernels of one layer, and their clocks

_HELD_OUT = 3  # one in so many distinct layers
_PULL = 0.12  # towards the rates before the fit, for those that the samples say little about
_DTYPES = {"BFLOAT16": "bfloat16", "BFLOAT8_B": "bfloat8_b", "FLOAT32": "float32"}

app = typer.Typer(add_completion=False)


class _Recorder(Machine):
    works: list[cost.Work]

    def on_launch(self, works: Sequence[cost.Work], circular_buffers: int) -> None:
        self.works += works


@app.command()
def record(
    samples: Path,
    model: options.Model,
    size: options.Size = None,
    batch: options.Batch = 1,
    preset: options.Preset = "accurate",
    prefer: str | None = None,
    overrides: options.Set = None,
) -> None:
    """Run a network on the lock-step simulator, with every layer sharded as preferred where it can be."""
    settings = Settings("simulator", preset=preset, overrides=options.parse_overrides(overrides), replan=True)
    ported = load_network(model, shape_only(model, None), size, batch).port(settings)
    choices = schedule(ported.graph, ported.planning.rows, ported.target, prefer)
    clocks = layer_times(ported, choices, 1)
    recorder = _Recorder(ported.graph, ported.planning.rows, ported.target, MOVERS)
    with samples.open("a") as file:
        for choice in choices:
            recorder.works = []
            recorder.run(choice.job, choice.spill)
            print(json.dumps([recorder.works, clocks[choice.job.op.name]]), file=file)
    print(f"{model} {size} batch {batch} {preset} {prefer} {overrides}: {sum(clocks.values()):,.0f} clocks")


def _numbers(text: str) -> list[int]:
    return [int(float(part)) for part in text.split("x")]


def _placement(row: dict[str, str], tensor: str, grid: Grid) -> Placement:
    *leading, channels = _numbers(row[f"{tensor}_padded"])
    height, width = -(-int(np.prod(leading)) // grid.down), -(-channels // grid.across)
    return Placement(grid, height, width, row[f"{tensor}_layout"].lower(), _DTYPES[row[f"{tensor}_dtype"]])


def _profiled(row: dict[str, str]) -> cost.Work | None:
    """The work of one row of ttnn's profiler, if it is a sharded conv, halo or pool."""
    shard = row["input_0_memory"].removeprefix("L1_").removesuffix("_SHARDED").lower()
    if shard not in ("height", "block") or not row["window"] or not row["cores_nhw"]:
        return None
    (down,), (cores,), (pad,), (dilation,) = (_numbers(row[key]) for key in ("cores_nhw", "cores", "pad", "dilation"))
    grid = Grid(shard, down, 1 if shard == "height" else cores // down)
    size, kernel, stride = (tuple(_numbers(row[key])) for key in ("input_hw", "window", "stride"))
    geometry = Geometry(1, size, kernel, stride, (pad,) * 4, (dilation,) * 2)  # type: ignore[arg-type]
    source, result = _placement(row, "input_0", grid), _placement(row, "output_0", grid)
    if "Halo" in row["op"]:
        call = WindowCall(geometry, source, result)
        call.__dict__["halo"] = result
        return call.halo_work
    if "Pool" in row["op"]:
        return PoolCall(geometry, source, result).work
    if "Conv" not in row["op"] or row["fidelity"] not in cost.PHASES:
        return None
    result = result._replace(height=-(-result.height // TILE) * TILE, width=-(-result.width // TILE) * TILE)
    accumulate = "fp32" if row["fp32_acc"] == "1" else "packer" if row["packer_l1_acc"] == "1" else "none"
    formats = (_DTYPES[row["input_1_dtype"]], row["fidelity"], accumulate)
    block = min(_numbers(row["act_block_h_tiles"])[0], result.height // TILE)
    return ConvCall(geometry, source, result, block, row["act_db"] == "true", *formats).work


def _silicon(path: Path) -> Iterator[Sample]:
    with path.open(newline="") as file:
        for row in csv.DictReader(file):
            target = TARGETS["n150" if row["arch"] == "wormhole" else "p150"]
            if work := _profiled(row):
                yield [cost.on_silicon(work, target)], float(row["ns"]) * target.ghz


def _fit(rates: dict[str, Any], samples: Sequence[Sample], where: str) -> None:
    alike = defaultdict(list)
    for works, clocks in samples:
        alike[json.dumps(works)].append(clocks)
    held: list[Sample] = []
    fitted: list[Sample] = []
    for key, times in alike.items():
        (fitted if crc32(key.encode()) % _HELD_OUT else held).append((json.loads(key), median(times)))
    kinds = {kind for works, _ in fitted for kind, _ in works}
    places = [(kind, unit, key) for kind in sorted(kinds) for unit, row in rates[kind].items() for key in row]
    before = copy.deepcopy(rates)

    def errors(logarithms: np.ndarray, some: Sequence[Sample]) -> np.ndarray:
        for (kind, unit, key), factor in zip(places, np.exp(logarithms).tolist(), strict=True):
            rates[kind][unit][key] = before[kind][unit][key] * factor
        return np.log([sum(cost.clocks(rates[kind], counts) for kind, counts in works) / time for works, time in some])

    best = least_squares(lambda x: np.r_[errors(x, fitted), _PULL * x], np.zeros(len(places)), max_nfev=12).x
    misses = np.abs(np.expm1(errors(best, held)))
    for kind, unit, key in places:
        rates[kind][unit][key] = float(f"{rates[kind][unit][key]:.3g}")
    print(
        f"{where}: fitted to {len(fitted)} distinct layers. On {len(held)} others the median error is "
        f"{np.median(misses):.1%}, and 9 in 10 are within {np.percentile(misses, 90):.1%}."
    )


@app.command()
def fit(samples: Path, profiler_rows: Path) -> None:
    """Rewrite each kernel's rates.toml."""
    rates = cost.all_rates()
    _fit(rates["simulator"], [json.loads(line) for line in samples.read_text().splitlines()], "Simulator")
    _fit(rates["silicon"], list(_silicon(profiler_rows)), "Silicon")
    for path in cost.RATE_FILES:
        document = tomlkit.parse(path.read_text(encoding="utf-8"))
        for where, kinds in document.items():
            for kind, units in kinds.items():
                for unit, row in units.items():
                    row.update(rates[where][kind][unit])
        write_text(path, document.as_string())


if __name__ == "__main__":
    app()

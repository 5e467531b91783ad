"""`ttport bench`."""

import json
from dataclasses import replace
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from ..common.errors import InputError
from ..common.settings import Settings
from . import options


class Headline(NamedTuple):
    """A row of the README, with Tenstorrent's port beside it. docs/benchmarks.md says where its figures come from."""

    model: str
    size: str
    preset: str
    their_clocks: dict[str, int]  # by the kind of simulator
    their_fps: str


HEADLINES = (
    Headline("unet", "480x640", "accurate", {"lock-step": 2_295_678, "timed": 4_596_310}, "206"),
    Headline("yolov4", "320x320", "accurate", {"lock-step": 2_521_793, "timed": 4_000_519}, "none"),
    Headline("yolov4", "320x320", "fast", {"lock-step": 1_829_376, "timed": 4_000_519}, "166 end to end"),
    Headline("yolov4", "640x640", "fast", {"lock-step": 3_807_006, "timed": 7_508_330}, "114"),
)

_LABELS = {
    "fps": "Device frames per second, measured: {:,.1f}",
    "end_to_end_fps": "End-to-end frames per second, measured: {:,.1f}",
    "latency_ms": "Latency in ms: median {0[p50]:.2f}, 90% {0[p90]:.2f}, 99% {0[p99]:.2f}",
    "clocks": "Simulator clocks per frame: {:,}",
    "clock": "The simulator is {}.",
    "estimated_fps": "Estimated frames per second (cost model, not measured): {:,.0f}",
    "note": "{}",
    "programs": "Programs per pass: {}",
    "dram_bytes": "DRAM bytes per frame, counted from the program: {:,}",
    "host_layout_ms": "Host time to lay out a frame: {:.2f} ms",
    "output_pcc": "PCC of the worst output against float32: {:.5f}",
}


@options.with_settings
def command(
    settings: Settings,
    model: Annotated[
        str,
        Argument(help="unet, yolov4, yolov4-tiny, a .cfg file, package.module:factory, or all: the README's table."),
    ],
    frames: Annotated[int, Option(min=1, help="Passes to time on a card.")] = 200,
    layers: Annotated[int, Option(min=0, help="How many of the slowest layers to show.")] = 10,
    auto_shard: Annotated[bool, Option(help="Time stock ttnn ops with ttnn's own sharding instead.")] = False,
    as_json: options.AsJson = False,
    weights: options.Weights = None,
    size: options.Size = None,
    batch: options.Batch = 1,
) -> None:
    """Throughput: frames per second on a card, clocks on the simulator, else an estimate."""

    def run(name: str, shape: str | None, chosen: Settings) -> dict[str, Any]:
        from ..common.bench.benchmark import benchmark, benchmark_auto_shard
        from .networks import load_network, shape_only

        network = load_network(name, shape_only(name, weights), shape, batch)
        ported = network.port(chosen)
        try:
            result = (benchmark_auto_shard if auto_shard else benchmark)(ported, frames)
        finally:
            ported.close()
        inputs = [list(x.shape) for x in network.inputs]
        return {"model": name, "inputs": inputs, "preset": chosen.preset, "weights": network.weights, **result}

    if model != "all":
        result = run(model, size, settings)
        print(json.dumps(result)) if as_json else _show(result, layers)
        return
    if size or weights or settings.plan or settings.preset != "accurate":
        raise InputError("`ttport bench all` sets each row's size, weights, plan and preset itself.")
    results = [run(row.model, row.size, replace(settings, preset=row.preset)) for row in HEADLINES]
    print(json.dumps({"backend": results[0]["backend"], "rows": results})) if as_json else _show_all(results)


def _show(result: dict[str, Any], count: int) -> None:
    from .tables import print_table

    print(f"{result['model']} on {result['inputs']}. Backend: {result['backend']}. Target: {result['target']}.")
    print("\n".join(label.format(result[key]) for key, label in _LABELS.items() if key in result))
    if count and (layers := result.get("layers")):
        (unit,) = layers[0].keys() - {"name", "bound"}
        total, slowest = sum(layer[unit] for layer in layers), sorted(layers, key=lambda layer: -layer[unit])[:count]
        rows = [(x["name"], f"{x[unit]:,.0f}", f"{x[unit] / total:.1%}", x.get("bound", "")) for x in slowest]
        print_table(("Slowest layers", unit.replace("_", " "), "share", "bound, by the cost model"), rows)


def _show_all(results: list[dict[str, Any]]) -> None:
    from .tables import print_table

    keys = [key for key in ("fps", "end_to_end_fps", "clocks", "estimated_fps", "dram_bytes") if key in results[0]]
    clock = results[0].get("clock")
    rows = [
        (
            f"{row.model} {row.size} {row.preset}",
            *(f"{result[key]:,.0f}" for key in keys),
            f"{result['output_pcc']:.5f}",
            f"{row.their_clocks[clock]:,} ({row.their_clocks[clock] / result['clocks']:.2f}x)"
            if clock
            else row.their_fps,
        )
        for row, result in zip(HEADLINES, results, strict=True)
    ]
    theirs = f"Tenstorrent's {clock} clocks" if clock else "Tenstorrent's published n150 fps"
    print(f"Backend: {results[0]['backend']}. Target: {results[0]['target']}. {results[0].get('note', '')}")
    print_table(("Network", *keys, "worst output PCC", theirs), rows)

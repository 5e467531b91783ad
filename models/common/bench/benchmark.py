"""A network's throughput, named for what it is: `fps` on a card, `clocks` on the simulator, else `estimated_fps`."""

import time
from collections import deque
from itertools import repeat
from typing import Any

import numpy as np

from ..device.client import Worker
from ..device.executor import as_arrays
from ..errors import CheckFailed, InputError
from ..executor import Feed
from ..graph.graph import Graph
from ..machine.cost import bound
from ..metrics import pcc
from ..port import Ported
from .measure import NOT_LOCK_STEP, timed

# Below these the output is plainly wrong, whatever the weights.
_LEAST_PCC = {"accurate": 0.95, "fast": 0.9}
_PERCENTILES = (50, 90, 99)

Result = dict[str, Any]


def _checked(ported: Ported, graph: Graph, outputs: Feed) -> float:
    expected = graph.expected(graph.feed(ported.example_inputs))
    found, name = min(((pcc(expected[name], x), name) for name, x in outputs.items()), default=(1.0, ""))
    if found < (least := _LEAST_PCC[ported.settings.preset]):
        raise CheckFailed(
            f"The {ported.backend}'s output {name} has PCC {found:.4f} against float32, under {least}, so its speed "
            "means nothing. `ttport pcc` finds the layer."
        )
    return found


def _images(ported: Ported) -> int:
    return len(ported.example_inputs[0]) if ported.example_inputs[0].ndim > 1 else 1


def estimated_fps(ported: Ported) -> float:
    return _images(ported) * ported.target.chips / sum(choice.cost.seconds for choice in ported.planning.choices)


def _on_device(ported: Ported, worker: Worker, graph: Graph, repeats: int) -> Result:
    feed, images = graph.feed(ported.example_inputs), _images(ported)
    timing = timed(worker, feed, repeats)
    result: Result = {"output_pcc": _checked(ported, graph, timing.outputs)}
    result["host_layout_ms"] = 1e3 * worker.probe("layout_seconds", as_arrays(feed, worker.program), 10) / images
    if timing.total is None:
        return {**result, "note": NOT_LOCK_STEP}
    if ported.backend == "card":
        layers = [{"name": name, "microseconds": 1e6 * spent} for name, spent in timing.layers.items()]
        return {"fps": images * ported.target.chips / timing.total, **result, "layers": layers}
    layers = [{"name": name, "clocks": spent} for name, spent in timing.layers.items()]
    return {"clocks": round(timing.total / images), "clock": timing.clock, **result, "layers": layers}


def end_to_end(ported: Ported, repeats: int) -> Result:
    """From torch tensors on the host to torch tensors on the host: streamed for the rate, one by one for latency."""
    feed, start = ported.graph.feed(ported.example_inputs), time.perf_counter()
    (last,) = deque(ported.executor.stream(repeat(feed, repeats)), 1)
    rate = repeats * _images(ported) / (time.perf_counter() - start)
    _checked(ported, ported.graph, last)
    moments = [time.perf_counter()]
    for _ in range(repeats):
        ported(*ported.example_inputs)
        moments.append(time.perf_counter())
    latencies = np.percentile(1e3 * np.diff(moments), _PERCENTILES).tolist()
    return {"end_to_end_fps": rate, "latency_ms": {f"p{p}": ms for p, ms in zip(_PERCENTILES, latencies, strict=True)}}


def benchmark(ported: Ported, repeats: int) -> Result:
    if ported.backend not in ("card", "simulator", "emulator"):
        raise InputError(f"The {ported.backend} backend has no speed to report. Choose card, simulator or emulator.")
    if ported.backend != "emulator":
        result = _on_device(ported, ported.worker, ported.graph, repeats)
    else:
        (outputs,) = ported.executor.stream([ported.graph.feed(ported.example_inputs)])
        result = {"estimated_fps": estimated_fps(ported), "output_pcc": _checked(ported, ported.graph, outputs)}
        result["layers"] = [
            {"name": choice.job.op.name, "estimated_microseconds": 1e6 * choice.cost.seconds}
            for choice in ported.planning.choices
        ]
    bounds = {choice.job.op.name: bound(choice.works, ported.target) for choice in ported.planning.choices}
    for layer in result.get("layers", ()):
        layer["bound"] = bounds[layer["name"]]
    return {
        "backend": ported.backend,
        "target": ported.target.name,
        "programs": sum(choice.cost.programs for choice in ported.planning.choices),
        "dram_bytes": ported.program.dram_bytes // _images(ported),
        **(end_to_end(ported, repeats) if ported.backend == "card" else {}),
        **result,
    }


def benchmark_auto_shard(ported: Ported, repeats: int) -> Result:
    """The same network in stock ttnn ops, each of which chooses its own sharding."""
    from ..export.stock import auto_shard_baseline

    if ported.backend not in ("card", "simulator"):
        raise InputError("Only ttnn knows what its auto-shard does: give --backend card or simulator.")
    graph, program = auto_shard_baseline(ported)
    with Worker(ported.opening()) as worker:
        worker.load(program)
        result = _on_device(ported, worker, graph, repeats)
        return {
            "backend": ported.backend,
            "target": ported.target.name,
            "programs": len(worker.probe("launches")),
            **result,
        }

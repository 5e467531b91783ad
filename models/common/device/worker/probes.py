"""Measurements of a program on its device: clocks, seconds, and what ttnn really ran."""

import time
from collections.abc import Callable
from functools import partial

import ttnn

from ...program.runner import Arrays, Runner
from .capture import captured
from .runtime import core_set, kernel, launch, on_host

_CLOCK_REGISTER = 0xFFB121F0
_PROBE_INSTRUCTIONS = 20_000
_PROBE = f"""
#include "api/compute/common.h"
void kernel_main() {{ for (int i = 0; i < {_PROBE_INSTRUCTIONS // 100}; ++i) {{ {"TTI_NOP; " * 100} }} }}
"""
_READS, _READ_BYTES = 16, 8192
_READING_PROBE = f"""
#include "api/dataflow/dataflow_api.h"
void kernel_main() {{
    const uint32_t own = get_write_ptr(0);
    for (int i = 0; i < {_READS}; ++i) noc_async_read(get_noc_addr(own), own + {_READ_BYTES}, {_READ_BYTES});
    noc_async_read_barrier();
}}
"""
_FASTEST_NOC = 64  # bytes a clock


def _clock(device: ttnn.MeshDevice) -> int:
    ttnn.synchronize_device(device)
    core = device.worker_core_from_logical_core(ttnn.CoreCoord(0, 0))
    return ttnn.cluster.read_reg(0, core.x, core.y, _CLOCK_REGISTER)


def _clocks(device: ttnn.MeshDevice, work: Callable[[], object]) -> int:
    start = _clock(device)
    work()
    return (_clock(device) - start) % 2**32


def clock_kind(runner: Runner, mesh: ttnn.MeshDevice) -> str | None:
    """What the simulator's clock counts: "timed" if moving data takes time, else "lock-step".

    None for one that lets a busy core run ahead of the clock, and so issues more than one instruction per clock.
    """
    tensor = ttnn.allocate_tensor_on_device(ttnn.Shape([32, 32]), ttnn.bfloat16, ttnn.TILE_LAYOUT, mesh)
    run = partial(launch, [tensor, tensor], core_set(1, 1), buffers=[(2, _READ_BYTES, ttnn.bfloat16)])
    if _clocks(mesh, partial(run, compute=kernel(_PROBE, ttnn.ComputeConfigDescriptor(), []))) < _PROBE_INSTRUCTIONS:
        return None
    reading = _clocks(mesh, partial(run, [kernel(_READING_PROBE, ttnn.ReaderConfigDescriptor(), [])]))
    return "timed" if reading >= _READS * _READ_BYTES / _FASTEST_NOC else "lock-step"


def layer_clocks(runner: Runner, mesh: ttnn.MeshDevice, feed: Arrays) -> tuple[dict[str, int], Arrays]:
    """One frame's clocks by layer, and its outputs. Each layer counts the moves that lead up to it."""
    runner.write([feed])
    clocks: dict[str, int] = {}
    for line in runner.program.frame:
        spent = _clocks(mesh, lambda: runner.execute(line))  # noqa: B023
        clocks[line.layer] = clocks.get(line.layer, 0) + spent
    return clocks, runner.outputs()[0]


def layer_seconds(runner: Runner, mesh: ttnn.MeshDevice, repeats: int) -> dict[str, float]:
    """Each layer's least time on the host's clock, launches included."""
    seconds: dict[str, float] = {}
    for _ in range(repeats):
        start = time.perf_counter()
        for line in runner.layers():
            spent, start = time.perf_counter() - start, time.perf_counter()
            seconds[line.layer] = min(spent, seconds.get(line.layer, spent))
    return seconds


def frame_seconds(runner: Runner, mesh: ttnn.MeshDevice, feed: Arrays, repeats: int) -> tuple[float, Arrays]:
    """The device's time for one frame whose input is already there, and the outputs of the last one."""
    lane = runner.next_lane() if runner.traced else None
    runner.write([feed], lane.names if lane else None)
    ttnn.synchronize_device(mesh)
    start = time.perf_counter()
    for _ in range(repeats):
        runner.device.replay(lane.trace) if lane else runner.frame()
    ttnn.synchronize_device(mesh)
    return (time.perf_counter() - start) / repeats, runner.outputs(lane.names if lane else None)[0]


def layout_seconds(runner: Runner, mesh: ttnn.MeshDevice, feed: Arrays, repeats: int) -> float:
    """The host's least time to lay one frame's input out."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        for name, held in runner.program.inputs.items():
            on_host(runner.tensor(held), [feed[name]], held.columns)
        times.append(time.perf_counter() - start)
    return min(times)


def launches(runner: Runner, mesh: ttnn.MeshDevice) -> list[tuple[str, str, str]]:
    """The layer, name and arguments of each program that ttnn launches, in ttnn's own words."""
    runner.frame()
    found = []
    for line in runner.program.frame:
        with captured() as nodes:
            runner.execute(line)
        calls = [(node["params"]["name"], node) for node in nodes if node["node_type"] == "function_start"]
        found += [(line.layer, name, " ".join(node["arguments"])) for name, node in calls if name.isalnum()]
    return found

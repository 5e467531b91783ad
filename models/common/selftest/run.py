"""Runs the checks that a record lacks, and keeps the evidence of those that fail."""

from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from itertools import cycle, islice
from typing import Any, NamedTuple

import numpy as np
import torch

from ..device.client import Worker
from ..device.executor import DeviceExecutor, Link
from ..device.opening import TRACE_BYTES, Opening
from ..device.own import runner_on
from ..errors import DeviceError, InputError
from ..executor import Feed
from ..export.script import write_script
from ..files import write_text
from ..graph.graph import Graph
from ..graph.trace import trace
from ..hardware.targets import Target
from ..kernels.kernel import Kernel
from ..kernels.registry import KERNELS
from ..planner.lower import lower
from ..planner.planning import Planning, Recipe
from ..program.program import Program
from ..settings import Settings
from .record import Record

REPLAYS = 50
TRACE = "trace"  # the one check that is no kernel's


def tested_kernels() -> dict[str, Kernel]:
    return {kernel.name: kernel for kernel in KERNELS if kernel.make_case}


class Trial(NamedTuple):
    """A kernel's case, ready to run."""

    graph: Graph
    program: Program
    feeds: list[Feed]
    answers: list[Feed]


def trial_of(kernel: Kernel, target: Target, fill_l1: bool) -> Trial:
    assert kernel.make_case
    with torch.random.fork_rng(devices=[]):  # Building a module draws from the user's random numbers.
        case = kernel.make_case(torch.Generator().manual_seed(0))
    shapes, settings = tuple(tuple(x.shape) for x in case.frames[0]), Settings(overrides=case.overrides)
    planning = Planning(trace(case.module, case.frames[0]), shapes, settings, target, Recipe())
    graph, feeds = planning.graph, [planning.graph.feed(frame) for frame in case.frames]
    answers: list[Feed] = [{name: x.bfloat16().float() for name, x in graph.expected(feed).items()} for feed in feeds]
    return Trial(graph, lower(graph, planning.plan().layers, planning.choices, target, fill_l1), [*feeds], answers)


class SelfTest:
    """On a device of its own, or on a `device` that the caller opened, where a hang cannot be survived."""

    def __init__(self, opening: Opening, record: Record, device: Any = None) -> None:
        self._opening, self._record, self._device = replace(opening, guarded=False), record, device
        self._worker: Worker | None = None

    def run(self, report: Callable[[str], None] = lambda _: None) -> None:
        """`report` is given the name of each check once it has a result."""
        with closing(self):
            for check in self.missing():
                if check == TRACE:
                    self._check_trace(report)
                else:
                    self._record.note(check, self._fault(check, 2, traced=False))
                report(check)

    def missing(self) -> Iterator[str]:
        kernels = {name: kernel for name, kernel in tested_kernels().items() if kernel.runs_on(self._opening.target)}
        essential = {name for name, kernel in kernels.items() if kernel.essential and not kernel.stand_in}
        for check in kernels if self._device else (*kernels, TRACE):
            # Nothing can be checked, or run, without an essential kernel.
            if check not in self._record.results and not self._record.failures.keys() & essential:
                yield check

    def _check_trace(self, report: Callable[[str], None]) -> None:
        """Replays the first rival kernel that passed, or else the last essential one.

        One that is as unsteady without a trace has its kernel to blame.
        """
        passed = {name: x for name, x in tested_kernels().items() if self._record.results.get(name, "not run") is None}
        kernel = next((name for name, own in passed.items() if own.stand_in), [*passed][-1])
        fault = self._fault(kernel, REPLAYS, traced=True)
        if fault and (own_fault := self._fault(kernel, REPLAYS, traced=False)):
            self._record.note(kernel, own_fault)
            report(kernel)
            if TRACE in self.missing():
                return self._check_trace(report)
        return self._record.note(TRACE, fault)

    def _fault(self, kernel: str, frames: int, traced: bool) -> str | None:
        target = self._opening.target
        graph, program, feeds, answers = trial_of(tested_kernels()[kernel], target, fill_l1=not self._device)
        if not self._device:
            self._open(traced)  # A device that does not open is no fault of a kernel's, so that error is not caught.
        fault, found, turn = None, dict[str, Any](), 0
        try:
            link = self._loaded(program)
            chips = target.chips if self._device else self._opening.chips
            # With a period of three, each of two chips, and each of two traces, sees both frames.
            turns = list(islice(cycle((0, 1, 1)), frames * chips))
            results = DeviceExecutor(graph, link, chips).stream(feeds[turn] for turn in turns)
            for number, (turn, outputs) in enumerate(zip(turns, results, strict=True), 1):
                if fault := _difference(answers[turn], found := dict(outputs)):
                    fault = f"In frame {number}, {fault}"
                    break
            if self._device:
                link.close()
        except DeviceError as error:
            fault = str(error)
        if fault:
            self._keep_evidence(f"{kernel}_traced" if traced else kernel, program, feeds[turn], answers[turn], found)
            self.close()  # Whatever went wrong may have left the device in any state.
        return fault

    def _open(self, traced: bool) -> None:
        if not self._worker or self._worker.opening.traced != traced:
            self.close()
            self._worker = Worker(replace(self._opening, traced=traced))
            self._worker.load(Program())

    def _loaded(self, program: Program) -> Link:
        if self._worker:
            self._worker.load(program)
            return self._worker
        return runner_on(self._device, program)

    def _keep_evidence(self, name: str, program: Program, feed: Feed, expected: Feed, found: Feed) -> None:
        """A script in plain ttnn that runs the case, what the device gave, and what its process printed."""
        folder = self._record.folder
        with suppress(InputError, OSError):  # `Record.note` says so if the folder cannot be written.
            facts = {
                "title": f"ttport's self-test '{name}'",
                "batch": 1,
                "min_pcc": 0.999999,
                "trace_bytes": TRACE_BYTES,
            }
            write_script("model", folder / f"{name}.py", program, self._opening.target, feed, expected, **facts)
            arrays: dict[str, Any] = {key: x.numpy() for key, x in found.items()}
            np.savez(folder / f"{name}_found.npz", **arrays)
            write_text(folder / f"{name}.log", self._worker.last_words if self._worker else "")

    def close(self) -> None:
        if self._worker:
            self._worker.close()
            self._worker = None


def _difference(expected: Feed, found: Feed) -> str | None:
    for name, wanted in expected.items():
        if len(wrong := (found[name] != wanted).nonzero()):
            first = tuple(wrong[0].tolist())
            return (
                f"{len(wrong)} of {wanted.numel()} values of {name} are wrong: "
                f"{list(first)} is {float(found[name][first]):g}, not {float(wanted[first]):g}."
            )
    return None

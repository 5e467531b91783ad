"""`port()`: a torch module, running on a backend."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from . import toolchain
from .arithmetic.weights import rounded_conv
from .device.cards import Cards
from .device.client import Worker
from .device.executor import DeviceExecutor
from .device.opening import Opening
from .device.own import as_opened, runner_on
from .emulator.executor import Emulator
from .errors import InputError, nearest
from .executor import Executor
from .graph.graph import Graph
from .graph.ops import Conv
from .graph.trace import evaluation_copy, trace
from .hardware.targets import Target, chosen_cards, usual_target
from .interpreter.device import Interpreter
from .notices import tell
from .passes import passes_of, planned_in_passes, separable_batch, stream_in_passes
from .pcc.report import Report
from .pcc.tracker import check_backend, compare
from .planner.lower import lower
from .planner.planning import Planning, Recipe, Shapes
from .planner.search import Choice
from .plans.plan import Plan, read_plan
from .precision.checking import Precision, check_precision
from .precision.floor import Floor
from .precision.raising import hardest
from .program.program import Program
from .program.runner import Runner
from .selftest.outcome import known_failures
from .selftest.run import TRACE
from .settings import DeviceId, MinPcc, Overrides, Settings
from .stored.network import Stored, write_network

PortedT = TypeVar("PortedT", bound="Ported")
Array = Tensor | np.ndarray


def _as_tensors(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """numpy's are copied, since torch takes neither read-only arrays nor reversed views such as `[..., ::-1]`."""
    return tuple(
        torch.from_numpy(x.astype(x.dtype.newbyteorder("="), order="C")) if isinstance(x, np.ndarray) else x
        for x in inputs
    )


def _shapes(inputs: Sequence[Tensor]) -> Shapes:
    return tuple(tuple(x.shape) for x in inputs)


class _Reached(Exception):
    pass


def _part(network: nn.Module, name: str, inputs: Sequence[Tensor]) -> tuple[nn.Module, tuple[Tensor, ...]]:
    """A submodule, and what it is given when the network runs on `inputs`."""
    modules = dict(network.named_modules())
    if name not in modules:
        raise InputError(f"There is no module '{name}'.{nearest(name, modules)}")
    given: list[Tensor] = []

    def stop(_module: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        given.extend(arguments)
        raise _Reached

    with modules[name].register_forward_pre_hook(stop), torch.no_grad(), suppress(_Reached):
        network(*(x.clone() for x in inputs))  # It may change its inputs in place.
    if not given:
        raise InputError(f"The network never calls its module '{name}' with tensors.")
    return modules[name], tuple(given)


class Ported:
    """A network, or with `part` one of its modules. Nothing is planned or opened before it is needed."""

    def __init__(
        self,
        network: nn.Module,
        example_inputs: Sequence[Array],
        settings: Settings | None = None,
        recipe: Recipe | None = None,
        part: str | None = None,
        device: Any = None,
    ) -> None:
        if isinstance(example_inputs, Array) or not all(isinstance(x, Array) for x in example_inputs):
            raise InputError("example_inputs must be a tuple of tensors or numpy arrays, such as (image,).")
        self._recipe, self.part = recipe or Recipe(), part
        self._given_inputs = _as_tensors(example_inputs)
        self._network = evaluation_copy(network)
        self.module, self._examples = self._network, tuple(x.float() for x in self._given_inputs)
        if part:
            self.module, self._examples = _part(self.module, part, self._examples)
        self.name = type(self.module).__name__
        self._choose_backend(settings or Settings(), device)

    def _choose_backend(self, settings: Settings, device: Any) -> None:
        self.settings, self._device = settings, device
        self.backend = self.settings.backend
        if self.backend == "auto":
            self.backend = "card" if toolchain.cards() or device else "emulator"
        self.target: Target = usual_target(self.settings.target, self.settings.device_id)
        self.device_ids = chosen_cards(self.target, 0 if device else self.settings.device_id)
        if device:
            self.target = as_opened(self.target, device)
        self._open = ExitStack()
        self._precision: Precision | None = None
        self._emulator: Emulator | None = None  # the check's, whose weights are rounded already

    def __enter__(self: PortedT) -> PortedT:
        with ExitStack() as undo:
            undo.callback(self.close)
            if self.backend != "reference":
                self.executor  # noqa: B018
            undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._open.close()

    def release(self) -> None:
        """Close the device until the next call, which opens it again."""
        if self.backend != "emulator":
            self.close()
            self._forget("worker", "executor")

    def _forget(self, *properties: str) -> None:
        for name in properties:
            vars(self).pop(name, None)

    @cached_property
    def _traced(self) -> Graph:
        """For the whole batch."""
        return trace(self.module, self._examples, self.part) if self.part else trace(self._network, self._given_inputs)

    def _planning_of(self, traced: Graph, is_part: bool) -> Planning:
        modules = {name for name, _ in self._network.named_modules(remove_duplicate=False)}
        saved = read_plan(self.settings.plan) if self.settings.plan else None

        def plan(graph: Graph, shapes: Shapes) -> Planning:
            return Planning(graph, shapes, self.settings, self.target, self._recipe, modules, is_part, saved)

        if self.part or self.settings.whole_batch:
            return plan(traced, _shapes(self._given_inputs))
        return planned_in_passes(
            traced, _shapes(self._given_inputs), self._batch, saved.inputs if saved else None, plan
        )

    @cached_property
    def planning(self) -> Planning:
        return self._checked_planning()

    def _checked_planning(self) -> Planning:
        """With the number formats checked, and raised where they had to be."""
        planning = self._planning_of(self._traced, bool(self.part))
        if (images := self._images_in(planning)) and images < self._batch:
            tell(f"Each batch of {self._batch} runs in passes of {images}.")
        idle = next(planning.overrides.idle(planning.graph.layers, planning.rows), None)
        if self.part and (idle or self.settings.plan):
            # A part leaves out the rows and overrides of the rest, which must hold there.
            self._planning_of(trace(self._network, self._given_inputs), is_part=False)
        if idle:
            tell(f"Not all overrides bear on {self.part}. {idle}")
        min_pcc, weights = self.settings.min_pcc, self._recipe.weights
        if min_pcc is not None and (weights != "synthetic" or min_pcc != "preset"):
            passes, floor = self._passes(self._examples, planning), self.settings.floor
            self._precision, emulator = check_precision(planning, passes, floor, margin=weights == "own")
            self._emulator = emulator if self.backend == "emulator" and emulator.graph is planning.graph else None
        return planning

    @cached_property
    def _batch(self) -> int:
        """How many images a call takes at most, if it may take fewer. Else 1."""
        return separable_batch(self._traced, _shapes(self._examples))

    def _images_in(self, planning: Planning) -> int | None:
        """Of one pass, if the network takes a batch of images."""
        return planning.traced.output_shapes[0][0] if self._batch > 1 else None

    def _passes(self, tensors: Sequence[Tensor], planning: Planning) -> list[Sequence[Tensor]]:
        images = self._images_in(planning)
        return list(passes_of(tensors, images)) if images else [tensors]

    @property
    def example_inputs(self) -> tuple[Tensor, ...]:
        """For one pass, which is what `graph`, `plan` and `program` describe."""
        return tuple(self._passes(self._examples, self.planning)[0])

    @property
    def precision(self) -> Precision | None:
        """What the check of the number formats found, if one was made."""
        self.planning  # noqa: B018
        return self._precision

    @property
    def graph(self) -> Graph:
        return self.planning.graph

    @cached_property
    def plan(self) -> Plan:
        return self.planning.plan(self.backend not in ("emulator", "reference") or self.planning.asks_for_sharding)

    def _emulates_sharding(self) -> bool:
        return self.planning.asks_for_sharding or any(row.shard for row in self.planning.rows.values())

    @cached_property
    def program(self) -> Program:
        return self.lowered(self.planning.choices)

    def lowered(self, choices: tuple[Choice, ...]) -> Program:
        """A device that the caller opened may be needed for more, so its spare L1 is left alone."""
        return lower(self.graph, self.planning.plan_of(choices).layers, choices, self.target, not self._device)

    def opening(self) -> Opening:
        """How to open the first device. A card is self-tested on its first use, which may change the plan."""
        by_default = self.backend == "card" and not self._device
        traced = by_default if self.settings.trace is None else self.settings.trace
        opening = Opening(self.backend, self.target, self.device_ids[0], traced, self.settings.guard)
        if self.backend == "mock" or (opening.lacks() and not self._device):
            return opening
        has_card = self.backend == "card" and bool(toolchain.cards())
        each = (replace(opening, device_id=device_id) for device_id in self.device_ids)
        failed = {check for card in each for check in known_failures(card, self._device, run_missing=has_card)}
        if (kernels := tuple(sorted(failed - {TRACE}))) != self.target.failed:
            self.target = replace(self.target, failed=kernels)
            self._forget("planning", "plan", "program")
        return replace(opening, target=self.target, traced=traced and TRACE not in failed)

    def _started(self, opening: Opening) -> Worker:
        worker = Worker(opening)
        self._open.callback(worker.close)
        worker.load(self.program)
        return worker

    @cached_property
    def worker(self) -> Worker:
        return self._started(self.opening())

    @cached_property
    def executor(self) -> Executor:
        if self.backend == "reference":
            raise InputError("The reference backend is the float32 module itself: it has no device ops to look at.")
        if self.backend == "emulator":
            rows = self.plan.layers
            return self._emulator.with_rows(rows) if self._emulator else Emulator(self.graph, rows, self.target)
        if self.backend == "interpreter":
            runner = Runner(Interpreter(self.target), self.program, bool(self.settings.trace))
            return DeviceExecutor(self.graph, runner, runner.device.chips)
        if not self._device:
            first = self.worker
            others = [self._started(replace(first.opening, device_id=number)) for number in self.device_ids[1:]]
            cards = Cards([first, *others])
            return DeviceExecutor(self.graph, cards, cards.chips)
        opening = self.opening()
        runner = runner_on(self._device, self.program, opening.traced, opening.guarded)
        self._open.callback(runner.close)
        return DeviceExecutor(self.graph, runner, self.target.chips)

    def _checked(self, inputs: Sequence[Array]) -> tuple[Tensor, ...]:
        wanted, given = ([list(getattr(x, "shape", [x])) for x in xs] for xs in (self._examples, inputs))
        if wanted != given and not self._is_short_batch(given):
            raise InputError(f"This network was ported for inputs of {wanted}, not {given}.")
        return _as_tensors(inputs)

    def _is_short_batch(self, shapes: list[list[Any]]) -> bool:
        return any(
            shapes == [[images, *x.shape[1:]] for x in self._examples]
            for images in range(1, len(self._examples[0]) if self._examples[0].ndim else 0)
        ) and (self.backend == "reference" or self._batch > 1)

    def stream(self, frames: Iterable[Sequence[Array]]) -> Iterator[Any]:
        """The module's result for each tuple of inputs. The next one uploads while this one runs."""
        batches = map(self._checked, frames)
        if self.backend == "reference":
            return (torch.no_grad()(self.module)(*(x.float().clone() for x in inputs)) for inputs in batches)
        executor = self.executor  # First, since opening a card may change the graph.

        def run(passes: Iterable[Sequence[Tensor]]) -> Iterator[Any]:
            return map(self.graph.returned, executor.stream(map(self.graph.feed, passes)))

        images = self._images_in(self.planning)
        return stream_in_passes(run, batches, images) if images else run(batches)

    def __call__(self, *inputs: Array) -> Any:
        (outputs,) = self.stream([inputs])
        return outputs

    def save(self, path: Path | str) -> None:
        """One file with the graph, the weights and the plan, for `ttport.load`."""
        plan = self.planning.plan()
        convs = (op for op in self.graph.layers if isinstance(op, Conv))
        rounded = {op.name: rounded_conv(op, plan.layers[op.name]).weight for op in convs}
        stored = Stored(
            name=self.name,
            graph=self._traced,
            plan=plan,
            input_shapes=_shapes(self._examples),
            preset=self.settings.preset,
            min_pcc=self.settings.floor,
            emulates_sharding=self._emulates_sharding(),
            rounded=rounded,
        )
        write_network(stored, Path(path))

    def compare(self, *inputs: Array, min_pcc: float | None = None) -> Report:
        """The per-op PCC report, of the worst pass. It passes if the outputs reach `min_pcc`, by default the port's."""
        floor = self.settings.floor if min_pcc is None else min_pcc
        check_backend(self.backend)
        given = self._checked(inputs or self._examples)
        if self._batch > 1:
            given = tuple(next(passes_of(given, self._batch)))  # The module itself may need its whole batch.
        with torch.no_grad():  # Copies, because a module may change its inputs in place.
            returned = tree_leaves(self.module(*(x.detach().to(torch.float32, copy=True) for x in given)))
        executor, passes = self.executor, self._passes(given, self.planning)
        worst = hardest(executor, self.graph, list(map(self.graph.feed, passes)), Floor.at(floor))
        return compare(self, passes[worst], self._passes(returned, self.planning)[worst], floor)


def port(
    module: nn.Module,
    example_inputs: Sequence[Array],
    target: str | None = None,
    backend: str = "auto",
    overrides: Overrides | None = None,
    *,
    preset: str = "accurate",
    min_pcc: MinPcc = "preset",
    plan: Path | str | None = None,
    device_id: DeviceId = 0,
    device: Any = None,
    trace: bool | None = None,
    guard: bool = False,
) -> Ported:
    """`module` on a backend, for inputs of these shapes. `device` is a ttnn device that the caller has opened."""
    path = Path(plan) if plan else None
    settings = Settings(backend, target, device_id, path, preset, overrides or {}, trace, guard, min_pcc)
    ported = Ported(module, example_inputs, settings, device=device)
    if ported.backend != "reference" or overrides or plan:
        ported.planning  # noqa: B018  What is wrong with the network or the keys is said here, not at the first call.
    return ported

"""`port()`: a torch module, running on a backend."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import torch
from torch import Tensor, nn

from . import toolchain
from .device.client import Worker
from .device.executor import DeviceExecutor
from .device.opening import Opening
from .emulator.executor import Emulator
from .errors import InputError, nearest
from .executor import Executor
from .graph.graph import Graph
from .graph.trace import evaluation_copy, trace
from .lowering.lower import lower
from .lowering.program import Program
from .planner.planning import Planning, Recipe
from .planner.search import Choice
from .plans.plan import Plan
from .settings import Overrides, Settings
from .targets import Target, find_target

if TYPE_CHECKING:
    from .pcc.report import Report

PortedT = TypeVar("PortedT", bound="Ported")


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
        network(*inputs)
    if not given:
        raise InputError(f"The network never calls its module '{name}' with tensors.")
    return modules[name], tuple(given)


class Ported:
    """A network, or with `part` one of its modules. Nothing is planned or opened before it is needed."""

    def __init__(
        self,
        network: nn.Module,
        example_inputs: Sequence[Tensor],
        settings: Settings | None = None,
        recipe: Recipe | None = None,
        part: str | None = None,
        device: Any = None,
    ) -> None:
        if isinstance(example_inputs, Tensor) or not all(isinstance(x, Tensor) for x in example_inputs):
            raise InputError("example_inputs must be a tuple of tensors, such as (image,).")
        self.settings, self._recipe, self.part, self._device = settings or Settings(), recipe or Recipe(), part, device
        self._whole_shapes = tuple(tuple(x.shape) for x in example_inputs)
        self.module, self.example_inputs = evaluation_copy(network), tuple(x.float() for x in example_inputs)
        if part:
            self.module, self.example_inputs = _part(self.module, part, self.example_inputs)
        cards = toolchain.cards()
        self.backend = self.settings.backend
        if self.backend == "auto":
            self.backend = "card" if cards or device else "emulator"
        found = cards[self.settings.device_id :]
        self.target: Target = find_target(self.settings.target or (found[0] if found else "n150"))
        if device:
            from .device.runner import as_opened

            self.target = as_opened(self.target, device)
        self._open = ExitStack()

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

    @cached_property
    def planning(self) -> Planning:
        traced = trace(self.module, self.example_inputs, self.part or "")
        return Planning(traced, self._whole_shapes, self.settings, self.target, self._recipe, bool(self.part))

    @property
    def graph(self) -> Graph:
        return self.planning.graph

    @cached_property
    def plan(self) -> Plan:
        return self.planning.plan(self.backend not in ("emulator", "reference") or self.planning.asks_for_sharding)

    @cached_property
    def program(self) -> Program:
        return self.lowered(self.planning.choices)

    def lowered(self, choices: tuple[Choice, ...]) -> Program:
        """A device that the caller opened may be needed for more, so its spare L1 is left alone."""
        return lower(self.graph, self.planning.plan_of(choices).layers, choices, self.target, not self._device)

    @property
    def _traced(self) -> bool:
        return self.backend == "card" and not self._device if self.settings.trace is None else self.settings.trace

    def opening(self) -> Opening:
        return Opening(self.backend, self.target, self.settings.device_id, self._traced)

    @cached_property
    def worker(self) -> Worker:
        worker = Worker(self.opening())
        self._open.callback(worker.close)
        worker.load(self.program)
        return worker

    @cached_property
    def executor(self) -> Executor:
        if self.backend == "reference":
            raise InputError("The reference backend is the float32 module itself: it has no device ops to look at.")
        if self.backend == "emulator":
            return Emulator(self.graph, self.plan.layers, self.target)
        if not self._device:
            worker = self.worker
            return DeviceExecutor(self.graph, worker, worker.opening.chips)
        from .device.runner import Runner

        runner = Runner(self._device, self.program, self._traced)
        self._open.callback(runner.close)
        return DeviceExecutor(self.graph, runner, self.target.chips)

    def _checked(self, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
        wanted, given = ([list(getattr(x, "shape", [x])) for x in xs] for xs in (self.example_inputs, inputs))
        if wanted != given:
            raise InputError(f"This network was ported for inputs of {wanted}, not {given}.")
        return inputs

    def stream(self, frames: Iterable[Sequence[Tensor]]) -> Iterator[Any]:
        """The module's result for each tuple of inputs. The next one uploads while this one runs."""
        frames = map(self._checked, frames)
        if self.backend == "reference":
            return (torch.no_grad()(self.module)(*(x.float().clone() for x in inputs)) for inputs in frames)
        return map(self.graph.returned, self.executor.stream(map(self.graph.feed, frames)))

    def __call__(self, *inputs: Tensor) -> Any:
        (outputs,) = self.stream([inputs])
        return outputs

    def compare(self, *inputs: Tensor) -> "Report":
        """The per-op PCC report."""
        from .pcc.tracker import compare

        return compare(self, tuple(self._checked(inputs or self.example_inputs)))


def port(
    module: nn.Module,
    example_inputs: Sequence[Tensor],
    target: str | None = None,
    backend: str = "auto",
    overrides: Overrides | None = None,
    *,
    preset: str = "accurate",
    plan: Path | str | None = None,
    device_id: int = 0,
    device: Any = None,
    trace: bool | None = None,
) -> Ported:
    """`module` on a backend, for inputs of these shapes. `device` is a ttnn device that the caller has opened."""
    settings = Settings(backend, target, device_id, Path(plan) if plan else None, preset, overrides or {}, trace)
    return Ported(module, example_inputs, settings, device=device)

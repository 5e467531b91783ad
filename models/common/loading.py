"""`load()`: a saved network, running on a backend."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from .arithmetic.weights import reuse_rounding
from .errors import InputError
from .graph.graph import Graph
from .graph.ops import Conv
from .passes import planned_in_passes
from .pcc.report import Report
from .planner.planning import Planning, Recipe, Shapes
from .plans.plan import Plan
from .port import Array, Ported
from .settings import DeviceId, Settings
from .stored.network import Stored, read_network


class _Float32(nn.Module):
    """Stands in for the module that was ported."""

    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.graph = graph

    def forward(self, *inputs: Tensor) -> Any:
        return self.graph(*inputs)


class Loaded(Ported):
    """The file has the shapes of the example inputs but not their values, which may be a patient's scan."""

    def __init__(self, stored: Stored, settings: Settings, device: Any) -> None:
        self._stored, self._recipe, self.part = stored, Recipe(), None
        self.module, self.name = _Float32(stored.graph), stored.name
        self._traced, self._examples = stored.graph, tuple(torch.zeros(shape) for shape in stored.input_shapes)
        self._choose_backend(settings, device)

    def _checked_planning(self) -> Planning:
        """Its precision was checked before it was saved."""
        plan = self._stored.plan

        def planning_of(graph: Graph, shapes: Shapes) -> Planning:
            return Planning(graph, shapes, self.settings, self.target, self._recipe, saved=plan)

        if self._batch > 1 and plan.inputs and plan.inputs[0][0] < self._batch:
            planning = planned_in_passes(self._traced, self._stored.input_shapes, self._batch, plan.inputs, planning_of)
        else:
            planning = planning_of(self._traced, plan.inputs or ())
        for op in planning.graph.layers:
            if isinstance(op, Conv) and op.name in self._stored.rounded and op.name in plan.layers:
                reuse_rounding(op, plan.layers[op.name], self._stored.rounded[op.name])
        return planning

    def _emulates_sharding(self) -> bool:
        return self._stored.emulates_sharding

    @cached_property
    def plan(self) -> Plan:
        """The emulator takes the rows as they are, and of them only what it had before they were saved."""
        plan = self.planning.plan(sharded=self.backend != "emulator")
        if self.backend == "emulator" and not self._emulates_sharding():
            return plan.model_copy(update={"layers": {name: row.formats() for name, row in plan.layers.items()}})
        return plan

    def compare(self, *inputs: Array, min_pcc: float | None = None) -> Report:
        if not inputs:
            raise InputError("A saved network has no example inputs, so give `compare` some.")
        return super().compare(*inputs, min_pcc=min_pcc)


def load(
    path: Path | str, backend: str = "auto", *, device_id: DeviceId = 0, device: Any = None, trace: bool | None = None
) -> Ported:
    """The network that `Ported.save` wrote, on the target that it was planned for."""
    stored = read_network(path := Path(path))
    settings = Settings(backend, stored.plan.target, device_id, path, stored.preset, trace=trace)
    loaded = Loaded(stored, replace(settings, min_pcc=stored.min_pcc), device)
    loaded.planning  # noqa: B018  What is wrong with the file is said here, not at the first call.
    return loaded

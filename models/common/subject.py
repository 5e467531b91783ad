"""What reports and exports need of a `Ported`. That class uses them in turn, so they cannot import it."""

from typing import Protocol

from torch import Tensor, nn

from .executor import Executor
from .graph.graph import Graph
from .hardware.targets import Target
from .planner.planning import Planning
from .plans.plan import Plan
from .program.program import Program
from .settings import Settings


class Subject(Protocol):
    module: nn.Module
    name: str
    part: str | None
    settings: Settings
    backend: str
    target: Target
    device_ids: tuple[int, ...]

    @property
    def example_inputs(self) -> tuple[Tensor, ...]: ...
    @property
    def graph(self) -> Graph: ...
    @property
    def planning(self) -> Planning: ...
    @property
    def plan(self) -> Plan: ...
    @property
    def program(self) -> Program: ...
    @property
    def executor(self) -> Executor: ...

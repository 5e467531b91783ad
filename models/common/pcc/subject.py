"""What a report needs of a ported network."""

from typing import Protocol

from torch import nn

from ..executor import Executor
from ..graph.graph import Graph
from ..hardware.targets import Target
from ..planner.planning import Planning
from ..plans.plan import Plan


class Subject(Protocol):
    module: nn.Module
    name: str
    backend: str
    target: Target

    @property
    def graph(self) -> Graph: ...
    @property
    def planning(self) -> Planning: ...
    @property
    def plan(self) -> Plan: ...
    @property
    def executor(self) -> Executor: ...

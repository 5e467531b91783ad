"""A ttnn device that the caller opened, in this process. ttnn is imported only once there is one."""

from dataclasses import replace
from typing import Any

from ..hardware.targets import Target
from ..program.program import Program
from ..program.runner import Runner


def as_opened(target: Target, mesh: Any) -> Target:
    """The target with that device's grid, chips and free L1."""
    from .worker.device import TtnnDevice

    facts: dict[str, Any] = TtnnDevice(mesh).facts()
    facts["l1_bytes"] = min(target.l1_bytes, facts["l1_bytes"])
    return replace(target, **facts)


def runner_on(mesh: Any, program: Program, traced: bool = False, guarded: bool = False) -> Runner:
    from .worker.device import TtnnDevice

    return Runner(TtnnDevice(mesh, guarded), program.as_calls(), traced)

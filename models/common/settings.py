"""How to run a network: the choices that every command and every model shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .errors import InputError

BACKENDS = ("auto", "card", "simulator", "emulator", "reference", "mock")
PRESETS = ("accurate", "fast")

Overrides = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Settings:
    backend: str = "auto"
    target: str | None = None
    device_id: int = 0
    plan: Path | None = None
    preset: str = "accurate"
    overrides: Overrides = field(default_factory=dict)
    trace: bool | None = None  # trace capture and two command queues; by default only on a card
    replan: bool = False  # search even where a shipped or cached plan matches

    def __post_init__(self) -> None:
        for kind, name, known in (("backend", self.backend, BACKENDS), ("preset", self.preset, PRESETS)):
            if name not in known:
                raise InputError(f"Unknown {kind} '{name}'. Choose from: {', '.join(known)}.")
        if self.trace and self.backend == "mock":
            raise InputError("ttnn's mock device crashes when it captures a trace. Use the simulator, or no trace.")

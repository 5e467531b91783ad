"""How to run a network: the choices that every command and every model shares."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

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

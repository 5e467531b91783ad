"""How to run a network: the choices that every command and every model shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Literal

from .errors import InputError

BACKENDS = ("auto", "card", "simulator", "emulator", "reference", "mock", "interpreter")
PRESETS = {"accurate": 0.99, "fast": 0.9}  # each with its floor for the outputs' PCC

# Keys by glob. As pairs, a glob can come more than once.
Overrides = Mapping[str, Mapping[str, Any]] | Sequence[tuple[str, Mapping[str, Any]]]
DeviceId = int | Literal["all"]
MinPcc = float | Literal["preset"] | None  # None leaves the number formats unchecked


@dataclass(frozen=True)
class Settings:
    backend: str = "auto"
    target: str | None = None
    device_id: DeviceId = 0
    plan: Path | None = None
    preset: str = "accurate"
    overrides: Overrides = field(default_factory=dict)
    trace: bool | None = None  # trace capture and two command queues; by default only on a card
    guard: bool = False  # check after each call that its kernels wrote only to their own buffers
    min_pcc: MinPcc = "preset"
    replan: bool = False  # search even where a shipped or cached plan matches
    whole_batch: bool = False  # in one pass, even where it does not stay in L1

    def __post_init__(self) -> None:
        for kind, name, known in (("backend", self.backend, BACKENDS), ("preset", self.preset, PRESETS)):
            if name not in known:
                raise InputError(f"Unknown {kind} '{name}'. Choose from: {', '.join(known)}.")
        if self.device_id != "all" and not (isinstance(self.device_id, Integral) and self.device_id >= 0):
            raise InputError(f"The device id is {self.device_id!r}, but must be a card's number, from 0, or 'all'.")
        if self.trace and self.backend == "mock":
            raise InputError("ttnn's mock device crashes when it captures a trace. Use the simulator, or no trace.")
        if self.guard and (self.backend != "simulator" or self.trace):
            raise InputError("Guard mode needs the simulator backend, without a trace.")
        if self.min_pcc not in ("preset", None) and not (isinstance(self.min_pcc, Real) and -1 <= self.min_pcc <= 1):
            raise InputError(f"min_pcc is {self.min_pcc!r}, but a PCC lies between -1 and 1, such as 0.99.")

    @property
    def floor(self) -> float:
        """The PCC that each output should reach."""
        return PRESETS[self.preset] if self.min_pcc in ("preset", None) else float(self.min_pcc)  # type: ignore[arg-type]

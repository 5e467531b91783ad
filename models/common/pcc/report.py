"""The per-op report, and `report.json`, which stores it."""

import json
from enum import Enum
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ..errors import InputError
from ..files import write_text
from ..plans.rows import FORMAT_KEYS

FORMAT = 1


class Verdict(str, Enum):
    OK = "ok"
    INHERITED = "inherited"
    LOST_PRECISION = "lost precision"
    WRONG_KERNEL = "wrong kernel"

    @property
    def blames(self) -> bool:
        return self in (Verdict.LOST_PRECISION, Verdict.WRONG_KERNEL)


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class OpReport(_Record):
    """Errors are relative. Local figures are against torch on the device's own inputs."""

    name: str
    kind: str
    verdict: Verdict
    local_pcc: float
    cumulative_pcc: float
    local_error: float
    cumulative_error: float
    emulated_error: float  # the local error that the op's formats explain
    share: float | None = None  # of the outputs' squared error, that this op's own error causes
    nans: int
    infs: int
    shape: tuple[int, ...]
    covers: tuple[str, ...]
    cores: int | None
    row: dict[str, str | int | bool]  # the op's keys in the plan

    @property
    def placement(self) -> str:
        return " ".join(str(part) for part in (self.row.get("shard"), self.cores) if part)

    @property
    def formats(self) -> str:
        words = [str(self.row[key]) for key in FORMAT_KEYS if key in self.row and key != "approximate"]
        words += ["approximate"] if self.row.get("approximate") else []
        return " ".join(word.replace("bfloat", "bf").removesuffix("_b") for word in words)

    @property
    def severity(self) -> tuple[bool, bool, bool, float]:
        """Sorts the op that is most to blame last."""
        not_finite = self.verdict.blames and self.nans + self.infs > 0
        return self.verdict is Verdict.WRONG_KERNEL, self.verdict.blames, not_finite, self.local_error


class OutputReport(_Record):
    op: str
    pcc: float
    error: float


class ErrorMap(_Record):
    """The RMS of an op's local error, in the units of its result. Infinite where it made a NaN or an Inf."""

    model_config = ConfigDict(allow_inf_nan=True)

    by_position: list[list[float]]  # a batch's images lie one below the other; large ones are shrunk
    by_channel: list[float]


class Report(_Record):
    format: Literal[1] = 1
    model: str
    weights: str | None = None
    backend: str
    target: str
    inputs: tuple[tuple[int, ...], ...]
    output_pcc: float  # of the worst output
    min_pcc: float | None = None  # what the outputs had to reach
    passed: bool | None = None  # These two and each op's share are None in a report from release 0.1.0.
    worst_op: str | None
    finding: str
    suggestion: tuple[str, ...]  # values for --set
    rewrites_agree: bool  # the rewritten graph, in float32, gives what the module gives
    outputs: tuple[OutputReport, ...]
    ops: tuple[OpReport, ...]
    error_maps: dict[str, ErrorMap] = Field(default={}, exclude=True, repr=False)  # of the worst ops, worst first

    def __getitem__(self, name: str) -> OpReport:
        return {op.name: op for op in self.ops}[name]

    @property
    def blamed(self) -> list[OpReport]:
        """Worst first."""
        return sorted((op for op in self.ops if op.verdict.blames), key=lambda op: op.severity, reverse=True)

    @property
    def heading(self) -> str:
        shapes = ", ".join("x".join(map(str, shape)) for shape in self.inputs)
        weights = f" Weights: {self.weights}." if self.weights else ""
        return f"{self.model} on {shapes}. Backend: {self.backend}. Target: {self.target}.{weights}"

    def __str__(self) -> str:
        failed = "FAILED. " if self.passed is False else ""
        return f"{self.heading}\n{failed}Output PCC: {self.output_pcc:.6f}. {self.finding}"


def write_report(report: Report, path: Path) -> None:
    write_text(path, json.dumps(report.model_dump(mode="json"), indent=1) + "\n")


def read_report(path: Path) -> Report:
    try:
        document: Any = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read the report {path}: {error.strerror}.") from None
    except ValueError:
        raise InputError(f"{path} is not JSON. Give a report.json that `ttport pcc` wrote.") from None
    found = document.get("format") if isinstance(document, dict) else None
    if found != FORMAT:
        problem = "has no 'format'" if found is None else f"is format {found!r}"
        raise InputError(f"The report {path} {problem}; this ttport reads format {FORMAT}.")
    try:
        return Report.model_validate(document)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"The report {path} is damaged: {'.'.join(map(str, first['loc']))}: {first['msg']}.") from None

"""What to tell the user about the op that is most to blame, and which `--set` to try."""

import glob
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from ..graph.ops import Constant, Input, Map
from ..plans.rows import Row
from .report import OpReport, Verdict
from .verdict import Trial, loses_precision

# The next better value of each format key.
_BETTER: dict[str, dict[object, object]] = {
    "weights_dtype": {"bfloat4_b": "bfloat8_b", "bfloat8_b": "bfloat16"},
    "dtype": {"bfloat8_b": "bfloat16"},
    "accumulate": {"none": "packer", "packer": "fp32"},
    "fidelity": {"LoFi": "HiFi2", "HiFi2": "HiFi4", "HiFi3": "HiFi4"},
    "approximate": {True: False},
}
# A change is worth suggesting if it leaves at most this share of the error.
_WORTHWHILE = 0.8


class Advice(NamedTuple):
    finding: str
    suggestion: tuple[str, ...] = ()


def advise(trial: Trial, op: OpReport) -> Advice:
    fault = f"its own error is {op.local_error:.2%}"
    if trial.local.strays:
        fault = f"{trial.local.strays} of its values are NaN or Inf where torch's are not, or the reverse"
    if op.verdict is Verdict.WRONG_KERNEL:
        finding = f"{op.name} is a wrong kernel: {fault}, and its formats explain an error of {op.emulated_error:.2%}."
        if isinstance(trial.op, Input | Constant):
            return Advice(f"{finding} The device holds other values than it was sent.")
        resharded = Row(shard="block" if trial.row.shard == "height" else "height")
        other = _assignments(op, Row(kernel="ttnn") if trial.row.kernel == "direct" else resharded)
        report = f"--reproduce {shlex.quote(op.name)} writes a test for a bug report"
        return Advice(f"{finding} Try another kernel with {_options(other)}; {report}.", other)
    finding = f"{op.name} loses precision: {fault}, as its formats explain."
    change, error = _better_formats(trial)
    if not change.given():
        return Advice(f"{finding} Better formats for this op alone do not help: look at the range of its values.")
    better = _assignments(op, change)
    return Advice(f"{finding} Try {_options(better)}, which leaves {error:.2%} in the emulator.", better)


def _assignments(op: OpReport, change: Row) -> tuple[str, ...]:
    values = {key: str(value).lower() if isinstance(value, bool) else value for key, value in change.given().items()}
    return tuple(f"{glob.escape(op.name)}.{key}={value}" for key, value in values.items())


def _options(assignments: tuple[str, ...]) -> str:
    return " ".join(f"--set {shlex.quote(assignment)}" for assignment in assignments)


def _better_formats(trial: Trial) -> tuple[Row, float]:
    """Take the step that helps most, until the op is no longer to blame or no step helps."""
    change, error = Row(), trial.local.error
    while loses_precision(trial, trial.row | change, error):
        options = [change | step for step in _steps(trial, trial.row | change)]
        errors = [trial.error_with(trial.row | option) for option in options]
        if not errors or min(errors) > _WORTHWHILE * error:
            break
        error = min(errors)
        change = options[errors.index(error)]
    return change, error


def _steps(trial: Trial, row: Row) -> Iterator[Row]:
    if isinstance(trial.op, Map) and row.dtype == "bfloat16" and trial.target.accumulates:
        yield Row(dtype="float32")
    for key, value in row.given().items():
        if value in _BETTER.get(key, ()) and (key != "accumulate" or trial.target.accumulates):
            yield Row.model_validate({key: _BETTER[key][value]})

"""What to tell the user about a bad op or a bad output, and which `--set` to try."""

import glob
import math
import shlex
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from ..emulator.executor import Emulator
from ..executor import Feed
from ..floor import Floor, first_miss
from ..graph.ops import Constant, Input
from ..planner.planning import Planning
from ..planner.raising import measured, raise_formats
from ..plans.formats import upgrades
from ..plans.rows import Row
from .report import OpReport, Verdict
from .verdict import Trial, loses_precision

# A change is worth suggesting if it leaves at most this share of the error.
_WORTHWHILE = 0.8
# A cure aims at this share of what the floor allows, since a device's rounding is not quite the emulator's.
_CURE_MARGIN = 0.5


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
    return tuple(f"{glob.escape(op.name)}.{word}" for word in change.words())


def _options(assignments: tuple[str, ...]) -> str:
    return " ".join(f"--set {shlex.quote(assignment)}" for assignment in assignments)


def _better_formats(trial: Trial) -> tuple[Row, float]:
    """Take the step that helps most, until the op is no longer to blame or no step helps."""
    change, error = Row(), trial.local.error
    while loses_precision(trial, trial.row | change, error):
        options = [change | step for step in upgrades(trial.op, trial.row | change, trial.target)]
        errors = [trial.error_with(trial.row | option) for option in options]
        if not errors or min(errors) > _WORTHWHILE * error:
            break
        error = min(errors)
        change = options[errors.index(error)]
    return change, error


def cure(planning: Planning, feed: Feed, floor: Floor, culprit: Trial | None) -> Advice:
    """The cheapest overrides that bring the outputs up to `floor` in the emulator. They may undo the user's own."""
    graph, aim = planning.graph, floor.with_margin(_CURE_MARGIN)
    rows = {op.name: planning.rows[op.name].formats() | planning.overrides.row(op) for op in graph.layers}
    emulator, expected = Emulator(graph, rows, planning.target), graph.expected(feed)
    if not first_miss(outputs := measured(emulator, feed, expected), aim):
        return Advice("Its number formats do not explain that.")
    if culprit and (name := culprit.op.name) in rows:
        emulator = emulator.with_rows(rows | {name: rows[name] | _better_formats(culprit)[0]})
        outputs = measured(emulator, feed, expected)
    if first_miss(outputs, floor) or emulator.rows == rows:
        emulator, outputs, _ = raise_formats(emulator, feed, outputs, aim, {}, bargain=math.inf)
    if first_miss(outputs, floor) or emulator.rows == rows:
        return Advice(f"No formats cure it: the best give a PCC of {outputs[0].pcc:.6f} in the emulator.")
    better = _shortest({name: emulator.rows[name].changes(row) for name, row in rows.items()}, emulator.rows)
    return Advice(f"Try {_options(better)}, which gives a PCC of {outputs[0].pcc:.6f} in the emulator.", better)


def _shortest(changes: Mapping[str, Row], rows: Mapping[str, Row]) -> tuple[str, ...]:
    """`*` stands for the layers where all that have a key end up with the same value."""
    counts = Counter(word for change in changes.values() for word in change.words())
    held = {word for row in rows.values() for word in row.words()}
    keys = Counter(word.partition("=")[0] for word in held)
    common = [word for word, count in counts.items() if count > 1 and keys[word.partition("=")[0]] == 1]
    own = (f"{glob.escape(name)}.{word}" for name in changes for word in changes[name].words() if word not in common)
    return (*(f"*.{word}" for word in common), *own)

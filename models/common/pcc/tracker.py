"""Runs the production program beside the float32 one, and compares them op by op."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..emulator.executor import Emulator
from ..errors import InputError
from ..executor import Feed
from ..graph.ops import Input
from ..metrics import agreement
from ..plans.formats import tensor_dtypes
from ..plans.rows import Row
from ..precision.floor import Floor, accuracies, first_miss
from ..precision.raising import largest, shares
from ..precision.sensitivity import Sensitivity
from ..subject import Subject
from .advice import Advice, advise, cure
from .report import ErrorMap, OpReport, OutputReport, Report, Verdict
from .verdict import Trial, judge

_MAPPED_OPS = 4
_MAP_SIDE = 160
# Float32 rounding stays far below this relative error.
_REWRITE_TOLERANCE = 0.01


def check_backend(backend: str) -> None:
    if backend in ("reference", "mock"):
        raise InputError(f"The {backend} backend has no device numerics to compare. Use emulator, simulator or card.")


@torch.no_grad()
def compare(ported: Subject, inputs: Sequence[Tensor], returned: Any, min_pcc: float) -> Report:
    """`returned` is what the module gives for these inputs."""
    is_emulated = isinstance(ported.executor, Emulator)
    graph, floor = ported.graph, Floor.at(min_pcc)
    feed = graph.feed(inputs)
    expected = graph.as_outputs(returned)
    judged = graph.judged.outputs
    ops: list[OpReport] = []
    actual: dict[str, Tensor] = {}
    harms: dict[str, float] = {}
    worst, sensitivity = _Worst(), Sensitivity(graph, feed)
    rewrites_agree = True
    for trial in track(ported, feed):
        reference = sensitivity.values.pop(name := trial.op.name)
        ops.append(_op_report(trial, reference, is_emulated))
        worst.consider(trial, ops[-1])
        harms[name] = _own_harm(trial, sensitivity)
        if name in judged:
            actual[name] = trial.result
            rewrites_agree &= agreement(expected.setdefault(name, reference), reference).error < _REWRITE_TOLERANCE
    outputs, share_of = accuracies({name: expected[name] for name in actual}, actual), shares(harms)
    miss = first_miss(outputs, floor)
    wrong = any(op.verdict is Verdict.WRONG_KERNEL for op in ops)
    advice = _conclusion(worst, ops, rewrites_agree)
    if miss and wrong:
        advice = advice._replace(finding=f"{advice.finding} As a result, {miss}.")
    elif miss and rewrites_agree:
        better = cure(ported.planning, feed, floor, worst.culprit[0] if worst.culprit else None)
        cause = f"{worst.culprit[1].name} loses precision" if worst.culprit else "The error builds up over many ops"
        finding = f"The output is bad: {miss}. {cause}. The largest shares: {largest(share_of) or 'none'}."
        advice = Advice(f"{finding} {better.finding}", better.suggestion)
    return Report(
        model=ported.name,
        backend=ported.backend,
        target=ported.target.name,
        inputs=tuple(tuple(x.shape) for x in inputs),
        output_pcc=outputs[0].pcc,
        min_pcc=min_pcc,
        passed=rewrites_agree and not miss and not wrong,
        worst_op=worst.culprit[1].name if worst.culprit else None,
        finding=advice.finding,
        suggestion=advice.suggestion,
        rewrites_agree=rewrites_agree,
        outputs=tuple(
            OutputReport(op=output.name, pcc=output.pcc, error=output.error)
            for output in sorted(outputs, key=lambda output: list(actual).index(output.name))
        ),
        ops=tuple(op.model_copy(update={"share": share_of[op.name]}) for op in ops),
        error_maps={op.name: error_map for op, error_map in worst.mapped},
    )


def track(ported: Subject, feed: Feed) -> Iterator[Trial]:
    """Each op as the device ran it. Holds only the tensors that are still needed."""
    graph, rows = ported.graph, ported.plan.layers
    dtypes = tensor_dtypes(graph, rows)
    live: dict[str, Tensor] = {}
    for op, result in ported.executor.tap(feed):
        given = [feed[op.name]] if isinstance(op, Input) else [live[name] for name in op.inputs]
        live = {name: x for name, x in live.items() if not (name in op.inputs and graph.last_use(name, op))}
        live[op.name] = result
        yield Trial(op, rows.get(op.name, Row()), dtypes, ported.target, given, result)


def _own_harm(trial: Trial, sensitivity: Sensitivity) -> float:
    """No op answers for a NaN or Inf that it was given, or that torch has too."""
    if trial.local.strays and all(x.isfinite().all() for x in trial.inputs):
        return math.inf
    return sensitivity.harm(trial.op.name, (trial.result - trial.exact).nan_to_num_(0, 0, 0))


def _op_report(trial: Trial, reference: Tensor, is_emulated: bool) -> OpReport:
    op, result, grid = trial.op, trial.result, trial.row.grid
    cumulative = agreement(reference, result)
    verdict, emulated_error = judge(trial, cumulative, is_emulated)
    finite = result.sum().isfinite()
    return OpReport(
        name=op.name,
        kind=op.kind,
        verdict=verdict,
        local_pcc=trial.local.pcc,
        cumulative_pcc=cumulative.pcc,
        local_error=trial.local.error,
        cumulative_error=cumulative.error,
        emulated_error=emulated_error,
        nans=0 if finite else int(result.isnan().sum()),
        infs=0 if finite else int(result.isinf().sum()),
        shape=op.shape,
        covers=op.covers,
        cores=math.prod(map(int, grid.split("x"))) if grid else None,
        row={"dtype": trial.dtypes[op.name], **trial.row.given()},
    )


class _Worst:
    """Keeps what the report needs of the worst ops so far, since their tensors are gone by its end."""

    def __init__(self) -> None:
        self.mapped: list[tuple[OpReport, ErrorMap]] = []
        self.culprit: tuple[Trial, OpReport] | None = None

    def consider(self, trial: Trial, op: OpReport) -> None:
        place = sum(other.severity >= op.severity for other, _ in self.mapped)
        if place < _MAPPED_OPS and (op.local_error or op.verdict.blames):
            self.mapped.insert(place, (op, _error_map(trial.exact, trial.result)))
            del self.mapped[_MAPPED_OPS:]
        if place == 0 and op.verdict.blames:
            self.culprit = trial, op


def _error_map(exact: Tensor, result: Tensor) -> ErrorMap:
    squares = (result - exact).square_()
    if not squares.sum().isfinite():
        alike = (exact == result) | exact.isnan() & result.isnan()
        squares = squares.nan_to_num_(math.inf, math.inf).masked_fill_(alike, 0)
    positions = squares.mean(1).flatten(0, 1)
    shrink = math.ceil(max(positions.shape) / _MAP_SIDE)
    positions = F.avg_pool2d(positions[None], shrink, ceil_mode=True)[0]
    return ErrorMap(by_position=positions.sqrt().tolist(), by_channel=squares.mean((0, 2, 3)).sqrt().tolist())


def _conclusion(worst: _Worst, ops: Sequence[OpReport], rewrites_agree: bool) -> Advice:
    finding, suggestion = advise(*worst.culprit) if worst.culprit else Advice("No op is to blame.")
    if (others := sum(op.verdict.blames for op in ops) - 1) > 0:
        finding += f" {others} more {'op is' if others == 1 else 'ops are'} to blame."
    if not rewrites_agree:
        finding += (
            " Even in float32 the traced and rewritten graph differs from the module: try a plan without rewrites."
        )
    return Advice(finding, suggestion)

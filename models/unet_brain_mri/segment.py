"""Scans in; masks, overlays, tables and `summary.json` out."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ..common.settings import Settings
from .cohort import Cohort, unless_empty
from .reference import check_size
from .results.folder import Folder
from .results.outputs import Outputs
from .results.scores import mean
from .results.segmentation import Masking
from .results.summary import CaseSummary, Summary
from .samples import phantom
from .scans.scan import skipping
from .segmenter import Segmenter


@dataclass(frozen=True)
class Job:
    weights: str | None
    size: tuple[int, int]
    batch: int
    masking: Masking
    probabilities: bool
    seg: bool
    out: Path


def segment(cohort: Cohort, job: Job, settings: Settings, done: Callable[[CaseSummary], None]) -> Summary:
    """Segment every scan that can be read, or without inputs the phantom. `done` hears of each as it is written."""
    check_size(job.size)
    folder = Folder(job.out, [*cohort.inputs, *cohort.choices.paths])
    outputs = Outputs(folder, cohort.inputs, job.probabilities, job.seg)
    summary = Summary(job.weights or "bundled", job.masking.threshold, job.masking.post_process, errors=cohort.errors)
    if (scans := unless_empty(cohort.scans() if cohort.inputs else iter([phantom()]))) is None:
        return summary
    with (
        Segmenter(job.weights, job.size, job.batch, settings, job.masking) as segmenter,
        closing(segmenter.run(scans)) as results,
    ):
        for scan, framing, result in results:
            with skipping(cohort.reject):
                summary.cases.append(outputs.write_case(scan, framing, result))
                done(summary.cases[-1])
    summary.backend, summary.mean_dice = segmenter.backend, mean(case.dice for case in summary.cases)
    summary.logit_pcc, summary.checked = segmenter.agreement.logit_pcc, segmenter.agreement.checked
    if summary.cases:
        outputs.write_reports(summary)
    return summary

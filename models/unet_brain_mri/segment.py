"""Scans in; masks, overlays and `summary.json` out."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from itertools import chain
from pathlib import Path

import numpy as np

from ..common.errors import InputError
from ..common.files import write_text
from ..common.settings import Settings
from .agreement import Agreement
from .checkpoint import load_unet
from .device import TtUNet
from .prediction import Volume, predict
from .reference import check_size
from .results.lesions import Dropped
from .results.outputs import Outputs
from .results.scores import dice, mean
from .samples import phantom
from .scans.cases import Sequences, read_scans
from .scans.discovery import find_cases
from .scans.scan import Scan


@dataclass(frozen=True)
class CaseSummary:
    name: str
    dice: float | None
    slices: int
    sequences: int
    tumour_voxels: int
    tumour_ml: float | None
    overlay: str
    dropped: list[Dropped]


@dataclass
class Summary:
    """What `summary.json` holds."""

    weights: str
    post_processed: bool
    backend: str = ""
    logit_pcc: float | None = None  # Of the first slice that was compared with the reference.
    checked: int = 0  # How many were.
    mean_dice: float | None = None
    cases: list[CaseSummary] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def reject(self, error: InputError) -> None:
        """Only a message's first line is kept: the rest may list what DICOM headers say."""
        self.errors.append(str(error).splitlines()[0])
        print(f"ttport: {error}", file=sys.stderr)


def segment(
    inputs: Sequence[Path],
    chosen: Sequences,
    weights: str | None,
    size: tuple[int, int],
    batch: int,
    settings: Settings,
    out: Path,
    post_process: bool = True,
) -> Summary:
    """Segment every scan that can be read, or the phantom. The others are reported, and listed in the summary."""
    check_size(size)
    if isinstance(chosen.flair, Path):
        if inputs:
            raise InputError(f"--flair {chosen.flair} is the input, so {inputs[0]} is one too many.")
        inputs, chosen = [chosen.flair], replace(chosen, flair=None)
    summary = Summary(weights or "bundled", post_process)
    outputs = Outputs(out, inputs)
    scans = _scans(inputs, chosen, summary)
    # Loading weights and opening a device take a while, so find out first whether there is anything to do.
    if (first := next(scans, None)) is None:
        return summary
    scans = chain(iter([first]), scans)
    del first
    unet = load_unet(weights)
    with (
        TtUNet(unet, size=size, batch=batch, settings=settings) as net,
        closing(predict(net, scans, size, batch)) as results,
    ):
        summary.backend = net.backend
        agreement = Agreement(unet, net.backend)
        for scan, slices in results:
            volume = Volume(scan)
            telling = agreement.watch(map(volume.add, slices))
            mask, dropped = volume.mask(post_process)
            summary.cases.append(_summarise(scan, mask, dropped, outputs.write(scan, telling.framing, mask)))
    summary.logit_pcc, summary.checked = agreement.logit_pcc, agreement.checked
    summary.mean_dice = mean(case.dice for case in summary.cases)
    write_text(outputs.summary, json.dumps(asdict(summary), indent=2) + "\n")
    return summary


def _scans(inputs: Sequence[Path], chosen: Sequences, summary: Summary) -> Iterator[Scan]:
    if not inputs:
        if chosen != Sequences():
            raise InputError(f"{chosen.flair}: no such file or folder." if chosen.flair else "The FLAIR is missing.")
        print("No input given: segmenting a generated phantom, not a real scan.")
        return iter([phantom()])
    cases = find_cases(inputs, summary.reject)
    if len(cases) > 1 and any(isinstance(choice, Path) for choice in (chosen.pre, chosen.post)):
        raise InputError(f"--pre and --post name one patient's files, but the input holds {len(cases)} cases.")
    return read_scans(cases, summary.reject, chosen)


def _summarise(scan: Scan, mask: np.ndarray, dropped: list[Dropped], overlay: Path) -> CaseSummary:
    voxels = int(mask.sum())
    return CaseSummary(
        name=scan.name,
        dice=None if scan.truth is None else dice(mask, scan.truth),
        slices=len(scan.upright(mask)),
        sequences=3 if (scan.voxels != scan.flair).any() else 1,
        tumour_voxels=voxels,
        tumour_ml=round(voxels * scan.voxel_ml, 3) if scan.voxel_ml else None,
        overlay=str(overlay),
        dropped=dropped,
    )

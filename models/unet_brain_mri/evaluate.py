"""Dice over a labelled data set, device beside reference."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import Any

import torch

from ..common.errors import InputError
from ..common.metrics import pcc
from ..common.settings import Settings
from .agreement import reference_logits
from .checkpoint import load_unet
from .cohort import Cohort, say, unless_empty
from .device import TtUNet
from .prediction import Result, Volume, predict
from .reference import SIZE, UNet, check_size
from .results.scores import dice, mean
from .results.segmentation import Masking, segmentation
from .scans.scan import Scan


def evaluate(
    cohort: Cohort, weights: str | None, size: tuple[int, int] | None, batch: int, settings: Settings, masking: Masking
) -> dict[str, Any]:
    """Per patient and over all: `dice`, `hd95_mm` and `reference_dice` against the truth; `mask_dice` and `logit_pcc`
    between the device and the reference. The figures over all are means, but the PCC is the worst patient's.
    """
    size = size or SIZE
    check_size(size)
    unlabelled: list[str] = []
    if (scans := unless_empty(_labelled(cohort.scans(), unlabelled))) is None:
        raise InputError(
            f"{cohort.inputs[0]} has no case with ground truth, so there is nothing to score against. "
            "`ttport segment --dry-run` shows how its files were understood."
        )
    unet = load_unet(weights)
    with (
        TtUNet(unet, size=size, batch=batch, settings=settings) as net,
        closing(predict(net, scans, size, batch)) as results,
    ):
        backend = net.backend
        patients = [_compare(scan, slices, unet, backend, masking) for scan, slices in results]
    if unlabelled:
        say(f"Cases left out for want of ground truth: {len(unlabelled)}, starting with {unlabelled[0]}.")
    means = ("dice", "hd95_mm", "reference_dice", "mask_dice")
    return {
        "backend": backend,
        "weights": weights or "bundled",
        "threshold": masking.threshold,
        "post_processed": masking.post_process,
        **{key: mean(patient[key] for patient in patients) for key in means},
        "logit_pcc": min(patient["logit_pcc"] for patient in patients),
        "cases": patients,
        "unlabelled": unlabelled,
        "errors": cohort.errors,
    }


def _labelled(scans: Iterable[Scan], unlabelled: list[str]) -> Iterator[Scan]:
    for scan in scans:
        for warning in scan.warnings:
            say(f"{scan.name}: {warning}")
        if scan.truth is None:
            unlabelled.append(scan.name)
        else:
            yield scan


def _compare(scan: Scan, slices: Iterable[Result], unet: UNet, backend: str, masking: Masking) -> dict[str, Any]:
    device, reference = Volume(scan), Volume(scan)
    pairs = []
    for one, logits in slices:
        expected = reference_logits(unet, one, logits, backend)
        device.add((one, logits))
        reference.add((one, expected))
        pairs.append(torch.stack([expected, logits.float()]))
    found, wanted = (segmentation(scan, volume.levels, masking, backend) for volume in (device, reference))
    return {
        "name": scan.name,
        "dice": found.measures.dice,
        "hd95_mm": found.measures.hd95_mm,
        "reference_dice": wanted.measures.dice,
        "mask_dice": dice(found.mask, wanted.mask),
        "logit_pcc": pcc(*torch.stack(pairs, dim=1)),
    }

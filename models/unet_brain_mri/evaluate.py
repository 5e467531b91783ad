"""Dice over a labelled data set, device beside reference."""

from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..common.errors import InputError
from ..common.metrics import pcc
from ..common.settings import Settings
from .agreement import reference_logits
from .checkpoint import load_unet
from .device import TtUNet
from .prediction import Result, Volume, predict
from .reference import SIZE, UNet, check_size
from .results.scores import dice, mean
from .scans.cases import read_scans, refuse
from .scans.discovery import find_cases
from .scans.scan import Scan


def evaluate(
    dataset: Path,
    weights: str | None,
    size: tuple[int, int] | None,
    batch: int,
    settings: Settings,
    post_process: bool = True,
) -> dict[str, Any]:
    """Per patient and over all: `dice` and `reference_dice` against the truth; `mask_dice` and `logit_pcc` between
    the device and the reference. The Dice figures over all are means, and the PCC is the worst patient's.
    """
    size = size or SIZE
    check_size(size)
    cases = find_cases([dataset], refuse)
    for scan in read_scans(cases):  # Reading is quick, and a device is not: refuse a bad data set first.
        _truth(scan)
    unet = load_unet(weights)
    with (
        TtUNet(unet, size=size, batch=batch, settings=settings) as net,
        closing(predict(net, read_scans(cases), size, batch)) as results,
    ):
        backend = net.backend
        patients = [_compare(scan, slices, unet, backend, post_process) for scan, slices in results]
    return {
        "backend": backend,
        "weights": weights or "bundled",
        "post_processed": post_process,
        **{key: mean(patient[key] for patient in patients) for key in ("dice", "reference_dice", "mask_dice")},
        "logit_pcc": min(patient["logit_pcc"] for patient in patients),
        "cases": patients,
    }


def _truth(scan: Scan) -> np.ndarray:
    if scan.truth is None:
        raise InputError(f"{scan.files[0]} has no _mask file beside it, so there is nothing to score against.")
    return scan.truth


def _compare(scan: Scan, slices: Iterable[Result], unet: UNet, backend: str, post_process: bool) -> dict[str, Any]:
    device, reference = Volume(scan), Volume(scan)
    pairs = []
    for one, logits in slices:
        expected = reference_logits(unet, one, logits, backend)
        device.add((one, logits))
        reference.add((one, expected))
        pairs.append(torch.stack([expected, logits.float()]))
    (found, _), (wanted, _) = device.mask(post_process), reference.mask(post_process)
    return {
        "name": scan.name,
        "dice": dice(found, _truth(scan)),
        "reference_dice": dice(wanted, _truth(scan)),
        "mask_dice": dice(found, wanted),
        "logit_pcc": pcc(*torch.stack(pairs, dim=1)),
    }

"""Training the UNet on patients with ground-truth masks."""

import json
import math
import random
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save

from ...common.errors import CheckFailed, InputError
from ...common.files import atomic, write_text
from ..reference import UNet, check_size
from ..scans.cases import read_scans, refuse
from ..scans.discovery import find_cases
from ..scans.scan import UNLABELLED, Scan
from .sampling import Slices
from .trainer import Recipe, Trainer
from .uses import USES
from .validation import Validation

# The authors' validation patients. Published scores are measured on them, so training never opens their files.
RESERVED = (
    "CS_4944",
    "CS_6667",
    "CS_6668",
    "DU_5851",
    "DU_6404",
    "DU_6408",
    "DU_7014",
    "HT_7616",
    "HT_7692",
    "HT_7879",
)


def train(dataset: Path, recipe: Recipe, out: Path) -> dict[str, Any]:
    """Train, or resume from `out`, and return the report of the round that did best on the held-out patients.

    After each round `out` holds `resume.pt`, the best round's `unet.safetensors`, and `report.json` with that
    round's scores and the learning curve.
    """
    check_size(recipe.size)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    training, held_out = split_patients(dataset, recipe.held_out, recipe.seed)
    print(f"Training on {len(training)} patients, choosing on {len(held_out)}, on the {device.type}.", flush=True)
    trainer = Trainer(recipe, Slices(training, recipe.size, device), device)
    validate = Validation(held_out, recipe.size)
    setup = {**asdict(recipe), "patients": [scan.name for scan in training]}
    progress = trainer.resume(out / "resume.pt", setup)
    while progress["round"] < recipe.rounds:
        first, last = (recipe.steps * (progress["round"] + offset) // recipe.rounds for offset in (0, 1))
        start = time.monotonic()
        torch.manual_seed(recipe.seed * recipe.steps + first)
        loss = float(sum(map(trainer.step, range(first, last)))) / (last - first)
        if not math.isfinite(loss):
            raise CheckFailed(f"Training diverged before step {last}.")
        state = trainer.checkpoint()
        averaged = UNet().to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        averaged.load_state_dict(state)
        scores = validate(averaged)
        means = {name: scores[name]["mean_dice"] for name in USES}
        score = sum(use.share * means[name] for name, use in USES.items())
        progress.update(round=progress["round"] + 1, seconds=progress["seconds"] + time.monotonic() - start)
        progress["curve"].append({"step": last, "loss": loss, **means})
        listed = ", ".join(f"{name} {value:.3f}" for name, value in means.items())
        print(f"Step {last}, {progress['seconds']:.0f} s: loss {loss:.3f}. Held-out Dice: {listed}", flush=True)
        if score >= progress["best"]["score"]:
            progress["best"] = {"score": score, "step": last, "seconds": progress["seconds"], **scores}
            with atomic(out / "unet.safetensors") as scratch:
                scratch.write_bytes(save(state))
        report = {"setup": setup, **progress["best"], "curve": progress["curve"]}
        write_text(out / "report.json", json.dumps(report, indent=2))
        trainer.save(out / "resume.pt", progress)
    return progress["best"]


def split_patients(dataset: Path, held_out: int, seed: int) -> tuple[list[Scan], list[Scan]]:
    """The patients to train on, and those to choose the checkpoint on. Neither includes a reserved one."""
    found = find_cases([dataset], refuse)
    cases = [case for case in found if not any(patient in str(case.files[0]).upper() for patient in RESERVED)]
    if len(cases) < len(found):
        print(f"Leaving out {len(found) - len(cases)} of the authors' validation patients.")
    if len(cases) <= held_out:
        raise InputError(f"{dataset} has {len(cases)} patients to train on: too few to hold out {held_out}.")
    scans = list(read_scans(cases))
    for scan in scans:
        if scan.truth is None or (scan.truth == UNLABELLED).any():
            raise InputError(f"{scan.files[0]}: training needs a _mask file beside every file of this patient.")
    random.Random(seed).shuffle(scans)
    return scans[held_out:], sorted(scans[:held_out], key=lambda scan: scan.name)

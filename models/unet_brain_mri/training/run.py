"""Training or fine-tuning the UNet on patients with ground truth, in rounds that can be resumed."""

import hashlib
import json
import math
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save
from torch import Tensor

from ...common.errors import CheckFailed, InputError
from ...common.files import atomic, write_text
from ...common.frames import progress as with_progress_bar
from ..checkpoint import load_unet
from ..cohort import Cohort
from ..reference import UNet, check_size
from .patients import split_patients
from .sampling import Slices
from .trainer import Recipe, Trainer
from .uses import AS_GIVEN, USES, Use
from .validation import Validation

FORMAT = 2  # Of report.json and resume.pt.


def train(cohort: Cohort, recipe: Recipe, out: Path, weights: str | None = None) -> dict[str, Any]:
    """Train from `weights` or from nothing, or resume from `out`. Returns what `report.json` holds.

    After each round `out` holds `resume.pt`, the best round's `unet.safetensors`, and `report.json` with that
    round's scores on the held-out patients and the learning curve. Given weights compete as step 0.
    """
    check_size(recipe.size)
    checkpoint = out / "unet.safetensors"
    if weights and Path(weights).resolve() == checkpoint.resolve():
        raise InputError(f"Training would replace {weights}, which it starts from. Choose another --out.")
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    start = load_unet(weights).state_dict() if weights else None
    # A model for everyone must bear every use. One's own model is for scans like one's own.
    uses = AS_GIVEN if weights else USES
    training, held_out = split_patients(cohort, recipe.held_out, recipe.seed, fine_tuning=bool(weights))
    print(f"Training on {len(training)} patients, choosing on {len(held_out)}, on the {device.type}.", flush=True)
    trainer = Trainer(recipe, Slices(training, recipe.size, device, uses), device, start)
    validate = Validation(held_out, recipe.size, uses)
    setup = {
        "format": FORMAT,
        **asdict(replace(recipe, held_out=len(held_out))),
        "patients": [scan.name for scan in training],
        "weights": start and hashlib.sha256(save(start)).hexdigest(),
    }
    progress = trainer.resume(out / "resume.pt", setup)

    def score(step: int, state: dict[str, Tensor], loss: float | None) -> dict[str, Any]:
        scores = _scores(validate, state, device, uses)
        means = {name: scores[name]["mean_dice"] for name in uses}
        progress["curve"].append({"step": step, "loss": loss, **means})
        listed = ", ".join(f"{name} {value:.3f}" for name, value in means.items())
        so_far = "Before training" if loss is None else f"Step {step} of {recipe.steps}: loss {loss:.3f}"
        print(f"{so_far}. Held-out Dice: {listed}", flush=True)
        if scores["score"] >= progress["best"]["score"]:
            progress["best"] = {"step": step, "seconds": progress["seconds"], **scores}
            with atomic(checkpoint) as scratch:
                scratch.write_bytes(save(state))
        return scores

    def report() -> dict[str, Any]:
        return {"setup": setup, "before": progress.get("before"), **progress["best"], "curve": progress["curve"]}

    if progress["round"]:
        print(f"Resuming after round {progress['round']} of {recipe.rounds}.", flush=True)
    elif start:
        progress["before"] = score(0, start, None)
    while progress["round"] < recipe.rounds:
        first, last = (recipe.steps * (progress["round"] + offset) // recipe.rounds for offset in (0, 1))
        began = time.monotonic()
        torch.manual_seed(recipe.seed * recipe.steps + first)
        steps = with_progress_bar(range(first, last), f"Round {progress['round'] + 1} of {recipe.rounds}", last - first)
        loss = float(sum(map(trainer.step, steps))) / (last - first)
        if not math.isfinite(loss):
            raise CheckFailed(f"Training diverged before step {last}.")
        progress.update(round=progress["round"] + 1, seconds=progress["seconds"] + time.monotonic() - began)
        score(last, trainer.checkpoint(), loss)
        write_text(out / "report.json", json.dumps(report(), indent=2))
        trainer.save(out / "resume.pt", progress)
    return report()


def _scores(
    validate: Validation, state: Mapping[str, Tensor], device: torch.device, uses: Mapping[str, Use]
) -> dict[str, Any]:
    unet = UNet().to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    unet.load_state_dict(state)
    scores = validate(unet)
    return {"score": sum(use.share * scores[name]["mean_dice"] for name, use in uses.items()), **scores}

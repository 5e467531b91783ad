"""`ttport train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..common.errors import InputError
from . import options


def command(
    dataset: Annotated[Path, Argument(help="A folder of patients, each slice with its _mask file.", readable=False)],
    steps: Annotated[int, Option(min=1, help="Optimiser steps.")] = 30_000,
    batch: Annotated[int, Option(min=1, help="Slices per step.")] = 32,
    held_out: Annotated[int, Option(min=1, help="Patients kept apart to choose the checkpoint on.")] = 10,
    rounds: Annotated[int, Option(min=1, help="How many times to validate, and to save for resuming.")] = 10,
    seed: Annotated[int, Option(min=0, help="Decides the split and every random draw.")] = 0,
    crop: Annotated[
        int | None, Option(min=32, help="Train on squares that grow from this side to whole slices: for CPUs.")
    ] = None,
    size: options.Size = None,
    out: options.Out = Path("runs/unet"),
) -> None:
    """Train the brain-MRI UNet with torch, on a CUDA GPU if there is one. Run it again to resume."""
    if rounds > steps:
        raise InputError(f"--rounds {rounds} is more than --steps {steps}.")

    from ..unet_brain_mri.reference import SIZE
    from ..unet_brain_mri.training import Recipe, train

    best = train(dataset, Recipe(steps, batch, held_out, rounds, options.parse_size(size, SIZE), seed, crop), out)
    print(f"Kept step {best['step']}: {out / 'unet.safetensors'}. Its scores are in {out / 'report.json'}")

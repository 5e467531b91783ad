"""`ttport train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ..common.errors import InputError
from . import options


def command(
    dataset: Annotated[Path, Argument(help="A folder of patients, each slice with its _mask file.", readable=False)],
    steps: Annotated[int, Option(min=1, help="Optimiser steps.")] = 1200,
    batch: Annotated[int, Option(min=1, help="Slices per step.")] = 12,
    held_out: Annotated[int, Option(min=1, help="Patients kept apart to choose the checkpoint on.")] = 15,
    rounds: Annotated[int, Option(min=1, help="How many times to validate, and to save for resuming.")] = 1,
    seed: Annotated[int, Option(min=0, help="Decides the split and every random draw.")] = 0,
    crop: Annotated[int, Option(min=32, help="Crops start at this side and grow. 256 gives whole slices.")] = 96,
    size: options.Size = None,
    out: options.Out = Path("runs/unet"),
) -> None:
    """Train the brain-MRI UNet, on a CUDA GPU if there is one. Run it again to resume from the last round."""
    if rounds > steps:
        raise InputError(f"--rounds {rounds} is more than --steps {steps}.")

    from ..unet_brain_mri.reference import SIZE
    from ..unet_brain_mri.training.run import train
    from ..unet_brain_mri.training.trainer import Recipe

    best = train(dataset, Recipe(steps, batch, held_out, rounds, options.parse_size(size, SIZE), seed, crop), out)
    print(f"Kept step {best['step']}: {out / 'unet.safetensors'}. Its scores are in {out / 'report.json'}")

"""`ttport train`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..common.errors import InputError
from . import options
from .segment import Flair, Post, Pre, Truth


def command(
    dataset: Annotated[
        Path, Argument(help="A folder of labelled patients, in any layout that segment reads.", readable=False)
    ],
    weights: Annotated[
        str | None, Option(help="Fine-tune these: 'bundled', 'official' or a file. Default: start from random ones.")
    ] = None,
    steps: Annotated[int | None, Option(min=1, help="Optimiser steps. Default: 1200, or 400 to fine-tune.")] = None,
    batch: Annotated[int, Option(min=1, help="Slices per step.")] = 12,
    held_out: Annotated[
        int | None, Option(min=1, help="Patients kept apart to score on. Default: 15, or to fine-tune a fifth at most.")
    ] = None,
    rounds: Annotated[
        int | None,
        Option(min=1, help="How many times to score, and to save for resuming. Default: 1, or 4 to fine-tune."),
    ] = None,
    seed: Annotated[int, Option(min=0, help="Decides the split and every random draw.")] = 0,
    crop: Annotated[int, Option(min=32, help="Crops start at this side and grow. 256 gives whole slices.")] = 96,
    flair: Flair = None,
    pre: Pre = None,
    post: Post = None,
    truth: Truth = None,
    size: options.Size = None,
    out: options.Out = Path("runs/unet"),
) -> None:
    """Train or fine-tune the brain-MRI UNet, on a CUDA GPU if there is one. Run it again to resume."""
    steps = steps or (400 if weights else 1200)
    rounds = rounds or (min(4, steps) if weights else 1)
    if rounds > steps:
        raise InputError(f"--rounds {rounds} is more than --steps {steps}.")

    from ..unet_brain_mri.cohort import Cohort
    from ..unet_brain_mri.reference import SIZE
    from ..unet_brain_mri.scans.grouping import Choices
    from ..unet_brain_mri.training.run import train
    from ..unet_brain_mri.training.trainer import Recipe

    cohort = Cohort(*Choices.parse([dataset], flair, pre, post, truth))
    report = train(
        cohort, Recipe(steps, batch, held_out, rounds, options.parse_size(size, SIZE), seed, crop), out, weights
    )
    if weights:
        print(f"Held-out Dice: {report['before']['score']:.3f} before, {report['score']:.3f} after.")
    if weights and not report["step"]:
        print("No round did better than the weights that it started from, so those were kept.")
    print(f"Kept step {report['step']}: {out / 'unet.safetensors'}. Its scores are in {out / 'report.json'}")
    if cohort.errors:
        raise Exit(InputError.exit_code)

"""`ttport eval`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..common.errors import InputError
from ..common.settings import Settings
from . import options
from .segment import Flair, Post, Pre, Threshold, Truth


@options.with_settings
def command(
    settings: Settings,
    model: Annotated[str, Argument(help="unet, yolov4 or yolov4-tiny.")],
    dataset: Annotated[Path, Argument(help="Labelled MRI, or COCO annotations and images.", readable=False)],
    as_json: options.AsJson = False,
    weights: options.Weights = None,
    post_process: Annotated[
        bool, Option(help="Score the UNet's masks as `ttport segment` post-processes them.")
    ] = True,
    threshold: Threshold = 0.5,
    flair: Flair = None,
    pre: Pre = None,
    post: Post = None,
    truth: Truth = None,
    size: options.Size = None,
    batch: options.Batch = 1,
) -> None:
    """Dice or COCO mAP on a labelled data set, the backend beside the float32 reference."""
    shape = options.parse_size(size, (0, 0)) if size else None

    from .networks import MODELS
    from .tables import print_table

    if model not in MODELS:
        raise InputError(f"There is no metric for '{model}'. Choose from: {', '.join(MODELS)}.")
    if model == "unet":
        from ..unet_brain_mri.cohort import Cohort
        from ..unet_brain_mri.evaluate import evaluate as dice
        from ..unet_brain_mri.results.segmentation import Masking
        from ..unet_brain_mri.scans.grouping import Choices

        cohort = Cohort(*Choices.parse([dataset], flair, pre, post, truth))
        result = dice(cohort, weights, shape, batch, settings, Masking(threshold, post_process))
        headings = ["Case", f"Dice, {result['backend']}", "Dice, float32", "Dice between them", "Logit PCC"]
        keys = ("dice", "reference_dice", "mask_dice", "logit_pcc")
        rows = [[case.get("name", "All"), *(f"{case[key]:.5f}" for key in keys)] for case in (*result["cases"], result)]
    else:
        from ..yolov4.evaluate import evaluate as mean_precision

        result = mean_precision(model, dataset, weights, shape, batch, settings)
        headings = ["Metric", result["backend"], "float32"]
        names = {"map": "mAP", "map50": "mAP@0.5"}
        rows = [[names[key], *(f"{100 * result[side][key]:.2f}" for side in ("device", "reference"))] for key in names]
    if as_json:
        print(json.dumps(result))
    else:
        print(f"Backend: {result['backend']}. Weights: {result['weights']}.")
        print_table(headings, rows)
    if result.get("errors"):
        raise Exit(InputError.exit_code)

"""`ttport eval`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from ..common.errors import InputError
from ..common.settings import Settings
from . import detection, options
from .segment import THRESHOLD, Flair, Post, Pre, Truth

_BOX_THRESHOLD = 0.001  # as in darknet's validation
_THRESHOLD_HELP = f"Score the voxels or boxes above this. Default: {THRESHOLD} for voxels, {_BOX_THRESHOLD} for boxes."


@options.with_settings
def command(
    settings: Settings,
    model: Annotated[str, Argument(help="unet, yolov4, yolov4-tiny or a darknet .cfg file.")],
    dataset: Annotated[
        Path, Argument(help="Labelled MRI, or images with COCO annotations or darknet labels.", readable=False)
    ],
    as_json: options.AsJson = False,
    weights: options.Weights = None,
    threshold: Annotated[float | None, Option(min=0, max=1, help=_THRESHOLD_HELP)] = None,
    post_process: Annotated[
        bool, Option(help="Score the UNet's masks as `ttport segment` post-processes them.")
    ] = True,
    flair: Flair = None,
    pre: Pre = None,
    post: Post = None,
    truth: Truth = None,
    cfg: detection.Cfg = None,
    names: detection.Names = None,
    classes: detection.Classes = None,
    iou: detection.Iou = detection.IOU,
    nms: detection.Nms = None,
    size: options.Size = None,
    batch: options.Batch = 1,
) -> None:
    """Dice or COCO mAP on a labelled data set, the backend beside the float32 reference."""
    shape = options.parse_size(size, (0, 0)) if size else None

    from .networks import MODELS, is_yolo
    from .tables import print_table

    if model != "unet" and not is_yolo(model):
        raise InputError(f"There is no metric for '{model}'. Choose from: {', '.join(MODELS)}, or a .cfg file.")
    if model == "unet" and (cfg or names or classes or nms or iou != detection.IOU):
        raise InputError("--cfg, --names, --classes, --iou and --nms are for detectors, not the UNet.")
    if model != "unet" and (flair or pre or post or truth or not post_process):
        raise InputError("--flair, --pre, --post, --truth and --no-post-process are for the UNet, not detectors.")
    if threshold is None:
        threshold = THRESHOLD if model == "unet" else _BOX_THRESHOLD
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
        from ..yolov4.detector import Options
        from ..yolov4.evaluate import SIDES
        from ..yolov4.evaluate import evaluate as mean_precision

        chosen = Options(model, weights, cfg, names, shape, batch, threshold, iou, nms, detection.split(classes))
        result = mean_precision(dataset, chosen, settings)
        sides = (result["backend"], "float32")
        headings = ["Class", "Boxes", *(f"{metric}, {side}" for metric in ("AP", "AP@0.5") for side in sides)]
        mean: dict[str, Any] = result | {"name": "All (mAP)", "boxes": sum(row["boxes"] for row in result["classes"])}
        rows = [
            [row["name"], row["boxes"], *(f"{100 * row[side][key]:.2f}" for key in ("map", "map50") for side in SIDES)]
            for row in (*result["classes"], mean)
        ]
    if as_json:
        print(json.dumps(result))
    else:
        print(f"Backend: {result['backend']}. Weights: {result['weights']}.")
        print_table(headings, rows)
    if result.get("errors"):
        raise Exit(InputError.exit_code)

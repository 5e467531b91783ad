"""`ttport detect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..common.errors import InputError
from ..common.settings import Settings
from . import options


@options.with_settings
def command(
    settings: Settings,
    inputs: Annotated[list[Path], Argument(help="Photos, and folders to search for photos.", readable=False)],
    model: Annotated[str, Option(help="yolov4 or yolov4-tiny.")] = "yolov4",
    weights: Annotated[
        str | None, Option(help="A .weights, .pth or .safetensors file, or 'synthetic'. Default: the published ones.")
    ] = None,
    names: Annotated[Path | None, Option(help="Class names, one per line. Default: COCO's.")] = None,
    cfg: Annotated[Path | None, Option(help="Darknet's .cfg, for weights trained with their own anchors.")] = None,
    threshold: Annotated[float, Option(min=0, max=1, help="Keep boxes that score above this.")] = 0.25,
    iou: Annotated[float, Option(min=0, max=1, help="Drop a box that overlaps a better one by more.")] = 0.45,
    draw: Annotated[bool, Option(help="Write each photo with its boxes drawn.")] = True,
    size: options.Size = None,
    batch: options.Batch = 1,
    out: options.Out = Path("out/detect"),
) -> None:
    """Detect objects in photos with YOLOv4."""
    shape = options.parse_size(size, (0, 0)) if size else None

    from ..yolov4.detect import Job, detect

    summary = detect(inputs, Job(model, weights, cfg, names, shape, batch, threshold, iou, draw, out), settings)
    if summary.photos:
        print(f"Photos: {summary.photos}. Detections: {summary.detections}. Written to {out}")
        print(f"Backend: {summary.backend}. Model: {model}. Weights: {summary.weights}.")
    if summary.errors:
        raise Exit(InputError.exit_code)

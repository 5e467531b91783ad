"""`ttport detect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from ..common.errors import InputError
from . import options


def command(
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
    backend: options.Backend = "auto",
    target: options.Target = None,
    device_id: options.DeviceId = 0,
    plan: options.PlanFile = None,
    preset: options.Preset = "accurate",
    overrides: options.Set = None,
    out: options.Out = Path("out/detect"),
) -> None:
    """Detect objects in photos with YOLOv4."""
    settings = options.settings(backend, target, device_id, plan, preset, overrides)
    shape = options.parse_size(size, (0, 0)) if size else None

    from ..yolov4.detect import Job, detect

    summary = detect(inputs, Job(model, weights, cfg, names, shape, batch, threshold, iou, draw, out), settings)
    if summary.photos:
        print(f"Photos: {summary.photos}. Detections: {summary.detections}. Written to {out}")
        print(f"Backend: {summary.backend}. Model: {model}. Weights: {summary.weights}.")
    if summary.errors:
        raise Exit(InputError.exit_code)

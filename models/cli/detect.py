"""`ttport detect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, format_filename

from ..common.errors import InputError
from ..common.settings import Settings
from . import detection, options

_INTERRUPTED = 130


@options.with_settings
def command(
    settings: Settings,
    inputs: Annotated[
        list[str] | None,
        Argument(help="Photos, videos, folders of them, or cameras: /dev/video0, rtsp://... Default: bundled photos."),
    ] = None,
    model: Annotated[
        str | None, Option(help="yolov4, yolov4-tiny or a .cfg file. Default: what the weights fit, else yolov4.")
    ] = None,
    weights: Annotated[
        str | None, Option(help="A .weights, .pth or .safetensors file, or 'synthetic'. Default: the published ones.")
    ] = None,
    cfg: detection.Cfg = None,
    names: detection.Names = None,
    classes: detection.Classes = None,
    threshold: Annotated[float, Option(min=0, max=1, help="Keep boxes that score above this.")] = 0.25,
    iou: detection.Iou = detection.IOU,
    nms: detection.Nms = None,
    draw: Annotated[bool, Option(help="Write each photo and video with its boxes drawn.")] = True,
    formats: Annotated[
        list[str] | None, Option("--format", help="Also write coco (results JSON) or yolo (text files). Repeatable.")
    ] = None,
    annotations: Annotated[Path | None, Option(help="Write COCO results with the ids of this COCO file.")] = None,
    frames: Annotated[int | None, Option(min=1, help="Stop each video or camera after this many frames.")] = None,
    size: options.Size = None,
    batch: options.Batch = 1,
    out: options.Out = Path("out/detect"),
) -> None:
    """Detect objects in photos and video, with YOLOv4 or your own darknet model."""
    shape = options.parse_size(size, (0, 0)) if size else None

    from ..yolov4.demo import demo
    from ..yolov4.detect import detect
    from ..yolov4.detector import Options
    from ..yolov4.results.folder import Wanted

    chosen = Options(model, weights, cfg, names, shape, batch, threshold, iou, nms, detection.split(classes))
    wanted = Wanted(out, draw, detection.split(formats) or (), annotations)
    sources, chosen = (inputs, chosen) if inputs else demo(chosen)
    summary = detect(sources, chosen, wanted, settings, frames)
    if summary.photos or summary.videos:
        counts = [f"Photos: {summary.photos}."] if summary.photos else []
        counts += [f"Videos: {summary.videos}. Frames: {summary.frames}."] if summary.videos else []
        print(*counts, f"Detections: {summary.detections}. Written to {format_filename(out)}")
        print(f"Backend: {summary.backend}. Model: {summary.model}. Weights: {summary.weights}.")
        if draw and not inputs:
            print(f"Look at {format_filename(out / f'{Path(sources[0]).stem}_detected.jpg')}")
    if summary.interrupted:
        raise Exit(_INTERRUPTED)
    if summary.errors:
        raise Exit(InputError.exit_code)

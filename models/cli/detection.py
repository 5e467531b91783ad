"""What `ttport detect` and `ttport eval` share. Nothing here may import torch."""

from pathlib import Path
from typing import Annotated

from typer import Option

IOU = 0.45

Cfg = Annotated[Path | None, Option(help="The darknet .cfg of the weights. Default: the one beside them.")]
Names = Annotated[Path | None, Option(help="Class names, one per line. Default: those beside the weights, or COCO's.")]
Classes = Annotated[list[str] | None, Option(metavar="A,B", help="Only these classes, by name or number.")]
Iou = Annotated[float, Option(min=0, max=1, help="Drop a box that overlaps a better one by more.")]
Nms = Annotated[str | None, Option(help="default (plain IoU), greedynms or diounms. Default: the model's nms_kind.")]


def split(values: list[str] | None) -> list[str] | None:
    """The items of an option that may be repeated, or hold several with commas between."""
    items = [item.strip() for value in values or [] for item in value.split(",")]
    return [item for item in items if item] or None

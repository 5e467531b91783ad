"""COCO mAP of a backend beside the float32 reference's."""

import io
import json
from collections.abc import Iterator
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.utils._pytree import tree_map

from ..common.errors import InputError
from ..common.frames import progress, run_batched
from ..common.settings import Settings
from .boxes import select
from .device import TtYolov4
from .media.photos import read_photo, to_frame
from .reference import check_size
from .weights import describe, load_yolo

# Darknet's settings for validation, and COCO's limit of detections per image.
_THRESHOLD, _IOU, _BEST = 0.001, 0.45, 100


def evaluate(
    model: str,
    dataset: Path,
    weights: str | None = None,
    size: tuple[int, int] | None = None,
    batch: int = 1,
    settings: Settings | None = None,
) -> dict[str, Any]:
    """`map` (IoU 0.5 to 0.95) and `map50`, from 0 to 1, under `device` and `reference`.

    `dataset` is a COCO annotation file, or a folder with one. Classes are its categories in the order of their ids.
    """
    if size:
        check_size(size)
    annotations = _annotation_file(dataset)
    truth = _read_truth(annotations)
    paths = _image_paths(truth, annotations)
    categories = sorted(truth.cats)
    network = load_yolo(model, weights)
    if len(categories) != network.classes:
        raise InputError(f"{annotations} has {len(categories)} categories, but the weights {network.classes} classes.")
    shape = size or network.SIZE

    def frames() -> Iterator[tuple[tuple[int, tuple[int, int], torch.Tensor], torch.Tensor]]:
        for image, path in paths.items():
            photo = read_photo(path)
            frame = to_frame(photo, shape)
            yield (image, (photo.height, photo.width), frame), frame

    rows: dict[str, list[np.ndarray]] = {"device": [], "reference": []}
    with (
        TtYolov4(network, size=shape, batch=batch, settings=settings or Settings()) as net,
        closing(run_batched(net, frames(), batch)) as results,
        torch.no_grad(),
    ):
        backend = net.backend
        for (image, photo_size, frame), outputs in progress(results, "Evaluating", len(paths)):
            expected = outputs if backend == "reference" else tree_map(lambda x: x[0], network(frame[None]))
            for side, decoded in (("device", outputs), ("reference", expected)):
                found = select(decoded, shape, photo_size, _THRESHOLD, _IOU)[:_BEST]
                table = [(image, *bbox, score, categories[category]) for category, score, bbox in found]
                rows[side].append(np.reshape(table, (-1, 7)))
    about = {"model": model, "weights": describe(weights), "backend": backend, "size": shape, "images": len(paths)}
    return about | {side: _score(truth, np.concatenate(tables)) for side, tables in rows.items()}


def _annotation_file(dataset: Path) -> Path:
    if dataset.is_file():
        return dataset
    files = sorted([*dataset.glob("*.json"), *dataset.glob("annotations/*.json")])
    found = [path for path in files if path.name.startswith("instances")] or files
    if len(found) != 1:
        has = ", ".join(path.name for path in found) or "none"
        raise InputError(f"{dataset} must be a COCO annotation file, or a folder with one. It has {has}.")
    return found[0]


def _read_truth(annotations: Path) -> COCO:
    truth = COCO()
    try:
        truth.dataset = {"info": {}, **json.loads(annotations.read_bytes())}
        with redirect_stdout(io.StringIO()):
            truth.createIndex()
        if not (truth.imgs and truth.anns and truth.cats):
            raise ValueError("it needs images, annotations and categories")
        for box in truth.anns.values():  # Labelling tools often leave these out, and COCOeval needs them.
            box.setdefault("area", box["bbox"][2] * box["bbox"][3])
            box.setdefault("iscrowd", 0)
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise InputError(f"{annotations} is not a COCO annotation file: {type(error).__name__}: {error}") from error
    return truth


def _image_paths(truth: COCO, annotations: Path) -> dict[int, Path]:
    """Images lie beside the annotations or their folder: directly, in `images`, or in a folder named for the split."""
    split = annotations.stem.removeprefix("instances_")
    names = {image: str(entry.get("file_name")) for image, entry in truth.imgs.items()}
    first = next(iter(names.values()))
    folders = [
        base / sub for base in annotations.absolute().parents[:2] for sub in (split, f"images/{split}", "images", "")
    ]
    folder = next((folder for folder in folders if (folder / first).is_file()), folders[0])
    if missing := [name for name in names.values() if not (folder / name).is_file()]:
        raise InputError(f"{folder} lacks {len(missing)} of the images in {annotations}, starting with {missing[0]}.")
    return {image: folder / name for image, name in names.items()}


def _score(truth: COCO, detections: np.ndarray) -> dict[str, float]:
    if len(detections) == 0:  # pycocotools fails on that.
        return {"map": 0.0, "map50": 0.0}
    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(truth, truth.loadRes(detections), "bbox")
        scorer.evaluate()
        scorer.accumulate()
        scorer.summarize()
    return {"map": float(scorer.stats[0]), "map50": float(scorer.stats[1])}

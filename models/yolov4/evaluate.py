"""COCO's average precision (AP) of a backend beside the float32 reference's, class by class."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.utils._pytree import tree_map

from ..common.errors import InputError
from ..common.frames import progress
from ..common.notices import warn
from ..common.settings import Settings
from .darknet.names import numbered
from .datasets.dataset import Dataset, Id, Labelled
from .datasets.reading import read_dataset
from .detector import Detector, Options
from .media.photos import to_pixels

SIDES = ("device", "reference")
_BEST = 100  # detections that count, for each class of each image


def evaluate(path: Path, options: Options, settings: Settings) -> dict[str, Any]:
    """`map` (IoU 0.5 to 0.95) and `map50`, from 0 to 1, under `device` and `reference`. `classes` has each one's."""
    dataset = read_dataset(path)
    detector = Detector(options, settings)
    chosen = detector.selection.classes
    classes = dataset.classes_by_category(detector.names, chosen)
    classes = {category: number for category, number in classes.items() if chosen is None or number in chosen}
    counts = Counter(
        classes[box.category]
        for image in dataset.images
        for box in image.boxes
        if box.category in classes and not box.is_crowd
    )
    if not (scored := sorted(counts)):
        raise InputError(f"{path} has no labelled boxes of these classes.")

    with detector:
        truth, found = _run(detector, dataset, classes)
    precisions = {side: _precisions(truth, found[side], scored) for side in SIDES}

    names = dict(enumerate(detector.names))
    if dataset.categories and detector.names == numbered(len(names)):
        names |= {number: dataset.categories[category] for category, number in classes.items()}
    return {
        "model": detector.network.name,
        "weights": detector.weights,
        "backend": detector.backend,
        "size": detector.framing.size,
        "images": len(dataset.images),
        **{side: _means(precisions[side]) for side in SIDES},
        "classes": [
            {"name": names[number], "boxes": counts[number]}
            | {side: _means(precisions[side][:, [column]]) for side in SIDES}
            for column, number in enumerate(scored)
        ],
    }


@torch.no_grad()
def _run(detector: Detector, dataset: Dataset, classes: Mapping[Id, int]) -> tuple[COCO, dict[str, np.ndarray]]:
    """The true boxes, and each side's rows of image, box, score and class. Images and boxes get new, clean ids."""
    boxes: list[dict[str, Any]] = []
    tables: dict[str, list[np.ndarray]] = {side: [] for side in SIDES}
    pictures = ((number, to_pixels(image.path)) for number, image in enumerate(dataset.images))
    with closing(detector.passes(pictures)) as passes:
        for done in progress(passes, "Evaluating", len(dataset.images)):
            image = dataset.images[done.tag]
            _check_size(image, done.pixels)
            scale = done.pixels.shape[1::-1] * 2 if dataset.in_fractions else 1
            for box in (box for box in image.boxes if box.category in classes):
                bbox = np.multiply(box.bbox, scale).tolist()
                about = {"id": len(boxes) + 1, "image_id": done.tag, "category_id": classes[box.category]}
                boxes.append(about | {"bbox": bbox, "area": bbox[2] * bbox[3], "iscrowd": int(box.is_crowd)})
            found = dict.fromkeys(SIDES, detector.select(done.outputs, done.pixels))
            if detector.backend != "reference":
                expected = tree_map(lambda x: x[0], detector.network(done.frame[None]))
                found["reference"] = detector.select(expected, done.pixels)
            for side in SIDES:
                rows = [(done.tag, *each.bbox, each.score, each.category) for each in found[side]]
                tables[side].append(np.reshape(rows, (-1, 7)))
    truth = COCO()
    images = [{"id": number} for number in range(len(dataset.images))]
    truth.dataset = {"info": {}, "images": images, "annotations": boxes, "categories": []}
    with redirect_stdout(io.StringIO()):
        truth.createIndex()
    return truth, {side: np.concatenate(tables[side]) for side in SIDES}


def _check_size(image: Labelled, pixels: np.ndarray) -> None:
    if image.size and image.size != pixels.shape[:2]:
        warn(
            "{} is {}x{} when upright, but its boxes are for {}x{}. They will not match.".format(
                image.path, *pixels.shape[1::-1], *image.size[::-1]
            )
        )


def _precisions(truth: COCO, detections: np.ndarray, classes: Sequence[int]) -> np.ndarray:
    """AP by IoU threshold, from 0.5 up, and by class."""
    if len(detections) == 0:  # pycocotools fails on that.
        return np.zeros((1, len(classes)))
    with redirect_stdout(io.StringIO()):
        scorer = COCOeval(truth, truth.loadRes(detections), "bbox")
        # Its first range of areas takes all objects, and the others would only cost time.
        scorer.params.catIds, scorer.params.maxDets = list(classes), [_BEST]
        scorer.params.areaRng = scorer.params.areaRng[:1]
        scorer.evaluate()
        scorer.accumulate()
    return scorer.eval["precision"][..., 0, 0].mean(1)


def _means(precisions: np.ndarray) -> dict[str, float]:
    return {"map": float(precisions.mean()), "map50": float(precisions[0].mean())}

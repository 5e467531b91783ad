"""COCO's results format, which pycocotools and FiftyOne read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from ..boxes import Detection, Selection
from ..darknet.names import COCO, classes_called, read_names
from ..datasets.dataset import Dataset, Id
from ..media.sources import Source
from ..media.video import Picture
from .naming import check_distinct

# COCO numbers its 80 categories from 1 to 90.
_COCO_IDS = [number for number in range(1, 91) if number not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


class CocoResults:
    """Ids are those of `annotations`. Without them, images get COCO's kind: the number that is their file's name."""

    def __init__(self, names: Mapping[Source, Path], selection: Selection, annotations: Dataset | None) -> None:
        if annotations:
            self._images = _listed_ids(names, annotations)
            classes = annotations.classes_by_category(selection.names, selection.classes)
            self._categories = {number: category for category, number in classes.items()}
        else:
            stems = {source: name.with_suffix("").as_posix() for source, name in names.items()}
            self._images = {source: int(stem) if stem.isdecimal() else stem for source, stem in stems.items()}
            self._categories = dict(enumerate(_usual_categories(selection.names)))
        check_distinct(self._images, "the image_id")

    def records(self, picture: Picture, detections: Sequence[Detection]) -> list[dict[str, Any]]:
        image = self._images[picture.source]
        return [
            {
                "image_id": f"{image}/{picture.frame.number:06}" if picture.frame else image,
                "category_id": self._categories[detection.category],
                "bbox": [round(value, 2) for value in detection.bbox],
                "score": round(detection.score, 5),
            }
            for detection in detections
            if detection.category in self._categories
        ]


def _usual_categories(names: Sequence[str]) -> Sequence[Id]:
    coco = read_names(COCO)
    is_coco = [classes_called(name, coco) for name in names] == [[number] for number in range(len(coco))]
    return _COCO_IDS if is_coco else range(1, len(names) + 1)


def _listed_ids(names: Mapping[Source, Path], annotations: Dataset) -> dict[Source, Id]:
    by_name = defaultdict(list)
    for image in annotations.images:
        by_name[image.path.name].append(image)
    ids = {}
    for source in names:
        images = by_name[source.path.name]
        if len(images) > 1:  # Their folders may tell them apart.
            parts = source.path.absolute().parts
            images = [image for image in images if parts[-len(image.path.parts) :] == image.path.parts]
        if len(images) != 1:
            raise InputError(f"{annotations.path} must list {source} once, to give it its image_id.")
        ids[source] = images[0].id
    return ids

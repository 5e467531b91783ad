"""A labelled data set in any format, and matching its categories to a model's classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...common.errors import InputError, nearest
from ...common.notices import warn
from ..darknet.names import classes_called, numbered

Id = int | str


class Box(NamedTuple):
    category: Id
    bbox: tuple[float, float, float, float]  # left, top, width, height
    is_crowd: bool = False


@dataclass(frozen=True)
class Labelled:
    id: Id
    path: Path
    boxes: list[Box]
    size: tuple[int, int] | None = None  # (height, width), if the annotations state it


@dataclass(frozen=True)
class Dataset:
    path: Path
    images: list[Labelled]
    categories: dict[Id, str] | None  # names in the order of their ids, or None if the ids are a model's classes
    in_fractions: bool = False  # boxes are in fractions of their image, not in pixels

    def classes_by_category(self, names: Sequence[str], chosen: Sequence[int] | None = None) -> dict[Id, int]:
        """The model's class for each category. With `chosen` classes, the others' categories need not have one."""
        used = {box.category for image in self.images for box in image.boxes}
        if self.categories is None:
            return self._by_number(used, len(names))
        found = {category: classes_called(name, names) for category, name in self.categories.items()}
        if list(names) == numbered(len(names)) and not any(found.values()):
            return self._by_order(self.categories, len(names))
        for category, name in self.categories.items():
            if category in used and len(found[category]) > 1:
                raise InputError(f"{self.path} has the category '{name}', and the model several classes of that name.")
            if category in used and not found[category] and chosen is None:
                raise InputError(
                    f"{self.path} has the category '{name}', and the model no such class.{nearest(name, names)} "
                    "Give the model's class names with --names, or choose those to use with --classes."
                )
        # Where names repeat, as Roboflow's empty parent category may, those with boxes come last and so count.
        ordered = sorted(self.categories, key=used.__contains__)
        return {category: found[category][0] for category in ordered if found[category]}

    def _by_number(self, used: set[Id], classes: int) -> dict[Id, int]:
        if beyond := used - set(range(classes)):
            image = next(image for image in self.images if any(box.category in beyond for box in image.boxes))
            raise InputError(
                f"The labels of {image.path} have a class past the model's, whose numbers end at {classes - 1}."
            )
        return {number: number for number in range(classes)}

    def _by_order(self, categories: dict[Id, str], classes: int) -> dict[Id, int]:
        if len(categories) != classes:
            raise InputError(
                f"{self.path} has {len(categories)} categories, but the weights {classes} classes. "
                "Give their names with --names, so that they can be matched."
            )
        warn(
            f"The model has no class names, so its classes are taken to be {', '.join(categories.values())}, in that "
            "order. If it was trained in another, the result is wrong: give --names."
        )
        return {category: number for number, category in enumerate(categories)}

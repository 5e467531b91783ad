"""COCO annotation files, with the ids and paths that labelling tools write."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, FiniteFloat, ValidationError

from ...common.errors import InputError
from ..darknet.text import read_text
from .dataset import Box, Dataset, Id, Labelled

_Length = Annotated[FiniteFloat, Field(ge=0)]


class _Image(BaseModel):
    id: Id
    file_name: str
    height: float | None = None
    width: float | None = None


class _Category(BaseModel):
    id: Id
    name: str | int


class _Annotation(BaseModel):
    """Without its own id, which tools repeat or start at 0, and which nothing refers to."""

    image_id: Id
    category_id: Id
    bbox: tuple[FiniteFloat, FiniteFloat, _Length, _Length]
    iscrowd: bool | None = None


class _File(BaseModel):
    images: list[_Image] = Field(min_length=1)
    categories: list[_Category] = Field(min_length=1)
    annotations: list[_Annotation] = []


Entry = TypeVar("Entry", _Image, _Category)


def read_coco(path: Path) -> Dataset:
    """Its images' paths are as it names them: `locate_images` finds the files."""
    try:
        file = _File.model_validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"]).lstrip(".")
        raise InputError(
            f"{path} is not a COCO annotation file: {place or 'the top level'}: {first['msg']}."
        ) from error
    categories = _by_id(file.categories, path, "categories")
    images = {key: _labelled(image) for key, image in _by_id(file.images, path, "images").items()}
    for number, box in enumerate(file.annotations):
        references: dict[str, Any] = {"image_id": images, "category_id": categories}
        for field, known in references.items():
            if str(getattr(box, field)) not in known:
                raise InputError(f"{path}: annotations[{number}] has the unknown {field} {getattr(box, field)!r}.")
        images[str(box.image_id)].boxes.append(Box(categories[str(box.category_id)].id, box.bbox, bool(box.iscrowd)))
    # Shorter ids first, so that "10" follows "9".
    in_order = (categories[key] for key in sorted(categories, key=lambda key: (len(key), key)))
    return Dataset(path, list(images.values()), {category.id: str(category.name) for category in in_order})


def _by_id(entries: Sequence[Entry], path: Path, what: str) -> dict[str, Entry]:
    """Keyed by text, since one file may have the same id as 7 and as "7"."""
    found: dict[str, Entry] = {}
    for entry in entries:
        if found.setdefault(str(entry.id), entry) != entry:
            raise InputError(f"{path} has two {what} with the id {entry.id!r}, so its boxes cannot be told apart.")
    return found


def _labelled(image: _Image) -> Labelled:
    size = (round(image.height), round(image.width)) if image.height and image.width else None
    return Labelled(image.id, Path(image.file_name.replace("\\", "/")), [], size)


def locate_images(dataset: Dataset) -> Dataset:
    """Images lie beside the annotations or their folder: directly, in `images`, or in a folder named for the split."""
    split = dataset.path.stem.removeprefix("instances_")
    bases = dataset.path.absolute().parents[:2]
    folders = [base / sub for base in bases for sub in (split, f"images/{split}", "images", "")]
    named = [image.path for image in dataset.images]
    # Tools also write paths of the machine that they ran on. Then the names alone must do, if they differ.
    bare = [Path(path.name) for path in named]
    layouts = [(folder, paths) for paths in (named, bare) if len(set(paths)) == len(set(named)) for folder in folders]
    ends = ((folder, paths) for folder, paths in layouts if any((folder / paths[i]).is_file() for i in (0, -1)))
    folder, paths = next(ends, layouts[0])
    if missing := [path for path in paths if not (folder / path).is_file()]:
        raise InputError(f"{folder} lacks {len(missing)} of the images in {dataset.path}, starting with {missing[0]}.")
    images = [replace(image, path=folder / path) for image, path in zip(dataset.images, paths, strict=True)]
    return replace(dataset, images=images)

"""Darknet's data sets: a text file for each image, with a line of `class x y width height` for each box."""

from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from ...common.errors import InputError
from ...common.notices import tell, warn
from ..darknet.beside import with_suffix
from ..darknet.names import read_names
from ..darknet.text import read_text
from ..media.sources import PHOTO_SUFFIXES, walk
from .dataset import Box, Dataset, Labelled

_IMAGE_FOLDERS = ("images", "JPEGImages")
# Tools let a box reach a little past its image. One in pixels or per cent is far larger.
_LARGEST = 1.5


def read_labels(path: Path) -> Dataset:
    """`path` is a folder of images, a list of them, or a `.data` file that names such a list."""
    names = None
    if path.is_dir():
        photos = [file for file in walk(path, _raise) if file.suffix.lower() in PHOTO_SUFFIXES]
    elif path.suffix.lower() == ".data":
        photos, names = _from_data_file(path)
    else:
        photos = _listed(path)
    files = [_label_file(photo) for photo in photos]
    if not (found := [file for file in files if file]):
        raise InputError(
            f"{path} must be a COCO annotation file, a folder with one, or images with darknet's labels: "
            "a .txt file for each, beside it or under labels/."
        )
    if len(found) < len(photos):
        first = photos[files.index(None)]
        warn(f"{len(photos) - len(found)} image(s) have no label file, and count as empty. The first is {first}.")
    if names := names or _names_file([found[0].parent, path if path.is_dir() else path.parent]):
        tell(f"The labels' classes are those of {names}.")
    categories = read_names(names) if names else None
    images = [
        Labelled(number, photo, _read_boxes(file, names, categories) if file else [])
        for number, (photo, file) in enumerate(zip(photos, files, strict=True))
    ]
    return Dataset(path, images, dict(enumerate(categories)) if categories else None, in_fractions=True)


def _raise(error: InputError) -> NoReturn:
    raise error


def _from_data_file(path: Path) -> tuple[list[Path], Path | None]:
    pairs = (line.partition("=") for line in read_text(path).splitlines())
    keys = {key.strip(): value.strip() for key, _, value in pairs}
    if not keys.get("valid"):
        raise InputError(f"{path} has no line `valid = FILE`, which names the list of images to score.")
    return _listed(_resolve(keys["valid"], path)), _resolve(keys["names"], path) if keys.get("names") else None


def _listed(path: Path) -> list[Path]:
    lines = filter(None, map(str.strip, read_text(path).splitlines()))
    return list(dict.fromkeys(_resolve(line, path) for line in lines))


def _resolve(name: str, listing: Path) -> Path:
    """Such paths start wherever darknet was run, which is usually the listing's folder or one above it."""
    relative = Path(name.replace("\\", "/"))
    for base in (*listing.absolute().parents[:3], Path()):
        if (base / relative).is_file():
            return base / relative
    raise InputError(f"{listing} names {name[:200]!r}, which is no file from here or from that file's folder.")


def _label_file(photo: Path) -> Path | None:
    """Beside the photo, or in its place under `labels` if the photo is under `images`."""
    beside = photo.absolute().with_suffix(".txt")
    apart = (
        folder.with_name("labels") / beside.relative_to(folder)
        for folder in beside.parents
        if folder.name in _IMAGE_FOLDERS
    )
    return next((file for file in (beside, *apart) if file.is_file()), None)


def _names_file(folders: Sequence[Path]) -> Path | None:
    """labelImg keeps the names in `classes.txt`, and CVAT in `obj.names`."""
    for folder in folders:
        files = [file for file in with_suffix([folder], ".txt") if file.stem == "classes"]
        if len(files := files or with_suffix([folder], ".names")) == 1:
            return files[0]
    return None


def _read_boxes(path: Path, names: Path | None, categories: Sequence[str] | None) -> list[Box]:
    boxes = []
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            category, x, y, width, height = map(float, line.split())
        except ValueError:
            raise InputError(f"{where}: expected `class x y width height`, not {line.strip()[:60]!r}.") from None
        if not all(0 <= value <= _LARGEST for value in (x, y, width, height)):
            raise InputError(f"{where}: a box's centre and size must be fractions of the image, from 0 to 1.")
        if not category.is_integer() or category < 0:
            raise InputError(f"{where}: the class must be a whole number, counted from 0.")
        if categories and category >= len(categories):
            raise InputError(f"{where}: class {category:.0f} is past the {len(categories)} names of {names}.")
        boxes.append(Box(int(category), (x - width / 2, y - height / 2, width, height)))
    return boxes

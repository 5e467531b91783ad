"""Telling which kind of data set a path holds."""

from pathlib import Path

from ...common.errors import InputError
from ..darknet.beside import with_suffix
from ..darknet.text import read_text
from .coco import locate_images, read_coco
from .dataset import Dataset
from .labels import read_labels


def read_dataset(path: Path) -> Dataset:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder.")
    annotations = _annotation_file(path)
    dataset = locate_images(read_coco(annotations)) if annotations else read_labels(path)
    if not any(image.boxes for image in dataset.images):
        raise InputError(f"{path} has no labelled boxes to score against.")
    return dataset


def _annotation_file(path: Path) -> Path | None:
    if not path.is_dir():
        return None if path.suffix.lower() in (".txt", ".list", ".data") else path
    files = with_suffix([path, path / "annotations"], ".json")
    found = [file for file in files if file.name.startswith("instances")]
    found = found or [file for file in files if '"annotations"' in read_text(file, errors="replace")]
    if len(found) > 1:
        raise InputError(f"{path} has several COCO annotation files: {', '.join(map(str, found))}. Name one.")
    return next(iter(found), None)

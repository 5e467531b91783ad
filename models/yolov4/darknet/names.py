"""Class names, and matching them to the names that users and data sets write."""

import unicodedata
from collections.abc import Iterable, Sequence
from pathlib import Path

from ...common.errors import InputError, nearest
from ...common.notices import tell
from ..reference import Yolo
from .beside import namesake, only_fit, with_suffix
from .text import read_text

COCO = Path(__file__).with_name("coco.names")

# Darknet's own coco.names has Pascal VOC's words for these.
_SYNONYMS = {"aeroplane": "airplane", "motorbike": "motorcycle", "sofa": "couch", "tvmonitor": "tv"}


def read_names(path: Path) -> list[str]:
    return [" ".join(line.split()) for line in read_text(path).splitlines() if line.strip()]


def numbered(classes: int) -> list[str]:
    """What stands in for names that nobody gave."""
    return [f"class {index}" for index in range(classes)]


def class_names(network: Yolo, path: Path | None = None) -> list[str]:
    """From `path`, or a file beside the network's. Without one: COCO's for 80 classes, else each class's number."""
    if path is None and (path := _beside(network)):
        tell(f"Using the class names in {path}.")
    if path is None and network.classes != 80:
        return numbered(network.classes)
    if len(names := read_names(path or COCO)) != network.classes:
        raise InputError(
            f"{path} has {len(names)} names, one per line, but the weights have {network.classes} classes."
        )
    return names


def _beside(network: Yolo) -> Path | None:
    files = [file for file in (network.weights_file, network.cfg) if file]
    for file in files:
        if found := namesake(file, ".names"):
            return found
    # The published weights know COCO's classes, whatever else their folder holds.
    if network.origin == "published":
        return None
    candidates = with_suffix((file.parent for file in files), ".names")
    return only_fit(candidates, lambda file: len(read_names(file)) == network.classes, "--names")


def _spelling(name: str) -> str:
    """What is left of a name without case, spaces, hyphens and underscores."""
    bare = "".join(unicodedata.normalize("NFKC", name).casefold().replace("_", " ").replace("-", " ").split())
    return _SYNONYMS.get(bare, bare)


def classes_called(name: str, names: Sequence[str]) -> list[int]:
    """Those with exactly this name, else those that spell it another way."""
    exact = [index for index, known in enumerate(names) if known == name]
    return exact or [index for index, known in enumerate(names) if _spelling(known) == _spelling(name)]


def choose_classes(wanted: Iterable[str | int], names: Sequence[str]) -> list[int]:
    """The numbers of classes that are given by name or by number. A name wins, for classes such as digits."""
    chosen: set[int] = set()
    for item in wanted:
        found = classes_called(item, names) if isinstance(item, str) else []
        if not found and str(item).isdecimal() and int(item) < len(names):
            found = [int(item)]
        if not found:
            hint = f" Their numbers end at {len(names) - 1}." if str(item).isdecimal() else nearest(str(item), names)
            raise InputError(f"The model has no class '{item}'.{hint}")
        chosen.update(found)
    return sorted(chosen)

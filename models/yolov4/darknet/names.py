"""Class names."""

from importlib.resources import files
from pathlib import Path

from ...common.errors import InputError

_COCO = Path(str(files(__package__) / "coco.names"))


def class_names(path: Path | None, classes: int) -> list[str]:
    """One name per line of `path`. Without a file: COCO's for 80 classes, else each class's number."""
    if path is None and classes != 80:
        return [f"class {index}" for index in range(classes)]
    try:
        lines = (path or _COCO).read_text("utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, with one class name per line.") from error
    names = [" ".join(line.split()) for line in lines if line.strip()]
    if len(names) != classes:
        raise InputError(f"{path} has {len(names)} names, one per line, but the weights have {classes} classes.")
    return names

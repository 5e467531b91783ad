"""Darknet's `.weights` files: a header, then every conv's float32 values, with no names and no shapes."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO

import numpy as np
import torch

from ...common.checkpoints import State
from ...common.errors import InputError
from ...common.files import atomic
from ..reference import MODELS, Yolo

# A file's length is all that says which stock model it is for. Past this many classes, their lengths overlap.
MAX_CLASSES = 20_000

_VERSION = struct.Struct("<3I")
# A layer's tensors in the file's order. Each layer has some of them: it is a bare conv, or has one, and maybe a norm.
_PARTS = "bias weight conv.bias norm.bias norm.weight norm.running_mean norm.running_var conv.weight".split()  # noqa: SIM905


def read_weights(path: Path, network: Yolo) -> State:
    """The file's values, under the names and in the shapes of `network`."""
    shapes = _shapes(network)
    if (found := count_values(path)) != (needed := count_needed(network)):
        raise InputError(
            f"{path} does not match {network.cfg or network.name}: it holds {found:,.0f} values, and that network "
            f"takes {needed:,}. {_mismatch(network, found)}"
        )
    with _opened(path) as file:
        values = torch.from_numpy(np.fromfile(file, "<f4"))
    pieces = values.split([shape.numel() for shape in shapes.values()])
    return {key: piece.view(shape) for (key, shape), piece in zip(shapes.items(), pieces, strict=True)}


def write_weights(network: Yolo, path: Path) -> None:
    state = network.state_dict()
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.write(_VERSION.pack(0, 2, 5) + bytes(8))
        for key in _shapes(network):
            state[key].numpy().astype("<f4").tofile(file)


def count_values(path: Path) -> float:
    """Not a whole number if the file ends within one."""
    with _opened(path) as file:
        return (path.stat().st_size - file.tell()) / 4


def count_needed(network: Yolo) -> int:
    return sum(shape.numel() for shape in _shapes(network).values())


def stock_model_of(values: float) -> tuple[str, int] | None:
    """The stock model and the number of classes that take this many values."""
    for model in MODELS:
        if classes := _classes_taking(skeleton(model), values):
            return model, classes
    return None


@cache
def skeleton(model: str, classes: int = 80) -> Yolo:
    """A stock network's names and shapes, without storage."""
    with torch.device("meta"):
        return MODELS[model](classes)


@contextmanager
def _opened(path: Path) -> Iterator[BinaryIO]:
    """The file, past its header: three version numbers, then the images seen, which grew to 64 bits in version 0.2."""
    try:
        with path.open("rb") as file:
            if len(version := file.read(_VERSION.size)) < _VERSION.size:
                raise InputError(f"{path} is truncated: {len(version)} bytes is less than a darknet header.")
            major, minor, _ = _VERSION.unpack(version)
            if max(major, minor) >= 1000:
                raise InputError(
                    f"{path} is not a darknet weights file. Other formats must end in .pth, .pt or .safetensors."
                )
            file.read(8 if 10 * major + minor >= 2 else 4)
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _shapes(network: Yolo) -> dict[str, torch.Size]:
    state = network.state_dict()
    keys = (f"{layer}.{part}" for layer in network.layers() for part in _PARTS)
    return {key: state[key].shape for key in keys if key in state}


def _classes_taking(network: Yolo, values: float) -> int | None:
    """The number of classes with which these layers would take this many values."""
    filters = (network.get_parameter(f"{head}.weight")[0].numel() + 1 for head in network.heads())
    per_class = sum(size * len(scale.anchors) for size, scale in zip(filters, network.scales, strict=True))
    more, rest = divmod(values - count_needed(network), per_class)
    classes = network.classes + int(more)
    return classes if rest == 0 and 0 < classes <= MAX_CLASSES else None


def _mismatch(network: Yolo, values: float) -> str:
    if classes := _classes_taking(network, values):
        return f"The weights fit it with classes={classes}, not {network.classes}."
    if stock := stock_model_of(values):
        return "The weights fit {} with {} classes.".format(*stock)
    cut = ", or cut short" if values < count_needed(network) else ""
    return f"The weights are for another network{cut}."

"""Darknet's `.weights` files, and the anchors in its `.cfg` files."""

import configparser
import re
import struct
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from ...common.checkpoints import State
from ...common.errors import InputError
from ...common.files import atomic
from ..decode import ANCHORS_PER_CELL, Scale
from ..reference import MODELS, Yolo

# A file's length is all that says which network it is for. Past this many classes, the two models' lengths overlap.
MAX_CLASSES = 20_000

_VERSION = struct.Struct("<3I")
_BARE_CONV = ("bias", "weight")
_NORMED_CONV = ("norm.bias", "norm.weight", "norm.running_mean", "norm.running_var", "conv.weight")


def read_weights(path: Path, model: str) -> State:
    """The state dict of `model`, with as many classes as the file has room for."""
    try:
        with path.open("rb") as file:
            start = _header_length(file.read(_VERSION.size), path)
            classes = _classes(path, model, start)
            file.seek(start)
            values = torch.from_numpy(np.fromfile(file, "<f4"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    shapes = _shapes(model, classes)
    pieces = values.split([shape.numel() for shape in shapes.values()])
    return {key: piece.view(shape) for (key, shape), piece in zip(shapes.items(), pieces, strict=True)}


def write_weights(network: Yolo, path: Path) -> None:
    state = network.state_dict()
    with atomic(path) as scratch, scratch.open("wb") as file:
        file.write(_VERSION.pack(0, 2, 5) + bytes(8))
        for key in _keys(network):
            state[key].numpy().astype("<f4").tofile(file)


def read_scales(path: Path, network: Yolo) -> list[Scale]:
    """The network's scales with the anchors and `scale_x_y` of a `.cfg` file, which weights files do not hold."""
    try:
        # Darknet repeats section names, which configparser cannot take, so it is given one section at a time.
        bodies = re.findall(r"^\s*\[yolo\](.*?)(?=^\s*\[|\Z)", path.read_text("utf-8-sig"), re.MULTILINE | re.DOTALL)
        if len(bodies) != len(network.SCALES):
            raise ValueError(f"it has {len(bodies)} [yolo] sections, not {len(network.SCALES)}")
        heads = [name.split(".")[1] for name in network.layers() if name.endswith(".logits")]
        sections = dict(zip(heads, bodies, strict=True))
        return [_scale(sections[f"out{scale.stride}"], scale, network.classes) for scale in network.SCALES]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, configparser.Error) as error:
        raise InputError(f"{path} is not a darknet configuration for these {network.NAME} weights: {error}.") from error


def _scale(body: str, default: Scale, classes: int) -> Scale:
    parser = configparser.ConfigParser(inline_comment_prefixes="#", interpolation=None, strict=False)
    parser.read_string("\n".join(["[yolo]", *map(str.strip, body.splitlines())]))
    if (found := parser.getint("yolo", "classes")) != classes:
        raise ValueError(f"it has {found} classes, and they have {classes}")
    sides = [float(side) for side in parser.get("yolo", "anchors").replace(",", " ").split()]
    mask = [int(index) for index in parser.get("yolo", "mask").replace(",", " ").split()]
    if len(mask) != ANCHORS_PER_CELL or not all(0 <= index < len(sides) // 2 for index in mask):
        raise ValueError(f"mask {mask} does not pick {ANCHORS_PER_CELL} of its {len(sides) // 2} anchors")
    anchors = tuple((sides[2 * index], sides[2 * index + 1]) for index in mask)
    return replace(default, anchors=anchors, scale_x_y=parser.getfloat("yolo", "scale_x_y", fallback=1.0))


def _header_length(version: bytes, path: Path) -> int:
    """Three version numbers, then the count of images seen, which grew to 64 bits in version 0.2."""
    if len(version) < _VERSION.size:
        raise InputError(f"{path} is truncated: {len(version)} bytes is less than a darknet header.")
    major, minor, _ = _VERSION.unpack(version)
    if max(major, minor) >= 1000:
        raise InputError(f"{path} is not a darknet weights file. Other formats must end in .pth, .pt or .safetensors.")
    return _VERSION.size + (8 if 10 * major + minor >= 2 else 4)


def _classes(path: Path, model: str, start: int) -> int:
    length = path.stat().st_size
    for name in MODELS:
        classes, rest = divmod(length - start - _bytes(name, 1), _bytes(name, 2) - _bytes(name, 1))
        if rest == 0 and 0 <= classes < MAX_CLASSES:
            if name != model:
                raise wrong_model(path, name, model)
            return classes + 1
    usual = start + _bytes(model, 80)
    raise InputError(
        f"{path} is {'truncated' if length < usual else 'too long'}, or for another network: its {length:,} bytes fit "
        f"no {model}, which takes {usual:,} with 80 classes."
    )


def wrong_model(path: Path, found: str, wanted: str) -> InputError:
    return InputError(f"{path} holds weights for {found}, not {wanted}. Choose the model {found}.")


def _keys(network: Yolo) -> list[str]:
    return [
        f"{layer}.{part}"
        for layer in network.layers()
        for part in (_BARE_CONV if layer.endswith(".logits") else _NORMED_CONV)
    ]


@cache
def _shapes(model: str, classes: int) -> dict[str, torch.Size]:
    network = skeleton(model, classes)
    state = network.state_dict()
    return {key: state[key].shape for key in _keys(network)}


def _bytes(model: str, classes: int) -> int:
    return 4 * sum(shape.numel() for shape in _shapes(model, classes).values())


def skeleton(model: str, classes: int = 80) -> Yolo:
    """The network's names and shapes, without storage."""
    with torch.device("meta"):
        return MODELS[model](classes)

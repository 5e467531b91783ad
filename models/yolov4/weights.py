"""A network with its weights, from any of the places and formats that users have."""

import re
from pathlib import Path

from ..common.checkpoints import State, load_state, read_state
from ..common.downloads import is_published, published
from ..common.errors import InputError, nearest
from .darknet import formats
from .darknet.synthetic import synthetic_weights
from .decode import ANCHORS_PER_CELL, BOX_FIELDS, Decode
from .reference import MODELS, Yolo

SYNTHETIC = "synthetic"

_TORCH_SUFFIXES = (".pt", ".pth", ".safetensors")
_PTH_KEY = re.compile(r"(down\d|ne[ec]k|head)\.(conv\d+|resblock\.module_list\.\d+\.\d)\.conv\.([01])\.(\w+)")


def load_yolo(model: str, weights: str | None = None, cfg: Path | None = None) -> Yolo:
    """`model` in eval mode. `weights` is a file, "synthetic", or None or "official" for the published ones.

    `cfg` is darknet's configuration, needed only for weights that were trained with their own anchors.
    """
    if model not in MODELS:
        raise InputError(f"There is no model '{model}'.{nearest(model, MODELS)}")
    path = _locate(model, weights)
    state = _read_torch(path, model) if path.suffix.lower() in _TORCH_SUFFIXES else formats.read_weights(path, model)
    network = MODELS[model](_classes(state))
    load_state(network, state, path, model)
    if cfg:
        network.decode = Decode(formats.read_scales(cfg, network), network.classes)
    if weights == SYNTHETIC:
        network.origin = "synthetic"
    elif is_published(model, path):
        network.origin = "published"
    return network.eval()


def describe(weights: str | None) -> str:
    """What to call these weights in a result."""
    return "synthetic (untrained, so the detections mean nothing)" if weights == SYNTHETIC else weights or "official"


def _locate(model: str, weights: str | None) -> Path:
    if weights is None or weights in ("official", model):
        return published(model)
    return synthetic_weights(model) if weights == SYNTHETIC else Path(weights).expanduser()


def _read_torch(path: Path, model: str) -> State:
    state = read_state(path)
    if any(_PTH_KEY.fullmatch(key) for key in state):
        state = _from_pytorch_yolov4(state)
    for other in MODELS.keys() - {model}:
        if all(key in state for key, _ in formats.skeleton(other).named_parameters()):
            raise formats.wrong_model(path, other, model)
    return state


def _from_pytorch_yolov4(state: State) -> State:
    """Rename the keys of Tianxiaomo/pytorch-YOLOv4, which numbers each part's convs in darknet's order."""
    ours: dict[tuple[str, str], str] = {}
    numbered: dict[str, int] = {}
    for layer in formats.skeleton("yolov4").layers():
        part, *rest = layer.split(".")
        if rest[0] == "res" and part != "down1":
            ours[part, f"resblock.module_list.{rest[1]}.{'ab'.index(rest[2])}"] = layer
        else:
            numbered[part] = numbered.get(part, 0) + 1
            ours[part, f"conv{numbered[part]}"] = layer

    def rename(key: str) -> str:
        match = _PTH_KEY.fullmatch(key)
        if not match or not (layer := ours.get((match[1].replace("neek", "neck"), match[2]))):
            return key
        child = "" if layer.endswith(".logits") else (".conv", ".norm")[int(match[3])]
        return f"{layer}{child}.{match[4]}"

    return {rename(key): value for key, value in state.items()}


def _classes(state: State) -> int:
    """As many as the head has. For a state without one, any number will do: loading it fails, and says why."""
    bias = state.get("head.out32.logits.bias")
    return 1 if bias is None else max(1, bias.numel() // ANCHORS_PER_CELL - BOX_FIELDS)

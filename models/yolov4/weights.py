"""A network with its weights, from any of the places and formats that users have."""

import os
import re
from functools import partial
from pathlib import Path

import torch

from ..common.checkpoints import State, load_state, read_state
from ..common.downloads import is_published, published
from ..common.errors import InputError, nearest
from ..common.notices import tell, warn
from .darknet import formats
from .darknet.beside import namesake, only_fit, with_suffix
from .darknet.network import build
from .darknet.synthetic import synthetic_weights
from .darknet.text import read_text
from .decode import BOX_FIELDS
from .reference import ANCHORS_PER_CELL, MODELS, Yolo

PathLike = str | os.PathLike[str]

SYNTHETIC = "synthetic"

_USUAL = "yolov4"
_TORCH_SUFFIXES = (".pt", ".pth", ".safetensors")
_PTH_KEY = re.compile(r"(down\d|ne[ec]k|head)\.(conv\d+|resblock\.module_list\.\d+\.\d)\.conv\.([01])\.(\w+)")


def load_yolo(model: PathLike | None = None, weights: PathLike | None = None, cfg: PathLike | None = None) -> Yolo:
    """A network in eval mode. `weights` is a file, "synthetic", or None or "official" for the published ones.

    The network is that of `cfg`, or of the `.cfg` file beside the weights. Without either it is `model`: a stock model
    or a `.cfg` file, and by default the stock model that the weights fit.
    """
    model, cfg_file = _model_and_cfg(model, cfg)
    if weights == SYNTHETIC:
        network = build(cfg_file) if cfg_file else MODELS[model or _USUAL]()
        _load(network, synthetic_weights(network.name, cfg_file))
        network.origin = "synthetic"
    elif weights is None or weights in ("official", *MODELS):
        named = str(weights) if weights in MODELS else _USUAL
        network = build(cfg_file) if cfg_file else MODELS[model or named]()
        if type(network) not in MODELS.values():
            raise InputError(f"{cfg_file} is not a stock model, so it has no published weights. Give it --weights.")
        _load(network, published(named if weights in MODELS else network.name))
        network.origin = "published"
    else:
        network = _from_file(Path(weights).expanduser(), model, cfg_file)
    return network.eval()


def describe(weights: PathLike | None) -> str:
    """What to call these weights in a result."""
    if weights == SYNTHETIC:
        return "synthetic (untrained, so the detections mean nothing)"
    return str(weights or "official")


def _model_and_cfg(model: PathLike | None, cfg: PathLike | None) -> tuple[str | None, Path | None]:
    if model is not None and is_cfg(model):
        if cfg:
            raise InputError(f"Both {model} and {cfg} are given as the model's configuration. Give one.")
        model, cfg = None, model
    if model is not None and model not in MODELS:
        raise InputError(
            f"There is no model '{model}'.{nearest(str(model), MODELS)} For any other, give its .cfg file."
        )
    return None if model is None else str(model), Path(cfg).expanduser() if cfg else None


def is_cfg(model: PathLike) -> bool:
    return Path(model).suffix.lower() == ".cfg"


def _from_file(path: Path, model: str | None, cfg: Path | None) -> Yolo:
    state = _read_torch(path) if path.suffix.lower() in _TORCH_SUFFIXES else None
    stock = formats.stock_model_of(formats.count_values(path)) if state is None else _stock_model_of(state)
    as_published = stock is not None and is_published(stock[0], path)
    if cfg is None:
        cfg = namesake(path, ".cfg")
        # The published weights have a known .cfg, though one for training on new data would often fit their length.
        if cfg is None and not as_published:
            cfg = only_fit(with_suffix([path.parent], ".cfg"), partial(_fits, path, state), "--cfg")
        if cfg:
            tell(f"Using {cfg}, which lies beside the weights.")
    if cfg:
        network = build(cfg)
    elif stock:
        if model not in (None, stock[0]):
            raise InputError(f"{path} holds weights for {stock[0]}, not {model}. Choose the model {stock[0]}.")
        if not as_published:
            warn(f"{path} has no .cfg beside it, so it runs as the stock {stock[0]}. If yours differs, give --cfg.")
        network = MODELS[stock[0]](stock[1])
    else:
        raise InputError(
            f"{path} fits neither {' nor '.join(MODELS)}. If it is for another network, put its .cfg file beside it "
            "or give --cfg. Otherwise it is cut short or damaged."
        )
    _load(network, path, state)
    network.weights_file, network.origin = path, "published" if as_published else "own"
    return network


def _load(network: Yolo, path: Path, state: State | None = None) -> None:
    state = formats.read_weights(path, network) if state is None else state
    load_state(network, state, path, str(network.cfg or network.name))


def _fits(path: Path, state: State | None, cfg: Path) -> bool:
    if "[yolo]" not in read_text(cfg, errors="replace"):
        return False  # Other programs have .cfg files too.
    with torch.device("meta"):
        network = build(cfg)
    if state is None:
        return formats.count_needed(network) == formats.count_values(path)
    return all(key in state and state[key].shape == value.shape for key, value in network.named_parameters())


def _read_torch(path: Path) -> State:
    state = read_state(path)
    return _from_pytorch_yolov4(state) if any(_PTH_KEY.fullmatch(key) for key in state) else state


def _stock_model_of(state: State) -> tuple[str, int] | None:
    """The model that has most of these names, and its classes. Loading then says what else is amiss."""
    if (bias := state.get("head.out32.logits.bias")) is None:
        return None
    model = max(MODELS, key=lambda model: len(state.keys() & formats.skeleton(model).state_dict().keys()))
    return model, max(1, bias.numel() // ANCHORS_PER_CELL - BOX_FIELDS)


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

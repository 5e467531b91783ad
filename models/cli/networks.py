"""The MODEL argument: a network with its weights and an input to run it on."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..common.checkpoints import load_state, read_state
from ..common.errors import InputError, nearest
from ..common.onnx_files import read_onnx, with_fixed_shapes
from ..common.port import Ported
from ..common.settings import Settings
from ..yolov4 import reference as yolo
from ..yolov4.weights import describe, is_cfg, load_yolo
from .options import parse_size

MODELS = ("unet", "yolov4", "yolov4-tiny")
_USUAL_SIZE = (224, 224)


@dataclass(frozen=True)
class Network:
    inputs: tuple[Tensor, ...]
    read: Callable[[Path | None], tuple[Tensor, ...]]  # other inputs of that shape, from a file
    weights: str  # what to call them in a result
    build: Callable[[Settings, str | None], Ported]

    def port(self, settings: Settings, module: str | None = None) -> Ported:
        return self.build(settings, module)


def load_network(model: str, weights: str | None, size: str | None, batch: int, path: Path | None = None) -> Network:
    """`path` is a scan or a photo; without one the input is a phantom or a bundled photo."""
    if model == "unet":
        from ..unet_brain_mri import checkpoint, reference, samples
        from ..unet_brain_mri.device import TtUNet

        reference.check_size(shape := parse_size(size, reference.SIZE))
        read = _batches(samples.sample_input, shape, batch)
        (sample,), unet = read(path), checkpoint.load_unet(weights)
        return Network((sample,), read, weights or "bundled", partial(TtUNet, unet, shape, batch, sample=sample))
    from ..yolov4.media.samples import sample_input

    if is_yolo(model):
        from ..yolov4.device import TtYolov4

        network = load_yolo(model, weights)
        framing = network.framing(shape := parse_size(size, network.size))
        read = _batches(lambda file, _: sample_input(file, framing), shape, batch)
        (sample,) = read(path)
        return Network((sample,), read, describe(weights), partial(TtYolov4, network, shape, batch, sample=sample))
    if Path(model).suffix.lower() == ".onnx":
        return _from_onnx(Path(model), weights, size, batch, path)
    module, examples = _from_factory(model)

    def given(file: Path | None) -> tuple[Tensor, ...]:
        if examples is None:
            return _batches(sample_input, parse_size(size, _USUAL_SIZE), batch)(file)
        if size or file or batch > 1:
            raise InputError(f"{model} returns its own example inputs, so it takes no input file, --size or --batch.")
        return examples

    inputs = given(path)
    if weights:
        load_state(module, read_state(Path(weights)), Path(weights), model)
    return Network(
        inputs, given, weights or "the factory's", lambda settings, part: Ported(module, inputs, settings, part=part)
    )


def is_yolo(model: str) -> bool:
    return model in yolo.MODELS or is_cfg(model)


def shape_only(model: str, weights: str | None) -> str | None:
    """The weights for a job that does not depend on their values, so that it needs no download."""
    return weights or ("synthetic" if is_yolo(model) else None)


def _batches(
    frame: Callable[[Path | None, tuple[int, int]], Tensor], size: tuple[int, int], batch: int
) -> Callable[[Path | None], tuple[Tensor, ...]]:
    return lambda path: (frame(path, size).repeat(batch, 1, 1, 1),)


def _from_onnx(file: Path, weights: str | None, size: str | None, batch: int, path: Path | None) -> Network:
    """The input is a photo in 0..1, grey if it has one channel. --size and --batch fill what the file leaves open."""
    from ..yolov4.media.samples import sample_input

    if weights:
        raise InputError(f"{file} holds its own weights, so it takes no --weights.")
    module, shapes = read_onnx(file)
    if len(shapes) != 1 or len(shapes[0]) != 4 or shapes[0][1] not in (1, 3):
        raise InputError(
            f"{file} takes {[list(shape) for shape in shapes]}, not one NCHW image of 1 or 3 channels. "
            "Give a package.module:factory that converts it and returns example inputs."
        )
    images, channels, height, width = shapes[0]
    shape = parse_size(size, (height or _USUAL_SIZE[0], width or _USUAL_SIZE[1]))
    if (height or shape[0], width or shape[1]) != shape or batch not in (1, images or batch):
        raise InputError(f"{file} is fixed to inputs of {list(shapes[0])}. Leave out --size and --batch.")

    def frame(photo: Path | None, size: tuple[int, int]) -> Tensor:
        return sample_input(photo, size) if channels == 3 else sample_input(photo, size).mean(1, keepdim=True)

    inputs = (read := _batches(frame, shape, images or batch))(path)
    fixed = with_fixed_shapes(module, *inputs)
    return Network(inputs, read, file.name, lambda settings, part: Ported(fixed, inputs, settings, part=part))


def _from_factory(model: str) -> tuple[nn.Module, tuple[Tensor, ...] | None]:
    """A factory takes no arguments, and returns a module, or a module and a tuple of example inputs."""
    package, colon, name = model.partition(":")
    if not colon:
        raise InputError(
            f"There is no model '{model}'.{nearest(model, MODELS)} "
            "For your own, give a darknet .cfg file, an .onnx file or package.module:factory."
        )
    sys.path.insert(0, str(Path.cwd()))
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            made: Any = getattr(import_module(package), name)()
    except Exception as error:
        raise InputError(f"Cannot build {model}: {type(error).__name__}: {error}") from error
    match made:
        case nn.Module():
            return made, None
        case (nn.Module() as module, tuple() | list() as inputs):
            return module, tuple(inputs)
    raise InputError(f"{model} must return an nn.Module, or one and a tuple of example inputs.")

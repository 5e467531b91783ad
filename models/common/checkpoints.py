"""Reading checkpoints without running code from them, and checking them against a network."""

import warnings
from collections.abc import Mapping
from pathlib import Path

import torch
from safetensors.torch import load_file

from .errors import InputError

State = dict[str, torch.Tensor]

# Where training scripts usually put the weights, beside their optimiser's state.
_WRAPPERS = ("state_dict", "model_state_dict", "model")


def read_state(path: Path) -> State:
    """The tensors of a `.safetensors`, `.pt` or `.pth` file, without DataParallel's `module.` prefix."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    saved: object
    try:
        if path.suffix.lower() == ".safetensors":
            saved = load_file(path)
        else:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                saved = torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"{path} is not a checkpoint of plain tensors: it is truncated, in another format, or holds pickled "
            "code, which is never run. Save a model with torch.save(model.state_dict(), ...) or as safetensors."
        ) from error
    if isinstance(saved, Mapping):
        saved = next((saved[key] for key in _WRAPPERS if isinstance(saved.get(key), Mapping)), saved)
    if not isinstance(saved, Mapping) or not all(isinstance(value, torch.Tensor) for value in saved.values()):
        raise InputError(f"{path} does not hold a state dict (tensors by name).")
    return {str(key).removeprefix("module."): value for key, value in saved.items()}


def load_state(module: torch.nn.Module, state: Mapping[str, torch.Tensor], path: Path, what: str) -> None:
    """Load `state`, read from `path`, into `module`. `what` names the network in messages, such as "the UNet"."""
    wanted, given = _without_counters(module.state_dict()), _without_counters(state)
    wrong = f"{path} is not a checkpoint for {what}"
    if missing := [key for key in wanted if key not in given]:
        raise InputError(f"{wrong}: it lacks {len(missing)} of {len(wanted)} tensors, starting with {missing[0]}.")
    if extra := [key for key in given if key not in wanted]:
        raise InputError(f"{wrong}: it has {len(extra)} tensors too many, starting with {extra[0]}.")
    for key, value in given.items():
        if value.shape != wanted[key].shape:
            raise InputError(f"{wrong}: {key} has shape {tuple(value.shape)}, not {tuple(wanted[key].shape)}.")
        if not value.float().isfinite().all():
            raise InputError(f"{path} is damaged: {key} holds NaN or infinity.")
        if key.endswith("running_var") and (value < 0).any():
            raise InputError(f"{path} is damaged: {key} holds a negative variance.")
    module.load_state_dict(given, strict=False)


def _without_counters(state: Mapping[str, torch.Tensor]) -> State:
    """Batch norm's step counter plays no part in inference, and many converters drop it."""
    return {key: value for key, value in state.items() if not key.endswith("num_batches_tracked")}

"""One step of training, and the state that steps carry."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from ...common.errors import InputError
from ...common.files import atomic
from ..reference import STRIDE, UNet
from ..scans.scan import reading
from .augment import augment
from .muon import Muon
from .replay import Replayed
from .sampling import Slices

LEARNING_RATE = 2e-3
FINE_TUNING_RATE = 4e-4
WEIGHT_DECAY = 0.1
# On batch norm too: a card gives 16 channels' weights one exponent, so their gains must not drift far apart.
GAIN_DECAY = 0.02
WEIGHT_NOISE = 0.03


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int
    held_out: int | None
    rounds: int
    size: tuple[int, int]
    seed: int
    crop: int | None = None

    def window(self, step: int) -> int | None:
        """The side of the crops to train on. They grow, and the last steps see whole slices, as users' runs do."""
        done = step / self.steps
        if self.crop is None or self.crop >= max(self.size) or done >= 0.92:
            return None
        return STRIDE * round(self.crop * (1 if done < 0.65 else 4 / 3) / STRIDE)


class Trainer:
    """The network, its optimiser, and the running average of its weights that becomes the checkpoint."""

    def __init__(
        self, recipe: Recipe, slices: Slices, device: torch.device, start: Mapping[str, Tensor] | None = None
    ) -> None:
        """`start` is the weights to fine-tune."""
        torch.manual_seed(recipe.seed)
        torch.backends.cudnn.benchmark = True
        self._recipe, self._slices, self._on_gpu = recipe, slices, device.type == "cuda"
        quick_bfloat16 = self._on_gpu or torch.cpu._is_avx512_bf16_supported()
        self._autocast = partial(torch.autocast, device.type, torch.bfloat16, quick_bfloat16, cache_enabled=False)
        self._unet = UNet().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        with torch.no_grad():
            self._unet.conv.bias.fill_(-4)  # About one pixel in fifty is tumour.
        self._peak_rate = FINE_TUNING_RATE if start else LEARNING_RATE
        if start:
            self._unet.load_state_dict(start)
            self._unet.eval()  # A short run on crops would leave batch norm with statistics that whole slices lack.
        self._average = deepcopy(self._unet)
        self._kernels = [weight for weight in self._unet.parameters() if weight.ndim > 1]
        first, *inner, last = self._kernels
        others = [first, last, *(weight for weight in self._unet.parameters() if weight.ndim == 1)]
        self._rate = torch.zeros((), device=device)  # A tensor, so that a recorded step sees it change.
        self._optimisers = (
            Muon(inner, WEIGHT_DECAY, torch.bfloat16 if quick_bfloat16 else torch.float32),
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=GAIN_DECAY, capturable=self._on_gpu),
        )
        self._forward = torch.compile(self._loss, dynamic=False) if self._on_gpu else self._loss
        self._steps: dict[int | None, Callable[[], Tensor]] = {}

    def step(self, step: int) -> Tensor:
        """Returns the loss."""
        done = (step + 0.5) / self._recipe.steps
        self._rate.fill_(self._peak_rate * min(done / 0.03, (1 + math.cos(math.pi * done)) / 2))
        if (window := self._recipe.window(step)) not in self._steps:
            run = partial(self._step, window)
            self._steps = {window: Replayed(run) if self._on_gpu else run}
        return self._steps[window]()

    def _step(self, window: int | None) -> Tensor:
        images, masks, drawn = self._slices.draw(self._recipe.batch)
        images, masks = augment(images, masks, window)
        self._unet.zero_grad()
        with _noisy(self._kernels):
            loss, logits = self._forward(images.contiguous(memory_format=torch.channels_last), masks)
            loss.backward()
        self._slices.learn(drawn, logits, masks)
        torch.nn.utils.clip_grad_norm_(self._unet.parameters(), 1.0)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = self._rate
            optimiser.step()
        averages, latest = (
            [value for value in unet.state_dict().values() if value.is_floating_point()]
            for unet in (self._average, self._unet)
        )
        torch._foreach_lerp_(averages, latest, min(1, 30 / self._recipe.steps))
        return loss.detach()

    def _loss(self, images: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
        """Cross-entropy plus soft Dice, and the logits."""
        with self._autocast():
            logits = self._unet(images).float()
        group = math.gcd(len(logits), 4)  # Dice over a few slices at a time keeps large tumours from drowning small.
        found, wanted = (x.reshape(len(logits) // group, -1) for x in (logits.sigmoid(), masks))
        overlap = (2 * (found * wanted).sum(dim=1) + 100) / (found.sum(dim=1) + wanted.sum(dim=1) + 100)
        return 2 * binary_cross_entropy_with_logits(logits, masks) + 1 - overlap.mean(), logits.detach()

    def checkpoint(self) -> dict[str, Tensor]:
        """Kernels in float16. Batch norm's variances can be too large for that."""
        state = self._average.state_dict()
        return {key: (v.half() if v.ndim > 1 else v).cpu().contiguous() for key, v in state.items()}

    def save(self, path: Path, progress: dict[str, Any]) -> None:
        with atomic(path) as scratch, scratch.open("wb") as file:
            torch.save({"progress": progress, "parts": [part.state_dict() for part in self._parts()]}, file)

    def resume(self, path: Path, setup: dict[str, Any]) -> dict[str, Any]:
        """Take up the state in `path`, if there is one, and return how far training has come."""
        if not path.exists():
            return {"setup": setup, "round": 0, "seconds": 0.0, "best": {"score": 0.0}, "curve": []}
        with reading(path, "training state"):
            saved = torch.load(path, map_location="cpu", weights_only=True)
            if changed := [key for key in setup if saved["progress"]["setup"].get(key) != setup[key]]:
                raise InputError(f"{path} is from a run with other {changed[0]}. Repeat that run, or change --out.")
            for part, state in zip(self._parts(), saved["parts"], strict=True):
                part.load_state_dict(state)
        return saved["progress"]

    def _parts(self) -> tuple[Any, ...]:
        return self._unet, self._average, self._slices, *self._optimisers


@contextmanager
def _noisy(weights: Sequence[Tensor]) -> Iterator[None]:
    """Perturb weights about as much as a card's low-fidelity arithmetic does, so that the network learns to bear it."""
    clean = [weight.detach().clone() for weight in weights]
    for weight in weights:
        noise = weight.new_empty(weight.numel()).normal_(1, WEIGHT_NOISE)  # Much faster flat than channels-last.
        weight.data.mul_(noise.as_strided(weight.shape, weight.stride()))
    yield
    for weight, value in zip(weights, clean, strict=True):
        weight.data.copy_(value)

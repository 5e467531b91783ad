"""Training the UNet on patients with ground-truth masks."""

import json
import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from ..common.errors import CheckFailed, InputError
from ..common.files import atomic, write_text
from .augment import augment
from .cases import read_scans, refuse
from .discovery import find_cases
from .muon import Muon
from .processing import Framing
from .reference import STRIDE, UNet, check_size
from .scan import UNLABELLED, Scan, reading
from .validation import USES, Validation, framer

# The authors' validation patients. Published scores are measured on them, so training never opens their files.
RESERVED = (
    "CS_4944",
    "CS_6667",
    "CS_6668",
    "DU_5851",
    "DU_6404",
    "DU_6408",
    "DU_7014",
    "HT_7616",
    "HT_7692",
    "HT_7879",
)

USE_SHARES = {"three_sequences": 0.55, "flair_alone": 0.2, "lone_slices": 0.13, "lone_flair_slices": 0.12}
TUMOUR_SHARE = 0.55
LEARNING_RATE = 2e-3
WEIGHT_DECAY = 0.1
WEIGHT_NOISE = 0.03


@dataclass(frozen=True)
class Recipe:
    steps: int
    batch: int
    held_out: int
    rounds: int
    size: tuple[int, int]
    seed: int
    crop: int | None = None

    def window(self, step: int) -> int | None:
        """The side of the crops to train on. They grow, and the last steps see whole slices, as users' runs do."""
        done = step / self.steps
        if self.crop is None or done >= 0.92:
            return None
        return STRIDE * round(self.crop * (1 if done < 0.65 else 4 / 3) / STRIDE)


def train(dataset: Path, recipe: Recipe, out: Path) -> dict[str, Any]:
    """Train, or resume from `out`, and return the report of the round that did best on the held-out patients.

    After each round `out` holds `resume.pt`, and the best round's `unet.safetensors` and `report.json`.
    """
    check_size(recipe.size)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    training, held_out = split_patients(dataset, recipe.held_out, recipe.seed)
    print(f"Training on {len(training)} patients, choosing on {len(held_out)}, on the {device.type}.", flush=True)
    slices, validate = _Slices(training, recipe.size, device), Validation(held_out, recipe.size)
    trainer = _Trainer(recipe, device)
    setup = {**asdict(recipe), "patients": [scan.name for scan in training]}
    progress = trainer.resume(out / "resume.pt", setup)
    while progress["round"] < recipe.rounds:
        first, last = (recipe.steps * (progress["round"] + offset) // recipe.rounds for offset in (0, 1))
        start = time.monotonic()
        torch.manual_seed(recipe.seed * recipe.steps + first)
        losses = [trainer.step(n, *slices.draw(recipe.batch, recipe.window(n))) for n in range(first, last)]
        loss = float(torch.stack(losses).mean())
        if not math.isfinite(loss):
            raise CheckFailed(f"Training diverged before step {last}.")
        state = trainer.checkpoint()
        averaged = UNet().to(device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
        averaged.load_state_dict(state)
        scores = validate(averaged)
        score = sum(share * scores[use]["mean_dice"] for use, share in USE_SHARES.items())
        progress.update(round=progress["round"] + 1, seconds=progress["seconds"] + time.monotonic() - start)
        means = ", ".join(f"{use} {scores[use]['mean_dice']:.3f}" for use in USES)
        print(f"Step {last}, {progress['seconds']:.0f} s: loss {loss:.3f}. Held-out Dice: {means}", flush=True)
        if score >= progress["best"]["score"]:
            progress["best"] = {"score": score, "step": last, "seconds": progress["seconds"], **scores}
            with atomic(out / "unet.safetensors") as scratch:
                scratch.write_bytes(save(state))
            write_text(out / "report.json", json.dumps({"setup": setup, **progress["best"]}, indent=2))
        trainer.save(out / "resume.pt", progress)
    return progress["best"]


def split_patients(dataset: Path, held_out: int, seed: int) -> tuple[list[Scan], list[Scan]]:
    """The patients to train on, and those to choose the checkpoint on. Neither includes a reserved one."""
    found = find_cases([dataset], refuse)
    cases = [case for case in found if not any(patient in str(case.files[0]).upper() for patient in RESERVED)]
    if len(cases) < len(found):
        print(f"Leaving out {len(found) - len(cases)} of the authors' validation patients.")
    if len(cases) <= held_out:
        raise InputError(f"{dataset} has {len(cases)} patients to train on: too few to hold out {held_out}.")
    scans = list(read_scans(cases))
    for scan in scans:
        if scan.truth is None or (scan.truth == UNLABELLED).any():
            raise InputError(f"{scan.files[0]}: training needs a _mask file beside every file of this patient.")
    random.Random(seed).shuffle(scans)
    return scans[held_out:], sorted(scans[:held_out], key=lambda scan: scan.name)


class _Slices:
    """Every training slice in every use. Patients are drawn equally often, as Dice counts them."""

    def __init__(self, scans: Sequence[Scan], size: tuple[int, int], device: torch.device) -> None:
        self._slices: list[tuple[Callable[[int], tuple[Framing, int]], int, np.ndarray]] = []
        chances = []
        for scan in scans:
            truth = scan.upright(np.asarray(scan.truth))
            tumour = truth.any(axis=(1, 2))
            for use, share in USE_SHARES.items():
                frame = framer(scan, use, size)
                for index, has_tumour in enumerate(tumour):
                    self._slices.append((frame, index, truth[index]))
                    kind_share = TUMOUR_SHARE if has_tumour else 1 - TUMOUR_SHARE
                    chances.append(share * kind_share / np.count_nonzero(tumour == has_tumour))
        self._chances, self._device = torch.tensor(chances), device
        # Kept, the slices take gigabytes. Only a GPU trains fast enough for preprocessing to hold it up.
        self._get = cache(self._prepare) if device.type == "cuda" else self._prepare

    def draw(self, batch: int, crop: int | None) -> tuple[Tensor, Tensor]:
        numbers = torch.multinomial(self._chances, batch, replacement=True).tolist()
        drawn = torch.stack([self._get(number) for number in numbers]).float()
        return augment(drawn[:, :3], drawn[:, 3:], crop)

    def _prepare(self, number: int) -> Tensor:
        frame, index, mask = self._slices[number]
        framing, index = frame(index)
        return torch.cat([framing.frame(index), framing.target(mask)]).to(self._device, torch.float16)


class _Trainer:
    """The network, its optimiser, and the running average of its weights that becomes the checkpoint."""

    def __init__(self, recipe: Recipe, device: torch.device) -> None:
        torch.manual_seed(recipe.seed)
        torch.backends.cudnn.benchmark = True
        self._steps, on_gpu = recipe.steps, device.type == "cuda"
        quick_bfloat16 = on_gpu or torch.cpu._is_avx512_bf16_supported()
        self._autocast = partial(torch.autocast, device.type, torch.bfloat16, enabled=quick_bfloat16)
        self._unet = UNet().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        decay = max(0, 1 - 30 / recipe.steps)
        self._average = AveragedModel(self._unet, multi_avg_fn=get_ema_multi_avg_fn(decay), use_buffers=True)
        self._kernels = [weight for weight in self._unet.parameters() if weight.ndim > 1]
        first, *inner, last = self._kernels
        others = [first, last, *(weight for weight in self._unet.parameters() if weight.ndim == 1)]
        self._optimisers = (
            Muon(inner, WEIGHT_DECAY, torch.bfloat16 if quick_bfloat16 else torch.float32),
            torch.optim.AdamW(others, betas=(0.9, 0.99), weight_decay=0, fused=on_gpu),
        )
        self._forward = torch.compile(self._unet) if on_gpu else self._unet
        with torch.no_grad():
            self._unet.conv.bias.fill_(-4)  # About one pixel in fifty is tumour.

    def step(self, step: int, images: Tensor, masks: Tensor) -> Tensor:
        done = (step + 0.5) / self._steps
        self._unet.zero_grad()
        with _noisy(self._kernels):
            with self._autocast():
                logits = self._forward(images.contiguous(memory_format=torch.channels_last))
            loss = _loss(logits.float(), masks)
            loss.backward()
        torch.nn.utils.clip_grad_norm_(self._unet.parameters(), 1.0)
        for optimiser in self._optimisers:
            optimiser.param_groups[0]["lr"] = LEARNING_RATE * min(done / 0.03, (1 + math.cos(math.pi * done)) / 2)
            optimiser.step()
        self._average.update_parameters(self._unet)
        return loss.detach()

    def checkpoint(self) -> dict[str, Tensor]:
        """Kernels in float16. Batch norm's variances can be too large for that."""
        state = self._average.module.state_dict()
        return {key: (v.half() if v.ndim > 1 else v).cpu().contiguous() for key, v in state.items()}

    def save(self, path: Path, progress: dict[str, Any]) -> None:
        with atomic(path) as scratch, scratch.open("wb") as file:
            torch.save({"progress": progress, "parts": [part.state_dict() for part in self._parts()]}, file)

    def resume(self, path: Path, setup: dict[str, Any]) -> dict[str, Any]:
        """Take up the state in `path`, if there is one, and return how far training has come."""
        if not path.exists():
            return {"setup": setup, "round": 0, "seconds": 0.0, "best": {"score": 0.0}}
        with reading(path, "training state"):
            saved = torch.load(path, map_location="cpu", weights_only=True)
            if changed := [key for key in setup if saved["progress"]["setup"][key] != setup[key]]:
                raise InputError(f"{path} is from a run with other {changed[0]}. Repeat that run, or change --out.")
            for part, state in zip(self._parts(), saved["parts"], strict=True):
                part.load_state_dict(state)
        return saved["progress"]

    def _parts(self) -> tuple[Any, ...]:
        return self._unet, self._average, *self._optimisers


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


def _loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice. Dice over a few slices at a time keeps large tumours from drowning small ones."""
    group = math.gcd(len(logits), 4)
    found, wanted = (x.reshape(len(logits) // group, -1) for x in (logits.sigmoid(), masks))
    overlap = (2 * (found * wanted).sum(dim=1) + 100) / (found.sum(dim=1) + wanted.sum(dim=1) + 100)
    return 2 * binary_cross_entropy_with_logits(logits, masks) + 1 - overlap.mean()

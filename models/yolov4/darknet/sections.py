"""The text of a `.cfg` file, read as darknet reads it. configparser cannot: names repeat, and the first key wins."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from ...common.errors import InputError
from ...common.notices import warn_once
from .text import read_text

Number = TypeVar("Number", int, float)

_SYNONYMS = {"network": "net", "conv": "convolutional", "max": "maxpool"}

# Keys that darknet knows, and that have no bearing on what a trained network detects.
_IDLE = {
    "net": """B1 B2 adam adversarial_lr angle aspect attention augment_speed badlabels_rejection_percentage batch blur
        burn_in contrastive contrastive_color contrastive_jit_flip cutmix decay dynamic_minibatch ema_alpha eps
        equidistant_point exposure flip gamma gaussian_noise hue label_smooth_eps learning_rate_min loss_scale
        max_batches max_chart_loss max_crop min_crop mixup momentum mosaic mosaic_bound num_sigmas_reject_badlabels
        optimized_memory policy power resize_step saturation scale scales seq_scales sequential_subdivisions sgdr_cycle
        sgdr_mult step steps subdivisions time_steps track try_fix_nan unsupervised use_cuda_graph weights_reject_freq
        workspace_size_limit_MB""",
    "convolutional": "angle assisted_excitation dot grad_centr reverse stream wait_stream",
    "route": "stream wait_stream",
    "maxpool": "out_channels",
    "shortcut": "weights_normalization",
    "yolo": """cls_normalizer counters_per_class delta_normalizer dets_for_show dets_for_track focal_loss ignore_thresh
        iou_loss iou_normalizer iou_thresh iou_thresh_kind jitter label_smooth_eps max max_delta obj_normalizer
        objectness_smooth random resize show_details sim_thresh track_ciou_norm track_history_size truth_thresh
        uc_normalizer""",
}
_IDLE_ANYWHERE = "burnin_update clip dont_update learning_rate onlyforward stopbackward train_only_bn"

# Keys that change the result in ways that are not supported, each with the value that turns it off, if one does.
_UNSUPPORTED: dict[str, str | None] = {
    **dict.fromkeys(("antialiasing", "bin_output", "binary", "coordconv", "dontload", "dontloadscales"), "0"),
    **dict.fromkeys(("flipped", "maxpool_depth", "maxpool_zero_nonmax", "rotate", "stretch", "stretch_sway"), "0"),
    **dict.fromkeys(("embedding_layer", "map", "share_index")),
    "sway": "0",
    "weights_type": "none",
    "xnor": "0",
}


@dataclass
class Section:
    """`[kind]` with its keys. It notes which of them were read, so that none is ignored in silence."""

    path: Path
    line: int
    kind: str
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    _read: set[str] = field(default_factory=set)

    def where(self, key: str = "") -> str:
        setting = f" {key}={self.values[key]}" if key in self.values else ""
        return f"{self.path}, line {self.lines.get(key, self.line)}: [{self.kind}]{setting}"

    def error(self, problem: str, key: str = "") -> InputError:
        return InputError(f"{self.where(key)} {problem}.")

    def choice(self, key: str, default: str, choices: list[str]) -> str:
        """Darknet takes a comment after a word for part of it, and so trains with another setting than it shows."""
        self._read.add(key)
        if (word := self.values.get(key, default)) not in choices:
            hint = "Darknet allows no comment here" if "#" in word else f"These are: {', '.join(choices)}"
            raise self.error(f"is not supported. {hint}", key)
        return word

    def numbers(self, key: str, kind: Callable[[str], Number], default: list[Number] | None = None) -> list[Number]:
        self._read.add(key)
        if key not in self.values:
            if default is None:
                raise self.error(f"lacks the key {key}")
            return default
        try:
            numbers = [kind(text) for text in _uncommented(self.values[key]).removesuffix(",").split(",")]
        except ValueError:
            numbers = []
        if not numbers or not all(map(math.isfinite, numbers)):
            raise self.error(f"must hold only {'whole numbers' if kind is int else 'numbers, such as 1.5'}", key)
        return numbers

    def number(self, key: str, kind: Callable[[str], Number], default: Number | None = None, least: int = 0) -> Number:
        numbers = self.numbers(key, kind, None if default is None else [default])
        if len(numbers) != 1 or numbers[0] < least:
            raise self.error(f"must be one number, of at least {least}", key)
        return numbers[0]

    def count(self, key: str, default: int | None = None) -> int:
        return self.number(key, int, default, least=1)

    def flag(self, key: str) -> bool:
        return bool(self.number(key, int, 0))

    def check_unread(self) -> None:
        """Refuse the remaining keys that would change the result, and name those that darknet does not know."""
        known = {*self._read, *_IDLE.get(self.kind, "").split(), *_IDLE_ANYWHERE.split()}
        for key in (key for key in self.values if key not in known):
            if key not in _UNSUPPORTED:
                warn_once(f"{self.path}: darknet knows no key '{key}' in [{self.kind}], so it is ignored.")
            elif _uncommented(self.values[key]) != _UNSUPPORTED[key]:
                raise self.error("is not supported", key)


def _uncommented(text: str) -> str:
    return text.partition("#")[0]


def read_sections(path: Path) -> list[Section]:
    sections: list[Section] = []
    # Only comments hold anything but ASCII, so their encoding does not matter.
    for number, spaced in enumerate(read_text(path, errors="replace").split("\n"), 1):
        line = "".join(spaced.split())
        if not line or line[0] in "#;":
            continue
        key, equals, value = line.partition("=")
        if line[0] == "[":
            kind = _uncommented(line).strip("[]")
            sections.append(Section(path, number, _SYNONYMS.get(kind, kind)))
        elif not sections:
            break
        elif not equals:
            raise InputError(f"{path}, line {number}: expected [section] or key=value, not {spaced.strip()[:40]!r}.")
        elif value:
            sections[-1].values.setdefault(key, value)
            sections[-1].lines.setdefault(key, number)
    if not sections or sections[0].kind != "net":
        raise InputError(f"{path} is not a darknet configuration, which is UTF-8 text that starts with [net].")
    return sections

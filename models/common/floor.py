"""Whether an output is near enough to float32's: as a whole, and channel by channel."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from .metrics import agreement

# Errors vary from one input to the next, so a plan aims at this share of what the floor allows of 1 - PCC, and is
# left alone only if it keeps within the second share.
AIM, SAFE = 1 / 4, 1 / 16
# Both allow a channel this share of the floor's relative error: 3% where the floor is 0.99.
_CHANNEL_MARGIN = 0.21
# A channel stands out if its relative error is this many times its tensor's.
_OUTLIER = 4
# The error of a channel with fewer values, or with most of its power in a few, says little.
_LEAST_VALUES, _ENOUGH_VALUES = 16, 32


class Floor(NamedTuple):
    pcc: float
    error: float  # relative, of a whole output: PCC is blind to scale and offset
    channel_error: float

    @classmethod
    def at(cls, min_pcc: float) -> "Floor":
        noise = math.sqrt(2 * (1 - min_pcc))  # the relative error of the noise that leaves this PCC
        return cls(min_pcc, 2 * noise, noise)

    def with_margin(self, share: float) -> "Floor":
        return Floor(1 - (1 - self.pcc) * share, self.error * share**0.5, self.channel_error * _CHANNEL_MARGIN)


class Accuracy(NamedTuple):
    """Of one output."""

    name: str
    pcc: float
    error: float
    channel_errors: Tensor  # 0 for those that do not stand out

    def miss(self, floor: Floor) -> str | None:
        """How it falls short, if it does."""
        if self.pcc < floor.pcc:
            return f"{self.name} has a PCC of {self.pcc:.6f}, under {floor.pcc:g}"
        if self.error > floor.error:
            return f"{self.name} is {self.error:.1%} off, which its PCC does not show"
        if count := int((self.channel_errors > floor.channel_error).sum()):
            error, channel = self.channel_errors.max(0)
            others = f", and {count - 1} more are over {floor.channel_error:.0%}" if count > 1 else ""
            return f"channel {int(channel)} of {self.name} is {float(error):.0%} off{others}"
        return None


def accuracies(expected: Mapping[str, Tensor], actual: Mapping[str, Tensor]) -> list[Accuracy]:
    """Of NCHW outputs, the lowest PCC first."""
    found = []
    for name, wanted in expected.items():
        whole = agreement(wanted, actual[name])
        errors = _channel_errors(wanted, actual[name])
        found.append(Accuracy(name, whole.pcc, whole.error, errors.where(errors > _OUTLIER * whole.error, 0)))
    return sorted(found, key=lambda output: output.pcc)


def first_miss(outputs: list[Accuracy], floor: Floor) -> str | None:
    return next(filter(None, (output.miss(floor) for output in outputs)), None)


def _channel_errors(expected: Tensor, actual: Tensor) -> Tensor:
    count = expected.numel() // max(1, expected.shape[1])
    if count < _LEAST_VALUES:
        return torch.zeros(expected.shape[1])
    pixels = (0, 2, 3)
    largest = expected.abs().amax(pixels, keepdim=True)  # Dividing by it keeps fourth powers within float32's range.
    squares = (expected / largest).square_()
    power = squares.sum(pixels)
    carrying = power.square() / squares.square_().sum(pixels)  # how many values the power is spread over
    errors = (((actual - expected) / largest).square_().sum(pixels) / power).sqrt_()
    return errors.where((carrying >= min(_ENOUGH_VALUES, count / 4)) & errors.isfinite(), 0)

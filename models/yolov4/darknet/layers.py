"""Each kind of `.cfg` section as a torch module, with the defaults of darknet's `parser.c`."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...common.notices import warn_once
from .sections import Section

ACTIVATIONS: dict[str, Callable[[], nn.Module] | None] = {
    "elu": nn.ELU,
    "gelu": partial(nn.GELU, "tanh"),
    "hardtan": nn.Hardtanh,
    "leaky": partial(nn.LeakyReLU, 0.1),
    "linear": None,
    "logistic": nn.Sigmoid,
    "mish": nn.Mish,
    "relie": partial(nn.LeakyReLU, 0.01),
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "swish": nn.SiLU,
    "tanh": nn.Tanh,
}


@dataclass(frozen=True)
class Layer:
    """A section's module, the numbers of the layers that it reads, and the shape of its result."""

    module: nn.Module | None  # None for [yolo], whose result no layer may read
    sources: tuple[int, ...]
    channels: int
    stride: int  # input pixels per cell


# The layers so far, by darknet's numbers. The image is number -1.
Earlier = dict[int, Layer]


class Route(nn.Module):
    """Joins its inputs, or one range of channels from each."""

    def __init__(self, ranges: Sequence[slice] | None) -> None:
        super().__init__()
        self.ranges = ranges

    def forward(self, *inputs: Tensor) -> Tensor:
        parts = [x[:, span] for x, span in zip(inputs, self.ranges, strict=True)] if self.ranges else list(inputs)
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


class Shortcut(nn.Module):
    def __init__(self, act: nn.Module | None) -> None:
        super().__init__()
        self.act = act

    def forward(self, x: Tensor, *skipped: Tensor) -> Tensor:
        for other in skipped:
            x = other + x
        return x if self.act is None else self.act(x)


class UnevenPool(nn.Module):
    """A max pool with one more row and column of padding after the image than before it, which torch lacks."""

    def __init__(self, pool: nn.MaxPool2d) -> None:
        super().__init__()
        self.pool = pool

    def forward(self, x: Tensor) -> Tensor:
        # A copy of the last pixel changes no maximum.
        return self.pool(F.pad(x, (0, 1, 0, 1), mode="replicate"))


def _activation(section: Section, default: str) -> nn.Module | None:
    make = ACTIVATIONS[section.choice("activation", default, list(ACTIVATIONS))]
    return make() if make else None


def previous(section: Section, earlier: Earlier) -> tuple[int, Layer]:
    number = max(earlier)
    if earlier[number].module is None:
        raise section.error("reads a [yolo] layer, which is not supported. Put a [route] before it")
    return number, earlier[number]


def _named_sources(section: Section, key: str, earlier: Earlier) -> tuple[int, ...]:
    """Negative numbers count back from this layer."""
    own = max(earlier) + 1
    sources = tuple(own + number if number < 0 else number for number in section.numbers(key, int))
    if not all(0 <= source < own and earlier[source].module is not None for source in sources):
        raise section.error("must name earlier layers, and no [yolo] among them", key)
    return sources


def _stride(section: Section) -> int:
    stride = section.count("stride", 1)
    across, down = (section.count(key, stride) for key in ("stride_x", "stride_y"))
    if across != down:
        raise section.error("is not supported unless stride_x equals stride_y", "stride_x")
    return across


def _check_padding(section: Section, key: str, total: int, window: int, stride: int) -> None:
    """Boxes are decoded on a grid that divides the image, so each layer must turn n cells into n / stride."""
    if not window - stride <= total < window:
        raise section.error("is not supported with this padding, which does not keep the image's proportions", key)


def convolutional(section: Section, earlier: Earlier) -> Layer:
    number, source = previous(section, earlier)
    filters, size, groups, dilation = (section.count(key, 1) for key in ("filters", "size", "groups", "dilation"))
    if source.channels % groups or filters % groups:
        raise section.error(f"does not divide its {source.channels} channels and {filters} filters", "groups")
    stride, padding = _stride(section), section.number("padding", int, 0)
    dilation = dilation if size > 1 else 1
    padding = (size // 2 if section.flag("pad") else padding) * dilation
    _check_padding(section, "pad", 2 * padding, (size - 1) * dilation + 1, stride)
    normed = any([section.flag("batch_normalize"), section.flag("cbn")])
    if "activation" not in section.values:
        warn_once(f"{section.where()} has no activation, so it gets darknet's default, logistic.")
    parts = {
        "conv": nn.Conv2d(source.channels, filters, size, stride, padding, dilation, groups, bias=not normed),
        "norm": nn.BatchNorm2d(filters) if normed else None,
        "act": _activation(section, "logistic"),
    }
    module = nn.Sequential(OrderedDict((name, part) for name, part in parts.items() if part is not None))
    return Layer(module, (number,), filters, source.stride * stride)


def maxpool(section: Section, earlier: Earlier) -> Layer:
    number, source = previous(section, earlier)
    stride = _stride(section)
    size = section.count("size", section.count("stride", 1))
    padding = section.number("padding", int, size - 1)  # of both sides together
    _check_padding(section, "padding", padding, size, stride)
    pool = nn.MaxPool2d(size, stride, padding // 2)
    reaches_the_end = padding // 2 * 2 >= size - stride
    return Layer(pool if reaches_the_end else UnevenPool(pool), (number,), source.channels, source.stride * stride)


def upsample(section: Section, earlier: Earlier) -> Layer:
    number, source = previous(section, earlier)
    if source.stride % (factor := section.count("stride", 2)):
        raise section.error(f"is not supported on cells of {source.stride} pixels", "stride")
    if section.number("scale", float, 1.0) != 1:
        raise section.error("is not supported", "scale")
    return Layer(nn.Upsample(scale_factor=factor), (number,), source.channels, source.stride // factor)


def route(section: Section, earlier: Earlier) -> Layer:
    sources = _named_sources(section, "layers", earlier)
    if len({earlier[source].stride for source in sources}) > 1:
        raise section.error("joins layers of different widths and heights", "layers")
    groups, group = section.count("groups", 1), section.number("group_id", int, 0)
    if group >= groups or any(earlier[source].channels % groups for source in sources):
        raise section.error(f"must divide its layers' channels, and exceed group_id={group}", "groups")
    widths = [earlier[source].channels // groups for source in sources]
    ranges = [slice(group * width, (group + 1) * width) for width in widths] if groups > 1 else None
    return Layer(Route(ranges), sources, sum(widths), earlier[sources[0]].stride)


def shortcut(section: Section, earlier: Earlier) -> Layer:
    number, source = previous(section, earlier)
    skipped = _named_sources(section, "from", earlier)
    if any((earlier[other].channels, earlier[other].stride) != (source.channels, source.stride) for other in skipped):
        raise section.error("adds layers of different shapes, which is not supported", "from")
    return Layer(Shortcut(_activation(section, "linear")), (number, *skipped), source.channels, source.stride)


BUILDERS = {build.__name__: build for build in (convolutional, maxpool, route, shortcut, upsample)}

"""YOLOv4 and YOLOv4-tiny in plain torch, layer for layer as darknet defines them.

Modules are registered in the order of darknet's weights files, and scales always run from fine to coarse. Any other
network is built from its `.cfg` file, by `darknet/network.py`.
"""

from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

from ..common.errors import InputError
from .boxes import Nms
from .decode import BOX_FIELDS, Decode, Decoded, Scale, flatten
from .media.framing import Framing

__all__ = ["MODELS", "Conv", "Yolo", "Yolov4", "Yolov4Tiny", "flatten"]

ANCHORS_PER_CELL = 3


class Conv(nn.Sequential):
    conv: nn.Conv2d
    norm: nn.BatchNorm2d
    act: nn.Module

    def __init__(self, act: Callable[[], nn.Module], inputs: int, outputs: int, kernel: int, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs)
        self.act = act()


mish = partial(Conv, nn.Mish)
leaky = partial(Conv, partial(nn.LeakyReLU, 0.1))


def _named(**modules: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(modules))


def _alternating(inputs: int, width: int, depth: int) -> nn.Sequential:
    """1x1 convs to `width` channels, with 3x3 convs to twice that between them."""
    convs = [leaky(width, 2 * width, 3) if i % 2 else leaky(2 * width, width, 1) for i in range(1, depth)]
    return nn.Sequential(leaky(inputs, width, 1), *convs)


def _predictor(inputs: int, width: int, classes: int) -> nn.Sequential:
    return _named(hidden=leaky(inputs, width, 3), logits=nn.Conv2d(width, ANCHORS_PER_CELL * (BOX_FIELDS + classes), 1))


class Residual(nn.Module):
    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.a = mish(width, hidden, 1)
        self.b = mish(hidden, width, 3)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.b(self.a(x))


class CspStage(nn.Module):
    """Halves the resolution and doubles the channels. The first stage also holds the stem, and has wider branches."""

    def __init__(self, inputs: int, blocks: int, first: bool = False) -> None:
        super().__init__()
        outputs = 2 * inputs
        branch = outputs if first else inputs
        self.stem = mish(3, inputs, 3) if first else None
        self.down = mish(inputs, outputs, 3, stride=2)
        self.skip = mish(outputs, branch, 1)
        self.pre = mish(outputs, branch, 1)
        self.res = nn.Sequential(*(Residual(branch, inputs) for _ in range(blocks)))
        self.post = mish(branch, branch, 1)
        self.merge = mish(2 * branch, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.down(x if self.stem is None else self.stem(x))
        return self.merge(torch.cat([self.post(self.res(self.pre(x))), self.skip(x)], 1))


class Spp(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        for kernel in (13, 9, 5):
            self.add_module(f"pool{kernel}", nn.MaxPool2d(kernel, stride=1, padding=kernel // 2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([*(pool(x) for pool in self.children()), x], 1)


class TopDown(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduce = leaky(2 * width, width, 1)
        self.up = nn.Upsample(scale_factor=2)
        self.side = leaky(2 * width, width, 1)
        self.mix = _alternating(2 * width, width, 5)

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        return self.mix(torch.cat([self.side(fine), self.up(self.reduce(coarse))], 1))


class BottomUp(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.down = leaky(width // 2, width, 3, stride=2)
        self.mix = _alternating(2 * width, width, 5)

    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        return self.mix(torch.cat([self.down(fine), coarse], 1))


class Neck(nn.Module):
    """SPP and the top-down half of PAN. As in Tenstorrent's port, the bottom-up half belongs to the head."""

    def __init__(self) -> None:
        super().__init__()
        self.pre = _alternating(1024, 512, 3)
        self.spp = Spp()
        self.post = _alternating(2048, 512, 3)
        self.s16 = TopDown(256)
        self.s8 = TopDown(128)

    def forward(self, down5: Tensor, down4: Tensor, down3: Tensor) -> tuple[Tensor, ...]:
        s32 = self.post(self.spp(self.pre(down5)))
        s16 = self.s16(s32, down4)
        return self.s8(s16, down3), s16, s32


class Head(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.out8 = _predictor(128, 256, classes)
        self.s16 = BottomUp(256)
        self.out16 = _predictor(256, 512, classes)
        self.s32 = BottomUp(512)
        self.out32 = _predictor(512, 1024, classes)

    def forward(self, s8: Tensor, s16: Tensor, s32: Tensor) -> tuple[Tensor, ...]:
        s16 = self.s16(s8, s16)
        return self.out8(s8), self.out16(s16), self.out32(self.s32(s16, s32))


class TinyStage(nn.Module):
    """Doubles the channels after `down`. With `tap`, it also returns the half that it computed last."""

    def __init__(self, down: nn.Module, width: int, tap: bool = False) -> None:
        super().__init__()
        self.half_width, self.tap = width // 2, tap
        self.down = down
        self.pre = leaky(width, width, 3)
        self.a = leaky(width // 2, width // 2, 3)
        self.b = leaky(width // 2, width // 2, 3)
        self.merge = leaky(width, width, 1)

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        x = self.pre(self.down(x))
        a = self.a(x[:, self.half_width : 2 * self.half_width])
        merged = self.merge(torch.cat([self.b(a), a], 1))
        x = torch.cat([x, merged], 1)
        return (x, merged) if self.tap else x


class TinyNeck(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pre = leaky(512, 256, 1)
        self.reduce = leaky(256, 128, 1)
        self.up = nn.Upsample(scale_factor=2)

    def forward(self, down5: Tensor, tap: Tensor) -> tuple[Tensor, ...]:
        s32 = self.pre(down5)
        return torch.cat([self.up(self.reduce(s32)), tap], 1), s32


class TinyHead(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.out32 = _predictor(256, 512, classes)
        self.out16 = _predictor(384, 256, classes)

    def forward(self, s16: Tensor, s32: Tensor) -> tuple[Tensor, ...]:
        return self.out16(s16), self.out32(s32)


class Yolo(nn.Module):
    """Pixels in [0, 1], [N, channels, H, W], to each scale's centres, sizes and scores (`decode.py`)."""

    name: str
    size: tuple[int, int]  # the default input size
    multiple = 32  # of which any input size is one
    channels = 3
    letter_box = False
    classes: int
    scales: tuple[Scale, ...]
    decode: Decode
    nms = Nms("greedynms")

    # Where it came from.
    cfg: Path | None = None
    weights_file: Path | None = None  # if the user named one
    origin: Literal["own", "published", "synthetic"] = "own"  # of its weights

    def framing(self, size: tuple[int, int] | None = None) -> Framing:
        """How photos become its input, at `size` or its own."""
        size, step = size or self.size, self.multiple
        if any(side < step or side % step for side in size):
            height, width = (max(step, round(side / step) * step) for side in size)
            raise InputError(
                f"--size {size[0]}x{size[1]}: {self.name} needs multiples of {step}, such as {height}x{width}."
            )
        return Framing(size, self.channels, self.letter_box)

    def logits(self, x: Tensor) -> tuple[Tensor, ...]:
        raise NotImplementedError

    def forward(self, x: Tensor) -> tuple[Decoded, ...]:
        return self.decode(*self.logits(x))

    def layers(self) -> list[str]:
        """The name of every `Conv` and of the heads' bare convs, in the order of darknet's weights files."""
        return [name for name, module in self.named_modules() if isinstance(module, Conv) or name.endswith(".logits")]

    def heads(self) -> list[str]:
        """The name of each scale's last conv."""
        return [f"head.out{scale.stride}.logits" for scale in self.scales]


class Yolov4(Yolo):
    name = "yolov4"
    size = (320, 320)
    scales: tuple[Scale, ...] = (
        Scale(8, ((12, 16), (19, 36), (40, 28)), 1.2),
        Scale(16, ((36, 75), (76, 55), (72, 146)), 1.1),
        Scale(32, ((142, 110), (192, 243), (459, 401)), 1.05),
    )

    def __init__(self, classes: int = 80) -> None:
        super().__init__()
        self.classes = classes
        self.down1, self.down2, self.down3, self.down4, self.down5 = (
            CspStage(32 << i, blocks, first=i == 0) for i, blocks in enumerate((1, 2, 8, 8, 4))
        )
        self.neck = Neck()
        self.head = Head(classes)
        self.decode = Decode(self.scales, classes)

    def logits(self, x: Tensor) -> tuple[Tensor, ...]:
        down3 = self.down3(self.down2(self.down1(x)))
        down4 = self.down4(down3)
        return self.head(*self.neck(self.down5(down4), down4, down3))


class Yolov4Tiny(Yolo):
    name = "yolov4-tiny"
    size = (416, 416)
    scales: tuple[Scale, ...] = (
        Scale(16, ((23, 27), (37, 58), (81, 82)), 1.05),
        Scale(32, ((81, 82), (135, 169), (344, 319)), 1.05),
    )

    def __init__(self, classes: int = 80) -> None:
        super().__init__()
        self.classes = classes
        self.down1 = leaky(3, 32, 3, stride=2)
        self.down2 = TinyStage(leaky(32, 64, 3, stride=2), 64)
        self.down3 = TinyStage(nn.MaxPool2d(2), 128)
        self.down4 = TinyStage(nn.MaxPool2d(2), 256, tap=True)
        self.down5 = _named(down=nn.MaxPool2d(2), pre=leaky(512, 512, 3))
        self.neck = TinyNeck()
        self.head = TinyHead(classes)
        self.decode = Decode(self.scales, classes)

    def logits(self, x: Tensor) -> tuple[Tensor, ...]:
        down4, tap = self.down4(self.down3(self.down2(self.down1(x))))
        return self.head(*self.neck(self.down5(down4), tap))

    def layers(self) -> list[str]:
        # Darknet finishes the coarse head before it starts on the way up to the fine one.
        names = [name for name in super().layers() if name != "neck.reduce"]
        names.insert(names.index("head.out16.hidden"), "neck.reduce")
        return names


MODELS: dict[str, type[Yolov4 | Yolov4Tiny]] = {model.name: model for model in (Yolov4, Yolov4Tiny)}

"""Box decoding as part of the network: element-wise and in NCHW throughout, so that it runs on the device."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

BOX_FIELDS = 5  # x, y, width, height and objectness, ahead of each anchor's class logits

# One scale's centres [N, 2A, H, W], sizes [N, 2A, H, W] and scores [N, A * classes, H, W], anchor by anchor.
Decoded = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True)
class Scale:
    """A `[yolo]` section of darknet's configuration."""

    stride: int
    anchors: tuple[tuple[float, float], ...]
    scale_x_y: float
    new_coords: bool = False  # sizes are (2 * logistic) squared, not exponentials
    logistic: bool = True  # False if the head's values are to be taken as they are, which only `new_coords` does


class DecodeScale(nn.Module):
    anchors: Tensor
    centre_channels: Tensor
    size_channels: Tensor
    object_channels: Tensor
    class_anchors: Tensor
    class_channels: Tensor

    def __init__(self, scale: Scale, classes: int) -> None:
        super().__init__()
        self.scale = scale
        anchors = len(scale.anchors)
        channels = torch.arange(anchors * (BOX_FIELDS + classes)).view(anchors, -1)
        buffers = {
            "anchors": torch.tensor(scale.anchors, dtype=torch.float32).view(1, -1, 1, 1),
            "centre_channels": channels[:, 0:2].flatten(),
            "size_channels": channels[:, 2:4].flatten(),
            "object_channels": channels[:, 4].clone(),
            "class_anchors": torch.arange(anchors).repeat_interleave(classes),
            "class_channels": channels[:, BOX_FIELDS:].flatten(),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value, persistent=False)

    def forward(self, logits: Tensor) -> Decoded:
        offsets = self._squashed(logits, self.centre_channels)
        # `scale_x_y` widens a centre's range on both sides of its cell.
        stride, reach = self.scale.stride, self.scale.scale_x_y * self.scale.stride
        centres = offsets * reach - (reach - stride) / 2 + self._origins(*logits.shape[2:])
        if self.scale.new_coords:
            roots = self._squashed(logits, self.size_channels)
            sizes = roots * roots * self.anchors * 4
        else:
            sizes = logits.index_select(1, self.size_channels).exp() * self.anchors
        objectness = self._squashed(logits, self.object_channels)
        if not self.scale.logistic:
            objectness = objectness.relu()  # Darknet drops such a box before it multiplies two negative values.
        objectness = objectness.index_select(1, self.class_anchors)
        return centres, sizes, self._squashed(logits, self.class_channels) * objectness

    def _squashed(self, logits: Tensor, channels: Tensor) -> Tensor:
        picked = logits.index_select(1, channels)
        return picked.sigmoid() if self.scale.logistic else picked

    def _origins(self, height: int, width: int) -> Tensor:
        """Each cell's corner. These have few significant bits, so a device reads them exactly."""
        cells = torch.stack(torch.meshgrid(torch.arange(width), torch.arange(height), indexing="xy"))
        return (cells * self.scale.stride).float().repeat(1, len(self.scale.anchors), 1, 1)


class Decode(nn.Module):
    """Head logits to boxes in input pixels and class scores. Its children are named by stride: `s8`, `s16`, `s32`."""

    def __init__(self, scales: Sequence[Scale], classes: int) -> None:
        super().__init__()
        for scale in scales:
            name = f"s{scale.stride}"
            while hasattr(self, name):  # Two heads can share a stride.
                name += "_"
            self.add_module(name, DecodeScale(scale, classes))

    def forward(self, *logits: Tensor) -> tuple[Decoded, ...]:
        return tuple(decode(x) for decode, x in zip(self.children(), logits, strict=True))


def flatten(outputs: Sequence[Decoded]) -> tuple[Tensor, Tensor]:
    """Boxes [N, K, 4] (centre x, centre y, width, height) and scores [N, K, classes], by scale, row, column, anchor."""

    def rows(scale: Decoded) -> tuple[Tensor, ...]:
        anchors = scale[0].shape[1] // 2
        return tuple(x.permute(0, 2, 3, 1).reshape(len(x), -1, x.shape[1] // anchors) for x in scale)

    centres, sizes, scores = (torch.cat(parts, 1) for parts in zip(*map(rows, outputs), strict=True))
    return torch.cat([centres, sizes], 2), scores

"""One conv in the device's arithmetic."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..graph.ops import Conv
from ..plans.rows import Row
from .accumulation import ACTIVATION_BITS, WEIGHT_BITS
from .numbers import BLOCK, converted, packed, truncated
from .weights import dense_rows, rounded_conv, sums_of

# Partial sums are followed for this many pixels of each image, and this many blocks of output channels.
_SAMPLE_PIXELS = 32
_SAMPLE_BLOCKS = 2
_GOLDEN_RATIO = 0.618034
# How much a sum that ReLU hides counts in the sample.
_UNSEEN_SHARE = 0.01
_FINEST = 1e-15


class EmulatedConv:
    """Formats and truncation are exact. The rounding of partial sums is a gain on the weights plus noise, whose
    size is measured on a sample of the sums. The noise is itself a rounding, so equal windows give equal results."""

    @torch.no_grad()
    def __init__(self, op: Conv, row: Row, exact_sums: bool = False) -> None:
        """With `exact_sums`, the kernel keeps the bias whole and its float32 sums add nothing to notice."""
        assert row.dtype and row.weights_dtype
        self.op, self.dtype = op, row.dtype
        # ttnn gathers the windows in the output's format.
        self.packs_input = row.input_dtype == "bfloat8_b" or (row.dtype == "bfloat8_b" and not op.pointwise)
        rounded = rounded_conv(op, row)
        weight = truncated(rounded.weight, WEIGHT_BITS) if row.fidelity == "LoFi" else rounded.weight
        self.sums, gain = sums_of(weight, rounded.groups, row, op.bias is not None)
        self.exact_sums = op.copies or exact_sums
        bias_dtype = "float32" if exact_sums else row.weights_dtype
        self.bias = None if op.bias is None else converted(op.bias, bias_dtype, 0).view(-1, 1, 1)
        self.norms = torch.linalg.vector_norm(weight, dim=(1, 2, 3)).clamp_(min=_FINEST)
        blocks = torch.arange(op.shape.c).split(BLOCK)
        self.sampled = torch.cat(blocks[:: max(1, len(blocks) // _SAMPLE_BLOCKS)][:_SAMPLE_BLOCKS])
        self.sampled_weight = self.sums.in_order(dense_rows(weight, rounded.groups, self.sampled))
        weight = (weight if op.copies else weight * gain).contiguous(memory_format=torch.channels_last)
        self.product = replace(rounded, weight=weight, bias=None, relu=False)

    def __call__(self, x: Tensor) -> Tensor:
        return packed(self.unrounded(x), self.dtype)

    def unrounded(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        x = packed(x, "bfloat8_b") if self.packs_input else x
        y = self.product.run(truncated(x, ACTIVATION_BITS) if self.sums.truncates else x)
        if not self.exact_sums:
            for image, result in zip(x, y, strict=True):
                self._add_error(image, result)
        if self.bias is not None:
            y += self.bias
        return y.relu_() if self.op.relu else y

    def _add_error(self, x: Tensor, y: Tensor) -> None:
        """Give one image's `y`, in place, the gain and the noise by which the sampled sums differ from it."""
        op = self.op
        turns = torch.arange(_SAMPLE_PIXELS) + 0.5
        rows, columns = (turns * op.shape.h / _SAMPLE_PIXELS).long(), (turns * _GOLDEN_RATIO % 1 * op.shape.w).long()
        sample = y[:, rows, columns][self.sampled].T
        error = self.sums.followed(self.sums.in_order(self._windows(x, rows, columns)), self.sampled_weight) - sample
        counts = torch.ones_like(sample)
        if op.relu:
            counts = (sample > (0 if self.bias is None else -self.bias[self.sampled].flatten())) + _UNSEEN_SHARE

        def ratio(above: Tensor, below: Tensor) -> Tensor:
            return ((above * counts).nansum() / (below * counts).nansum()).nan_to_num_(0, 0, 0)

        gain = ratio(error * sample, sample.square())
        energy = op.padded(torch.linalg.vector_norm(x, dim=0, keepdim=True).square_())
        energy = F.conv2d(energy, torch.ones(1, 1, *op.kernel), None, op.stride, 0, op.dilation)[0]
        noise = ratio((error - gain * sample).square(), energy[rows, columns, None] * self.norms[self.sampled].square())
        spacing = energy.mul_(12 * noise).sqrt_().nan_to_num_(0, 0).clamp_(min=_FINEST)
        norms = self.norms.view(-1, 1, 1)
        y.div_(spacing).div_(norms).round_().mul_(norms * (1 + gain)).mul_(spacing)

    def _windows(self, x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        """The inputs of some output pixels, [pixel, channel, kernel height, kernel width]."""
        op = self.op
        ys, xs = (
            pixels[:, None] * op.stride[axis] - op.padding[2 * axis] + torch.arange(op.kernel[axis]) * op.dilation[axis]
            for axis, pixels in enumerate((rows, columns))
        )
        ys, xs = ys[:, :, None], xs[:, None]
        near_ys, near_xs = ys.clamp(0, x.shape[1] - 1), xs.clamp(0, x.shape[2] - 1)
        inside = (near_ys == ys) & (near_xs == xs)
        return (x.permute(1, 2, 0)[near_ys, near_xs] * inside[..., None]).permute(0, 3, 1, 2)

"""One call of ttnn's conv2d."""

from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from ...arithmetic.accumulation import ACTIVATION_BITS, WEIGHT_BITS
from ...arithmetic.numbers import converted, multiplicand, packed, truncated
from ...arithmetic.weights import sums_of
from ...machine.placement import TILE
from ...plans.rows import Row
from ...program.calls import DEVICE, Call, Do, Item, Once, Variable, call, named
from ...program.chip import Chip
from ..halo.kernel import RunWindow
from .call import ConvCall

RELU = call("ttnn.UnaryWithParam", named("UnaryOpType.RELU"))


def compute_config(fidelity: str | None, accumulate: str | None) -> Once:
    config = call(
        "ttnn.WormholeComputeKernelConfig",
        math_fidelity=named(f"MathFidelity.{fidelity}"),
        fp32_dest_acc_en=accumulate == "fp32",
        packer_l1_acc=accumulate != "none",
    )
    return Once("compute", config)


def conv_call(
    function: str, source: Any, weights: Variable, channels: tuple[int, int], size: tuple[int, ...], **keywords: Any
) -> Call:
    """`size` is the input's images, height and width. It returns the result, and the weights as it prepared them.

    Those are given back to `weights`, so that later frames find them on the device.
    """
    return call(
        function,
        input_tensor=source,
        weight_tensor=Item(weights, 0),
        bias_tensor=Item(weights, 1),
        device=DEVICE,
        **dict(zip(("in_channels", "out_channels"), channels, strict=True)),
        **dict(zip(("batch_size", "input_height", "input_width"), size, strict=True)),
        **keywords,
        return_weights_and_bias=True,
    )


@dataclass(frozen=True, kw_only=True)
class RunConv(RunWindow):
    window: ConvCall
    weights: Variable
    relu: bool

    def op_call(self) -> Do:
        conv, geometry = self.window, self.window.geometry
        config = call(
            "ttnn.Conv2dConfig",
            shard_layout=named(f"TensorMemoryLayout.{conv.shard.upper()}_SHARDED"),
            act_block_h_override=0 if conv.is_matmul else conv.block_h * TILE,
            weights_dtype=named(conv.weights_dtype),
            activation=RELU if self.relu else None,
            enable_act_double_buffer=conv.double_buffer,
            enable_weights_double_buffer=conv.double_buffer,
            full_inner_dim=conv.shard == "block",
            deallocate_activation=self.consumes,
            reallocate_halo_output=False,
            config_tensors_in_dram=True,
            enable_kernel_stride_folding=False,
        )
        conv2d = conv_call(
            "ttnn.conv2d",
            self.source,
            self.weights,
            (conv.source.columns, conv.result.columns),
            (geometry.images, *geometry.size),
            kernel_size=geometry.kernel,
            stride=geometry.stride,
            padding=geometry.padding,
            dilation=geometry.dilation,
            dtype=named(conv.result.dtype),
            conv_config=Once("config", config),
            compute_config=compute_config(conv.fidelity, conv.accumulate),
            slice_config=named("Conv2dL1FullSliceConfig"),
        )
        return Do(conv2d, (self.writes, self.weights))

    def on_images(self, chip: Chip, padded: Tensor, unwritten: Tensor) -> tuple[Tensor, Tensor]:
        """With the mean drift of ttnn's sums, which the weights make up for, but without their noise."""
        conv, (weight, bias) = self.window, chip[self.weights]
        keys = {"shard": conv.shard, "grid": conv.source.grid.label, "dtype": conv.result.dtype}
        row = Row.model_validate(
            keys | {key: getattr(conv, key) for key in ("weights_dtype", "fidelity", "accumulate")}
        )
        weight = converted(weight, conv.weights_dtype, 0)
        weight = truncated(weight, WEIGHT_BITS) if conv.fidelity == "LoFi" else weight
        sums, gain = sums_of(weight, 1, row, bias is not None)
        only_picks = weight.square().equal(weight)
        padded = multiplicand(padded)
        x = truncated(padded, ACTIVATION_BITS) if sums.truncates and not only_picks else padded
        bias = None if bias is None else converted(bias.flatten(), conv.weights_dtype, 0)
        window = (conv.geometry.stride, 0, conv.geometry.dilation)
        y = F.conv2d(x, weight if only_picks else weight * gain, bias, *window)
        # The multiplier gives zero for a zero weight, whatever the other operand is.
        used = weight.ne(0).any(0, keepdim=True).float()
        return packed(y.relu_() if self.relu else y, conv.result.dtype), F.conv2d(unwritten, used, None, *window)

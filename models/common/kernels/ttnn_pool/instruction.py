"""One call of ttnn's max or average pool."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...arithmetic.numbers import BFLOAT16_BITS, packed, truncated
from ...hardware.limits import POOL_WINDOW, pool_block_tiles
from ...machine.placement import TILE
from ...machine.windows import Geometry
from ...program.calls import LAYOUTS, Call, Do, Once, call, named
from ...program.chip import Chip, Fault
from ..halo.kernel import RunWindow


def averaging_gain(kernel: tuple[int, int]) -> Tensor:
    """ttnn multiplies by the reciprocal of the window's size, cut to bfloat16."""
    size = math.prod(kernel)
    return size * truncated(torch.tensor(1 / size), BFLOAT16_BITS)


def pool_call(averages: bool, source: Any, geometry: Geometry, channels: int, **keywords: Any) -> Call:
    window = {"kernel_size": geometry.kernel, "stride": geometry.stride, "padding": geometry.padding}
    return call(
        "ttnn.avg_pool2d" if averages else "ttnn.max_pool2d",
        *(source, geometry.images, *geometry.size, channels),
        **window | ({} if averages else {"dilation": geometry.dilation}) | keywords,
    )


@dataclass(frozen=True, kw_only=True)
class RunPool(RunWindow):
    averages: bool
    fidelity: str  # the best that the chip can pair with float32 sums

    @property
    def pad_value(self) -> float:
        return 0 if self.averages else -math.inf

    def op_call(self) -> Do:
        window, sums = self.window, {}
        # ttnn sums a large window in float32, and by default at a fidelity that not every chip can pair with that.
        if self.averages and math.prod(window.geometry.kernel) > POOL_WINDOW:
            fidelity = named(f"MathFidelity.{self.fidelity}")
            config = call("ttnn.WormholeComputeKernelConfig", math_fidelity=fidelity, fp32_dest_acc_en=True)
            sums["compute_kernel_config"] = Once("compute", config)
        pool = pool_call(
            self.averages,
            self.source,
            window.geometry,
            window.source.columns,
            **sums,
            dtype=named(window.result.dtype),
            output_layout=LAYOUTS[window.result.layout],
            deallocate_input=self.consumes,
            reallocate_halo_output=False,
            config_tensor_in_dram=True,
        )
        return Do(pool, (self.writes,))

    def on_images(self, chip: Chip, padded: Tensor, unwritten: Tensor) -> tuple[Tensor, Tensor]:
        geometry, result = self.window.geometry, self.window.result
        block = TILE * pool_block_tiles(self.averages, math.prod(geometry.kernel))
        if result.width > block and result.width % block:
            raise Fault(f"ttnn's pool writes whole blocks of {block} channels, past the end of {result}")
        window = (geometry.kernel, geometry.stride, 0, geometry.dilation)
        if self.averages:
            y = F.avg_pool2d(padded, geometry.kernel, geometry.stride) * averaging_gain(geometry.kernel)
        else:
            y = F.max_pool2d(padded, *window)
        return packed(y, result.dtype), F.max_pool2d(unwritten, *window)

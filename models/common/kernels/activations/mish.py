"""The quick Mish: Mish is nearly a straight line plus an even function, which the vector unit looks up in a table."""

import numpy as np
import torch
from torch import Tensor

# With u = SCALE x + SHIFT, the result is SLOPE u + slope[i] |u| + intercept[i], for the segment i that holds |u|.
# Fitted for the least mean error on typical inputs, with none above 0.075.
SCALE, SHIFT, SLOPE = 0.8, 0.112, 0.625
_BREAKS = torch.tensor([0.5, 1, 1.5, 2, 3])  # the hardware's
_SLOPES = np.array([0.2444, 0.6328, 0.7334, 0.7095, 0.6587, SLOPE], np.float16)
_INTERCEPTS = np.array([-0.0997, -0.2847, -0.3789, -0.3413, -0.2385, -0.074], np.float16)

# As the table's six registers hold them.
TABLE = np.concatenate([_SLOPES, _INTERCEPTS]).view("<u4").tolist()


def quick_mish(x: Tensor) -> Tensor:
    u = x * SCALE + SHIFT
    size = u.abs()
    segment = (size * 2).nan_to_num_(0).clamp_(max=6).long()
    segments = torch.bucketize(torch.arange(7) / 2, _BREAKS, right=True)
    slopes, intercepts = (torch.from_numpy(row).float()[segments] for row in (_SLOPES, _INTERCEPTS))
    return size.mul_(slopes.take(segment)).add_(u, alpha=SLOPE).add_(intercepts.take(segment))

"""Scans that a Python program already holds in memory."""

from pathlib import Path
from typing import Any

import numpy as np

from ...common.errors import InputError
from .cases import check_flair
from .scan import Scan, check_affine, check_shape, check_values, volume_of_voxel

_NAME = Path("The array")  # Where a message would name the file.


def array_scan(array: Any, affine: Any = None) -> tuple[Scan, tuple[int, ...]]:
    """A scan of a slice or a volume, with three sequences along a last axis or one, and the shape of its mask."""
    values = check_values(_NAME, np.asarray(array))
    check_shape(_NAME, values.shape or (1,))
    if values.ndim == 4 and values.shape[0] == 3 != values.shape[-1]:
        values = np.moveaxis(values, 0, -1)
    stacked = values.ndim == 4 or (values.ndim == 3 and values.shape[-1] == 3 and affine is None)
    shape = values.shape[:-1] if stacked else values.shape
    if len(shape) not in (2, 3):
        raise InputError(f"The array has shape {values.shape}: expected a slice or a volume.")
    voxels = np.moveaxis(values, -1, 0) if stacked else values[None]
    if affine is None:
        if len(shape) == 3 and shape[0] == shape[1] != shape[2]:
            raise InputError(
                f"The array of shape {shape} seems to have its slices last, as nibabel's do. Give its affine, or "
                "turn it to [slice, row, column]."
            )
        scan = Scan("array", voxels if len(shape) == 3 else voxels[:, None], [_NAME])
    else:
        if np.shape(affine) != (4, 4):
            raise InputError(f"The affine has shape {np.shape(affine)}, not (4, 4).")
        affine = check_affine(_NAME, np.array(affine, dtype=float))
        voxels = voxels if len(shape) == 3 else voxels[..., None]
        scan = Scan("array", voxels, [_NAME], affine, volume_of_voxel(affine))
    check_flair(scan, named=True, chosen=False)
    return scan, shape

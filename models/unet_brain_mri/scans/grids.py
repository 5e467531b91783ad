"""Bringing another sequence or a label map onto the FLAIR's grid. Nothing is registered."""

import numpy as np
from scipy.ndimage import affine_transform

from ...common.errors import InputError
from .scan import Scan


def coverage(other: Scan, scan: Scan) -> float:
    """The share of the head in `scan` that lies within `other`, going by their headers."""
    if other.affine is None or scan.affine is None:
        return 1
    strides = [-(-side // 32) for side in scan.grid]
    values = scan.flair[:: strides[0], :: strides[1], :: strides[2]]
    head = np.argwhere(values >= values.mean()) * strides
    mapping = np.linalg.inv(other.affine) @ scan.affine
    places = head @ mapping[:3, :3].T + mapping[:3, 3]
    return float(((places > -1) & (places < other.grid)).all(axis=1).mean()) if len(head) else 1


def on_grid(other: Scan, scan: Scan, order: int) -> np.ndarray:
    """The values of `other` at the voxels of `scan`, by their affines where both have one. `order` 0 keeps labels."""
    if other.affine is None or scan.affine is None:
        # Slices saved as images lie like the training data, so a volume is turned that way to meet them.
        turned = other.upright(other.flair)
        if turned.shape != scan.upright(scan.flair).shape:
            raise InputError(f"{other.files[0]} has shape {other.grid}, but {scan.files[0]} has {scan.grid}.")
        return scan.stored(turned)
    mapping = (np.linalg.inv(other.affine) @ scan.affine).round(4)
    if other.grid == scan.grid and (mapping == np.eye(4)).all():
        return other.flair
    values = other.flair.astype(np.float32)
    order = 0 if (mapping == mapping.round()).all() else order  # Voxels that coincide need no interpolation.
    return affine_transform(
        values, mapping, output_shape=scan.grid, order=order, mode="grid-constant", cval=values.min()
    )

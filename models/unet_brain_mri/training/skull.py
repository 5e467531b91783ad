"""Rough skull stripping, so that training and validation also see scans as other tools hand them over."""

import numpy as np
from scipy import ndimage

# Distances are shares of the head's length, since slices saved as images have no spacing.
_SCALP = 0.05
_BRIDGE = 0.025  # Tissue up to twice this wide is cut, which parts the brain from the face and neck.
_GAP = 0.1  # Gaps up to twice this wide, such as ventricles and fissures, are closed.
_MARGIN = 0.008

_TISSUE = 0.65  # Of the head's median brightness. Bone and fluid are darker.
_WITHIN_SLICE = ndimage.generate_binary_structure(2, 1)[None]


def brain_mask(flair: np.ndarray) -> np.ndarray:
    """The thick masses of tissue under the scalp, in an upright volume. It errs by millimetres, and keeps some neck."""
    coarse = flair[:, ::2, ::2].astype(np.float32)  # Half the resolution is enough, and four times as quick.
    bright = coarse > coarse.mean()
    if not bright.any():
        return np.ones(flair.shape, dtype=bool)
    length = np.count_nonzero(bright.any(axis=(0, 2)))

    def grown(mask: np.ndarray, share: float) -> np.ndarray:
        return np.stack([ndimage.distance_transform_edt(~one) <= share * length if one.any() else one for one in mask])

    def shrunk(mask: np.ndarray, share: float) -> np.ndarray:
        return ~grown(~mask, share)

    def filled(mask: np.ndarray, share: float) -> np.ndarray:
        return ndimage.binary_fill_holes(grown(mask, share), _WITHIN_SLICE)

    inside = shrunk(filled(bright, _BRIDGE), _BRIDGE + _SCALP)
    pieces, _ = ndimage.label(shrunk(inside & (coarse > _TISSUE * np.median(coarse[bright])), _BRIDGE))
    sizes = np.bincount(pieces.ravel(), weights=pieces.ravel() > 0)
    core = (sizes > 0.1 * sizes.max())[pieces]  # The hemispheres can come apart.
    brain = shrunk(filled(core, _GAP), _GAP - _BRIDGE - _MARGIN)
    fine = brain.repeat(2, axis=1).repeat(2, axis=2)[:, : flair.shape[1], : flair.shape[2]]
    return ndimage.uniform_filter(fine.astype(np.float32), (1, 5, 5)) > 0.5

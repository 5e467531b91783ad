"""Volumes held as NIfTI."""

from pathlib import Path
from typing import cast

import nibabel
import numpy as np
from nibabel.nifti1 import Nifti1Image
from numpy.lib.recfunctions import structured_to_unstructured

from ...common.errors import InputError
from .scan import Scan, check_affine, check_shape, check_values, reading

SUFFIXES = (".nii.gz", ".nii")

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}


def read_nifti(name: str, path: Path) -> Scan:
    """A 2-D or 3-D file is one sequence. Three along the fourth axis, or RGB, are pre-contrast, FLAIR and post."""
    with reading(path, "NIfTI file"):
        image = cast(Nifti1Image, nibabel.load(path, mmap=False))
        check_shape(path, image.shape)
        stored = np.asarray(image.dataobj)
        unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    if stored.dtype.names:
        stored = structured_to_unstructured(stored)[..., :3]
    voxels = np.moveaxis(stored.reshape(*(*image.shape, 1, 1)[:3], -1), -1, 0)
    if len(voxels) not in (1, 3):
        raise InputError(
            f"{path} holds {len(voxels)} volumes: expected FLAIR alone, or pre-contrast, FLAIR and post-contrast."
        )
    affine = check_affine(path, np.diag([unit, unit, unit, 1]) @ image.affine)
    return Scan(name, check_values(path, voxels), [path], affine, abs(np.linalg.det(affine)) / 1000, image)


def mask_image(scan: Scan, mask: np.ndarray) -> Nifti1Image:
    """`mask` where the scan lies. Only geometry is copied: a header's text fields and extensions can name a patient."""
    if scan.nifti is None:
        image = Nifti1Image(mask.T.astype(np.uint8), np.asarray(scan.affine)[:, [2, 1, 0, 3]])
        image.header.set_xyzt_units("mm")
        return image
    source = scan.nifti
    image = Nifti1Image(mask.reshape(source.shape[:3]).astype(np.uint8), source.affine)
    image.set_qform(*source.get_qform(coded=True))
    image.set_sform(*source.get_sform(coded=True))
    image.header.set_zooms(source.header.get_zooms()[:3])
    image.header.set_xyzt_units(source.header.get_xyzt_units()[0])
    return image

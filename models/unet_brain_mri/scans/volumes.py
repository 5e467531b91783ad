"""Volumes held in one file: NIfTI through nibabel, and NRRD and MetaImage through SimpleITK."""

from pathlib import Path
from typing import cast

import nibabel
import numpy as np
from nibabel.nifti1 import Nifti1Image
from numpy.lib.recfunctions import structured_to_unstructured

from .scan import LPS_TO_RAS, Scan, check_affine, check_shape, check_values, reading, volume_of_voxel
from .sources import stem

_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
_ATTACHED = {".nhdr": ".nrrd", ".mhd": ".mha"}  # Results go in one file, not in a header and its data.


def read_volume(name: str, path: Path) -> Scan:
    """`voxels` has a sequence for each index along the file's fourth axis, or for each of its colours."""
    nifti = None
    if ".nii" in result_suffix(path):
        stored, affine, nifti = _read_nifti(path)
    else:
        stored, affine = _read_itk(path)
    voxels = check_values(path, np.moveaxis(stored, -1, 0))
    voxel_ml = volume_of_voxel(check_affine(path, affine))
    return Scan(name, voxels, [path], affine, voxel_ml, nifti, format="volume")


def _read_nifti(path: Path) -> tuple[np.ndarray, np.ndarray, Nifti1Image]:
    with reading(path, "NIfTI file"):
        image = cast(Nifti1Image, nibabel.load(path, mmap=False))
        check_shape(path, image.shape)
        stored = np.asarray(image.dataobj)
        unit = _MILLIMETRES.get(image.header.get_xyzt_units()[0], 1.0)
    if stored.dtype.names:
        stored = structured_to_unstructured(stored)[..., :3]
    return stored.reshape(*(*image.shape, 1, 1)[:3], -1), np.diag([unit, unit, unit, 1]) @ image.affine, image


def _read_itk(path: Path) -> tuple[np.ndarray, np.ndarray]:
    import SimpleITK  # Slow to import, and most runs do not need it.

    with reading(path, "NRRD or MetaImage file"):
        reader = SimpleITK.ImageFileReader()
        reader.SetFileName(str(path))
        reader.ReadImageInformation()
        size, components = reader.GetSize(), reader.GetNumberOfComponents()
        check_shape(path, (*size, components))
        image = reader.Execute()
        stored = SimpleITK.GetArrayFromImage(image).reshape(*reversed(size), components)
    axes, lps = min(len(size), 3), np.eye(4)
    lps[:axes, :axes] = (np.reshape(image.GetDirection(), (len(size), -1)) * image.GetSpacing())[:axes, :axes]
    lps[:axes, 3] = image.GetOrigin()[:axes]
    return np.moveaxis(stored.T, 0, -1).reshape(*(*size, 1)[:3], -1), LPS_TO_RAS @ lps


def result_suffix(path: Path) -> str:
    """The suffix for a result in the format of the volume at `path`."""
    suffix = path.name.removeprefix(stem(path)).lower()
    return _ATTACHED.get(suffix, suffix)


def write_volume(scan: Scan, values: np.ndarray, path: Path, scale: float = 1) -> None:
    """Save bytes on the scan's grid, to be read back times `scale`.

    Only geometry is copied from the scan: a header's text fields and extensions can name a patient.
    """
    if ".nii" not in result_suffix(path):
        _write_itk(scan, values if scale == 1 else values * np.float32(scale), path)
        return
    if (source := scan.nifti) is None:
        image = Nifti1Image(values.T, np.asarray(scan.affine)[:, [2, 1, 0, 3]])
        image.header.set_xyzt_units("mm")
    else:
        image = Nifti1Image(values.reshape(source.shape[:3]), source.affine)
        image.set_qform(*source.get_qform(coded=True))
        image.set_sform(*source.get_sform(coded=True))
        image.header.set_zooms(source.header.get_zooms()[:3])
        image.header.set_xyzt_units(source.header.get_xyzt_units()[0])
    image.header.set_slope_inter(scale, 0)
    nibabel.save(image, path)


def _write_itk(scan: Scan, values: np.ndarray, path: Path) -> None:
    import SimpleITK

    lps = LPS_TO_RAS @ np.asarray(scan.affine)
    spacing = np.linalg.norm(lps[:3, :3], axis=0)
    image = SimpleITK.GetImageFromArray(values.T, isVector=False)
    image.SetSpacing(spacing.tolist())
    image.SetDirection((lps[:3, :3] / spacing).ravel().tolist())
    image.SetOrigin(lps[:3, 3].tolist())
    try:
        SimpleITK.WriteImage(image, str(path), useCompression=True, compressionLevel=1)
    except RuntimeError as error:
        raise OSError("ITK could not save it") from error

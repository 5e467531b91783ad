import json
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from ttport.cli.main import main
from ttport.unet_brain_mri.samples import phantom

SPACING = (5.0, 0.9, 0.9)


@pytest.fixture
def run_segment(tmp_path, capsys):
    """Runs `ttport segment` on the reference, at a quick size unless told otherwise."""

    def run(*arguments, out=tmp_path / "out"):
        with pytest.raises(SystemExit) as stop:
            main(["segment", *map(str, ["--size", "128", "--backend", "reference", "--out", out, *arguments])])
        written = out / "summary.json"
        summary = json.loads(written.read_text()) if written.is_file() else None
        printed = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, summary=summary, out=out, stdout=printed.out, stderr=printed.err)

    return run


@pytest.fixture(scope="session")
def slices():
    """Three different phantom slices, [slice, row, column, sequence]."""
    return np.stack([np.moveaxis(phantom(seed).voxels[:, 0], 0, -1) for seed in range(3)])


@pytest.fixture(scope="session")
def save():
    """Ways to save [slice, row, column, ...] volumes that lie like the training data. Each returns its path."""
    return SimpleNamespace(images=_images, nifti=_nifti, dicom=_dicom)


def _images(volume, folder, name="s_{}.png"):
    """Numbered from 9, so that sorting the names as text is wrong."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, pixels in enumerate(volume, start=9):
        Image.fromarray(pixels).save(folder / name.format(number))
    return folder


def _nifti(volume, path, axes="SPL", spacing=SPACING):
    deep, tall, wide = spacing
    image = nibabel.Nifti1Image(volume, np.array([[0, 0, -wide, 0], [0, -tall, 0, 0], [deep, 0, 0, 0], [0, 0, 0, 1]]))
    turn = nibabel.orientations.ornt_transform(*map(nibabel.orientations.axcodes2ornt, ("SPL", axes)))
    image = image.as_reoriented(turn)
    image.header["descrip"] = "DOE^JANE"
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(image, path)
    return path


def _dicom(volume, folder, number=1, description="AX FLAIR", **fields):
    """File names and instance numbers run against position."""
    folder.mkdir(parents=True, exist_ok=True)
    series = generate_uid()
    for index, pixels in enumerate(volume):
        data = Dataset()
        data.file_meta = FileMetaDataset()
        data.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        data.SOPClassUID, data.Modality, data.PatientName, data.PatientID = MRImageStorage, "MR", "DOE^JANE", "DOE-77"
        data.SeriesInstanceUID, data.SeriesNumber, data.SeriesDescription = series, number, description
        data.InstanceNumber = len(volume) - index
        data.ImageOrientationPatient, data.ImagePositionPatient = [1, 0, 0, 0, 1, 0], [0, 0, index * SPACING[0]]
        data.PixelSpacing, data.SliceThickness = list(SPACING[1:]), 4
        data.set_pixel_data(np.ascontiguousarray(pixels, dtype=np.uint16), "MONOCHROME2", 16)
        data.update({key: value(index) if callable(value) else value for key, value in fields.items()})
        data.save_as(folder / f"1.2.{number}.{len(volume) - index}", enforce_file_format=True)
    return folder

import json
from contextlib import nullcontext
from functools import cache
from types import SimpleNamespace

import nibabel
import numpy as np
import pytest
import SimpleITK
import torch
from PIL import Image
from pydicom import dcmread
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid
from ttport.cli.main import main
from ttport.unet_brain_mri import evaluate, segmenter
from ttport.unet_brain_mri.checkpoint import load_unet
from ttport.unet_brain_mri.samples import phantom
from ttport.unet_brain_mri.scans.cases import read_scans
from ttport.unet_brain_mri.scans.grouping import Choices, find_cases

SPACING = (5.0, 0.9, 0.9)

_bundled = cache(lambda: load_unet(None))


@pytest.fixture
def quick_weights(monkeypatch):
    """Reads the bundled checkpoint once for all tests."""
    monkeypatch.setattr(segmenter, "load_unet", lambda weights: load_unet(weights) if weights else _bundled())


@pytest.fixture
def use_device(monkeypatch):
    """Replaces the device with `forward(unet, frames)`."""

    def use(forward):
        def device(unet, **_):
            run = torch.no_grad()(forward)
            return nullcontext(SimpleNamespace(backend="card", stream=lambda xs: (run(unet, x) for (x,) in xs)))

        for module in (segmenter, evaluate):
            monkeypatch.setattr(module, "TtUNet", device)

    return use


@pytest.fixture
def marks_bright(use_device, quick_weights, monkeypatch):
    """Replaces the network with one that marks what is bright in the FLAIR. It takes no time."""

    def bright(frames):
        return 20 * (frames[:, 1:2] - 2)

    for module in (segmenter, evaluate):
        monkeypatch.setattr(module, "load_unet", lambda _: bright)
    use_device(lambda unet, frames: unet(frames))


@pytest.fixture(scope="session")
def understand():
    """Reads inputs as `ttport segment` does, and returns their scans and the errors."""

    def read(*inputs, flair=None, pre=None, post=None, truth=None):
        errors = []
        paths, choices = Choices.parse(list(inputs), flair, pre, post, truth)
        return list(read_scans(find_cases(paths, errors.append, choices), errors.append)), list(map(str, errors))

    return read


@pytest.fixture(scope="session")
def head():
    """16 slices of 64x64: a noisy `flair` with a bright `tumour` in slices 3 to 8, and T1s that differ from it."""
    tumour = np.zeros((16, 64, 64), dtype=np.uint8)
    tumour[2:8, 10:30, 12:32] = 1
    brain = np.pad(np.ones((16, 60, 60), dtype=np.uint8), ((0, 0), (2, 2), (2, 2)))
    noise = np.random.default_rng(0).integers(0, 100, tumour.shape)
    flair = (brain * (1000 + noise) + 1000 * tumour.astype(int)).astype(np.int16)
    return SimpleNamespace(flair=flair, pre=flair // 2, post=flair // 3, t2=flair // 4, tumour=tumour, brain=brain)


@pytest.fixture
def run_segment(tmp_path, capsys, quick_weights):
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
    return SimpleNamespace(images=_images, nifti=_nifti, dicom=_dicom, mosaic=_mosaic, itk=_itk, json=_json)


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


def _mosaic(volume, folder):
    """As Siemens does: tiles in a square, placed as if the whole picture were the first slice."""
    count, rows, columns = volume.shape
    side = int(np.ceil(count**0.5))
    tiles = np.pad(volume, ((0, side**2 - count), (0, 0), (0, 0))).reshape(side, side, rows, columns)
    corner = [-(side - 1) * length * SPACING[1] / 2 for length in (columns, rows)]
    fields = {"ImageType": ["ORIGINAL", "PRIMARY", "MOSAIC"], "SpacingBetweenSlices": SPACING[0]}
    picture = tiles.swapaxes(1, 2).reshape(1, side * rows, -1)
    (path,) = _dicom(picture, folder, ImagePositionPatient=[*np.round(corner, 3), 0], **fields).iterdir()
    data = dcmread(path)
    data.private_block(0x0019, "SIEMENS MR HEADER", create=True).add_new(0x0A, "US", count)
    data.save_as(path)
    return folder


def _itk(volume, path):
    """NRRD or MetaImage, by the suffix, at the place where `_dicom` puts a series."""
    image = SimpleITK.GetImageFromArray(volume)
    image.SetSpacing(SPACING[::-1])
    path.parent.mkdir(parents=True, exist_ok=True)
    SimpleITK.WriteImage(image, path, useCompression=True)
    return path


def _json(fields, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(fields))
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

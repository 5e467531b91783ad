"""Bad input gets a message that names the file, and exit code 2. The other inputs are still segmented."""

import nibabel
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image


def write(path, content):
    path.write_bytes(content)
    return path


def cut(path, keep=0.6):
    content = path.read_bytes()
    return write(path, content[: int(len(content) * keep)])


def tiff(path, pixels, **options):
    tifffile.imwrite(path, pixels, **options)
    return path


def huge_nifti(path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    return write(path, header.binaryblock + bytes(4))


def flat_nifti(volume, path):
    image = nibabel.Nifti1Image(volume, None)
    image.header.set_sform(np.diag([1, 1, 0, 1]), code=1)
    nibabel.save(image, path)
    return path


def pages_cut_between(volume, path):
    first, *rest = map(Image.fromarray, volume)
    first.save(path, save_all=True, append_images=rest)
    with tifffile.TiffFile(path) as file:
        end = file.pages[2].offset
    return write(path, path.read_bytes()[:end])


def only(folder):
    return next(folder.iterdir())


BAD = {
    "missing": (lambda v, f, s: f / "x.png", "no such file or folder"),
    "empty folder": (lambda v, f, s: f, "no TIFF, PNG, JPEG, NIfTI, NRRD, MHA or DICOM scan found"),
    "not a scan": (
        lambda v, f, s: write(f / "x.txt", b"text"),
        "no TIFF, PNG, JPEG, NIfTI, NRRD, MHA or DICOM scan found",
    ),
    "empty file": (lambda v, f, s: write(f / "x.tif", b""), "is empty"),
    "text as image": (lambda v, f, s: write(f / "x.png", b"text"), "not a readable image"),
    "text as dicom": (lambda v, f, s: write(f / "x.dcm", b"text" * 99), "not a readable DICOM"),
    "cut png": (lambda v, f, s: cut(only(s.images(v[:1], f))), "not a readable image"),
    "cut colour png": (lambda v, f, s: cut(only(s.images(np.stack([v[:1]] * 3, -1), f))), "not a readable image"),
    "cut tiff": (lambda v, f, s: cut(tiff(f / "x.tif", v, photometric="minisblack")), "not a readable image"),
    "tiff cut between pages": (lambda v, f, s: pages_cut_between(v, f / "x.tif"), "not a readable image"),
    "cut nifti": (lambda v, f, s: cut(s.nifti(v, f / "x.nii.gz")), "not a readable NIfTI"),
    "cut dicom": (lambda v, f, s: cut(only(s.dicom(v[:1], f))), "not a readable DICOM"),
    "cut dicom header": (lambda v, f, s: cut(only(s.dicom(v[:1], f)), 0.003), "not a readable DICOM"),
    "nan tiff": (lambda v, f, s: tiff(f / "x.tif", v[0] * np.nan), "NaN or infinite"),
    "nan nifti": (lambda v, f, s: s.nifti(np.where(v > 99, np.inf, v), f / "x.nii"), "NaN or infinite"),
    "complex": (lambda v, f, s: s.nifti(v * 1j, f / "x.nii"), "not hold a magnitude image"),
    "huge png": (lambda v, f, s: only(s.images(np.zeros((1, 20, 5000), np.uint8), f)), "too large"),
    "huge nifti": (lambda v, f, s: huge_nifti(f / "x.nii"), "too large"),
    "tiny": (lambda v, f, s: only(s.images(v[:1, :1, :1], f)), "too small"),
    "time series": (lambda v, f, s: s.nifti(np.stack([v] * 5, -1), f / "x.nii"), "holds 5 volumes"),
    "zero spacing": (lambda v, f, s: flat_nifti(v, f / "x.nii"), "orientation or spacing"),
    "ct": (lambda v, f, s: only(s.dicom(v[:1], f, Modality="CT")), "seems to be a CT"),
    "two echoes": (lambda v, f, s: s.dicom(v, f, ImagePositionPatient=[0, 0, 0]), "several slices at one position"),
    "two series": (
        lambda v, f, s: s.dicom(v, s.dicom(v, f), 7),
        "  1: AX FLAIR (3 files), a FLAIR\n  7: AX FLAIR (3 files)",
    ),
    "cut nrrd": (lambda v, f, s: cut(s.itk(v, f / "x.nrrd")), "not a readable NRRD"),
    "cut mha": (lambda v, f, s: cut(s.itk(v, f / "x.mha")), "not a readable NRRD or MetaImage"),
    "largest float": (lambda v, f, s: s.nifti(np.where(v > 99, -1e308, v), f / "x.nii"), "NaN or infinite"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_is_named_and_the_rest_is_segmented(name, run_segment, marks_bright, save, slices, tmp_path):
    make, message = BAD[name]
    (tmp_path / "bad").mkdir()
    bad = make(slices[..., 1], tmp_path / "bad", save)
    run = run_segment(bad, save.images(slices[:1], tmp_path / "good"), "--size", "16")
    assert run.code == 2 and str(bad) in run.stderr and message in run.stderr
    assert len(run.summary["cases"]) == len(run.summary["errors"]) == 1


def test_a_bad_slice_or_truth_leaves_the_patients_other_slices(run_segment, save, slices, tmp_path):
    folder = save.images(slices[:1, ::2, :, 1], save.images(slices, tmp_path / "in"), "s_{}_mask.png")
    cut(folder / "s_10.png")
    run = run_segment(folder, "--size", "16")
    assert run.code == 2 and "s_10.png is not a readable" in run.stderr and "s_9_mask.png has shape" in run.stderr
    assert sorted(path.name for path in (run.out / "masks").iterdir()) == ["s_11.png", "s_9.png"]


def test_sequences_must_belong_together(run_segment, save, slices, tmp_path):
    flair, short = (save.images(slices[:n, ..., 1], tmp_path / "in" / str(n)) for n in (3, 2))
    for arguments, message in {
        (flair, "--pre", short): "has shape (2, 256, 256), but",
        (flair.parent, "--pre", short): "the input holds 2 cases",
        ("--pre", short): "The FLAIR is missing",
        ("--flair", "nowhere.nii"): "nowhere.nii: no such file",
        (flair, "--post", "nowhere.nii"): "nowhere.nii: no such file",
        (save.images(slices[:1, ..., 1], tmp_path / "masks", "s_{}_mask.png"),): "seems to be a label map",
    }.items():
        run = run_segment(*arguments)
        assert run.code == 2 and message in run.stderr and not run.out.exists()


def test_a_wrong_size_or_checkpoint_is_refused(run_segment, tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "other.pt")
    for arguments, message in {
        ("--size", "250x256"): "multiples of 16",
        ("--weights", tmp_path / "other.pt"): "other.pt is not a checkpoint for the brain-MRI UNet",
        ("--weights", tmp_path / "none.pt"): "none.pt: no such file",
    }.items():
        run = run_segment(*arguments)
        assert run.code == 2 and message in run.stderr and not run.out.exists()

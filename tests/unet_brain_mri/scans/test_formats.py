"""One patient, saved in each way that people hold MRI, gives the same mask."""

import shutil
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.dataset import Dataset
from ttport.cli.main import main
from ttport.unet_brain_mri.results.scores import dice

PATIENT = "TCGA_HT_7879_19981009"
PYDICOM_SAMPLES = Path(pydicom.__file__).parent / "data" / "test_files"


@pytest.fixture(scope="module")
def patient(shared_data):
    return np.stack([tifffile.imread(shared_data / "lgg" / PATIENT / f"{PATIENT}_{n}.tif") for n in (3, 13, 15)])


@pytest.fixture(scope="module")
def expected(patient, save, tmp_path_factory):
    """The masks of plain 8-bit TIFF slices, by the number of sequences."""
    masks = {}
    for count, volume in {3: patient, 1: patient[..., 1]}.items():
        folder = tmp_path_factory.mktemp("plain")
        arguments = [save.images(volume, folder / "in", "s_{}.tif"), "--out", folder, "--size", "128"]
        with pytest.raises(SystemExit, match="0"):
            main(["segment", "--backend", "reference", *map(str, arguments)])
        masks[count] = written_mask(folder)
        assert masks[count].sum() > 200
    return masks


def written_mask(out):
    """Whichever mask a run wrote, turned like the training data."""
    files = sorted((out / "masks").rglob("*.*"), key=lambda path: (len(path.name), path.name))
    if volumes := [path for path in files if ".nii" in path.name]:
        return np.asarray(nibabel.as_closest_canonical(nibabel.load(volumes[0])).dataobj).T[:, ::-1, ::-1] > 0
    if files[0].suffix == ".tif":
        return tifffile.imread(files[0]) > 0
    return np.stack([np.asarray(Image.open(path)) == 255 for path in files])


def wide(volume, gain=13):
    return volume.astype(np.uint16) * gain


def tiff(volume, folder, **options):
    tifffile.imwrite(folder / "scan.TIF", volume, **options)
    return [folder]


def png16(volume, folder, _):
    for number, pixels in enumerate(wide(volume), start=9):
        (folder / f"coupe é ({number}).PNG").write_bytes(imagecodecs.png_encode(pixels))
    return [folder]


def appended_pages(volume, folder, _):
    for pixels in volume[..., 1]:
        tiff(pixels, folder, append=True)
    return [folder]


def named_niftis(volume, folder, save):
    """Each sequence on its own scale, and in its own orientation."""
    pre = save.nifti(volume[..., 0] * np.float32(0.01) - 1, folder / "a.nii", "RAS")
    flair = save.nifti(wide(volume[..., 1]), folder / "b.nii.gz", "LPS")
    return ["--flair", flair, "--pre", pre, "--post", save.nifti(wide(volume[..., 2], 200), folder / "c.nii", "AIL")]


def brats_folder(volume, folder, save):
    for name, channel in {"t1": 0, "flair": 1, "t1ce": 2, "t2": 0}.items():
        save.nifti(volume[..., channel], folder / f"P_001_{name}.nii.gz", "LPS")
    return [folder]


def named_folders(volume, folder, save):
    names = ("pre", "flair", "post")
    return [x for c, name in enumerate(names) for x in (f"--{name}", save.images(volume[..., c], folder / name))]


def dicom_study(volume, folder, save):
    for channel, description in enumerate(("T1", "AX FLAIR", "T1 GD")):
        save.dicom(wide(volume[..., channel], 3 + channel), folder, channel + 1, description)
    return [folder, "--flair", "flair", "--pre", "t1", "--post", "3"]


def dicom_folder_per_series(volume, folder, save):
    for channel, description in enumerate(("T1", "AX FLAIR", "T1 GD")):
        save.dicom(volume[..., channel], folder / description, channel + 1, description, StudyInstanceUID="1.2.3")
    return [folder, "--flair", "flair", "--pre", "t1", "--post", "3"]


def dicom_rescaled(volume, folder, save):
    gains = np.arange(1, len(volume) + 1)
    stored = volume[..., 1] * gains[:, None, None] + 100
    slope, intercept = (lambda i: f"{1 / gains[i]:.8f}"), (lambda i: f"{-100 / gains[i]:.8f}")
    return [save.dicom(stored, folder, RescaleSlope=slope, RescaleIntercept=intercept)]


def dicom_turned(volume, folder, save):
    return [save.dicom(volume[..., 1].swapaxes(1, 2), folder, ImageOrientationPatient=[0, 1, 0, 1, 0, 0])]


def dicom_enhanced(volume, folder, save):
    path = next(save.dicom(volume[:1, ..., 1], folder).iterdir())
    data = pydicom.dcmread(path)
    data.set_pixel_data(wide(volume[::-1, ..., 1]), "MONOCHROME2", 16)
    data.PerFrameFunctionalGroupsSequence = [Dataset() for _ in volume]
    for index, group in enumerate(reversed(data.PerFrameFunctionalGroupsSequence)):
        group.PlanePositionSequence = [Dataset()]
        group.PlanePositionSequence[0].ImagePositionPatient = [0, 0, 5 * index]
    data.save_as(path)
    return [path]


WAYS = {
    "png": (3, lambda v, f, save: [save.images(v, f)]),
    "png 16 bit": (3, png16),
    "png with alpha": (3, lambda v, f, save: [save.images(np.insert(v, 3, 255, axis=-1), f)]),
    "png grey 16 bit": (1, lambda v, f, save: [save.images(wide(v[..., 1]), f, "{}_t2_flair.png")]),
    "png grey as rgb": (1, lambda v, f, save: [save.images(v[..., [1, 1, 1]], f)]),
    "tiff pages 16 bit lzw": (3, lambda v, f, _: tiff(wide(v), f, photometric="rgb", compression="lzw")),
    "tiff hyperstack": (3, lambda v, f, _: tiff(np.moveaxis(v, -1, 1), f, imagej=True, metadata={"axes": "ZCYX"})),
    "tiff float pages": (1, lambda v, f, _: tiff(v[..., 1] / np.float32(255), f, photometric="minisblack")),
    "tiff appended pages": (1, appended_pages),
    "named folders": (3, named_folders),
    "nifti RAS": (1, lambda v, f, save: [save.nifti(v[..., 1], f / "scan.nii.gz", "RAS")]),
    "nifti PIL": (1, lambda v, f, save: [save.nifti(v[..., 1], f / "scan.nii", "PIL")]),
    "nifti 4-d": (3, lambda v, f, save: [save.nifti(v, f / "scan.nii", "IRA")]),
    "nifti named": (3, named_niftis),
    "nifti brats": (3, brats_folder),
    "dicom study": (3, dicom_study),
    "dicom folder per series": (3, dicom_folder_per_series),
    "dicom rescaled": (1, dicom_rescaled),
    "dicom turned": (1, dicom_turned),
    "dicom enhanced": (1, dicom_enhanced),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_format_gives_the_same_mask(way, patient, expected, run_segment, save, tmp_path):
    sequences, write = WAYS[way]
    (tmp_path / "in").mkdir()
    run = run_segment(*write(patient, tmp_path / "in", save))
    assert run.code == 0, run.stderr
    assert [case["sequences"] for case in run.summary["cases"]] == [sequences]
    assert dice(written_mask(run.out), expected[sequences]) >= 0.99


def test_nifti_masks_keep_the_affine_and_give_the_volume(run_segment, save, slices, tmp_path):
    path = save.nifti(slices[..., 1], tmp_path / "scan.nii.gz", "AIL")
    run = run_segment(path)
    mask, scan = nibabel.load(run.out / "masks" / "scan.nii.gz"), nibabel.load(path)
    assert mask.shape == scan.shape and np.array_equal(mask.affine, scan.affine)
    assert run.summary["cases"][0]["tumour_ml"] == pytest.approx(mask.get_fdata().sum() * 5 * 0.81 / 1000, abs=1e-3)
    assert run.summary["cases"][0]["tumour_ml"] > 0


def test_oblong_pixels_are_made_square(run_segment, save, slices, tmp_path):
    square = run_segment(save.nifti(slices[..., 1], tmp_path / "a.nii"), out=tmp_path / "a")
    doubled = save.nifti(slices[..., 1].repeat(2, axis=2), tmp_path / "b.nii", spacing=(5, 0.9, 0.45))
    mask = written_mask(run_segment(doubled, out=tmp_path / "b").out)
    assert mask.any() and dice(mask, written_mask(square.out).repeat(2, axis=2)) > 0.97


def test_each_dicom_file_gets_its_own_slice_of_the_mask(run_segment, save, slices, tmp_path):
    run = run_segment(save.dicom(slices[..., 1], tmp_path / "in"))
    per_file = np.stack([np.asarray(Image.open(run.out / "masks" / f"1.2.1.{n}.png")) > 0 for n in (3, 2, 1)])
    assert per_file.any() and np.array_equal(per_file, written_mask(run.out))
    assert run.summary["cases"][0]["tumour_ml"] == pytest.approx(per_file.sum() * 5 * 0.81 / 1000, abs=1e-3)


def test_series_folders_of_one_study_are_a_case_and_other_studies_are_others(understand, save, slices, tmp_path):
    for number, (folder, study) in enumerate({"a/t1": "1.1", "a/flair": "1.1", "b/x": "1.2", "b/y": "1.3"}.items()):
        save.dicom(slices[:2, ..., number % 2], tmp_path / folder, number, folder, StudyInstanceUID=study)
    scans, errors = understand(tmp_path)
    assert [(scan.name, scan.sequences) for scan in scans] == [("a", 3), ("b/x", 1), ("b/y", 1)] and not errors


def test_a_lone_sagittal_slice_stays_in_its_plane(run_segment, save, slices, tmp_path):
    run = run_segment(save.dicom(slices[:1, ..., 1], tmp_path / "in", ImageOrientationPatient=[0, 1, 0, 0, 0, -1]))
    assert run.summary["cases"][0]["slices"] == 1 and written_mask(run.out).shape == (1, 256, 256)


def test_no_identifier_reaches_an_output(run_segment, save, slices, tmp_path):
    save.dicom(slices[:2, ..., 1], tmp_path / "in" / "a", description="FLAIR DOE")
    save.nifti(slices[:1, ..., 1], tmp_path / "in" / "b.nii")
    for number in (1, 2):
        save.dicom(slices[:1, ..., 1], tmp_path / "in" / "c", number, "DOE")
    run = run_segment(tmp_path / "in", "--no-seg", "--probabilities", "--size", "16")
    assert len(run.summary["cases"]) == 2 and len(run.summary["errors"]) == 1
    for path in (path for path in run.out.rglob("*") if path.is_file()):
        with nibabel.openers.Opener(path) as file:
            assert b"DOE" not in file.read() + path.name.encode()


def test_pydicoms_samples_read_alike_and_run(run_segment, understand, tmp_path):
    samples = sorted(PYDICOM_SAMPLES.glob("MR_small*.dcm"))
    scans = [understand(flair=path)[0][0] for path in samples]
    assert len(scans) >= 8 and all(np.array_equal(scan.voxels, scans[0].voxels) for scan in scans)
    run = run_segment("--flair", shutil.copy(samples[0], tmp_path))
    assert run.code == 0 and Image.open(run.out / "masks" / "MR_small.png").size == (64, 64)


def test_a_real_nifti_study_runs(run_segment, marks_bright, shared_data):
    run = run_segment(shared_data / "nifti", "--size", "16", "--batch", "32")
    (case,) = run.summary["cases"]
    assert (run.code, case["slices"], case["sequences"]) == (0, 182, 3) and case["dice"] is not None
    mask, flair = (nibabel.load(folder / "FLAIR.nii.gz") for folder in (run.out / "masks", shared_data / "nifti"))
    assert mask.shape == flair.shape and np.array_equal(mask.affine, flair.affine)

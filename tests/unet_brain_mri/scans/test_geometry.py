"""DICOM as scanners and archives write it, and intensities as pipelines leave them."""

import gzip
import shutil
from pathlib import Path

import imagecodecs
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import tifffile
import ttport
from pydicom import uid
from pydicom.encaps import encapsulate
from ttport.unet_brain_mri.results.scores import dice
from ttport.unet_brain_mri.training.skull import brain_mask


def test_missing_slices_are_reported_and_move_nothing(run_segment, marks_bright, head, save, tmp_path):
    folder = save.dicom(head.flair, tmp_path / "in")
    whole = run_segment(folder, out=tmp_path / "whole")
    for number in (3, 4, 12):  # Two above the tumour, and one within it.
        (folder / f"1.2.1.{number}").unlink()
    run = run_segment(folder)
    (case,) = run.summary["cases"]
    assert run.code == 0 and "3 of 16 slices are missing" in run.stderr and "missing" in case["warnings"][0]
    assert case["tumour_ml"] == pytest.approx(whole.summary["cases"][0]["tumour_ml"], rel=0.01)
    found, wanted = (nibabel.load(one.out / "masks" / "series.nii.gz") for one in (run, whole))
    assert np.allclose(found.affine, wanted.affine) and dice(found.get_fdata() > 0, wanted.get_fdata()) > 0.99
    assert len(list((run.out / "masks").glob("*.png"))) == 13


def test_uneven_slices_are_resampled_at_their_true_depths(understand, head, save, tmp_path):
    depths = np.array([0, 3, 6, 9, 13.5, 18, 22.5, 27])
    ramp = head.flair[:1] + 10 * depths[:, None, None]
    (scan,), _ = understand(save.dicom(ramp, tmp_path, ImagePositionPatient=lambda index: [0, 0, depths[index]]))
    assert "unevenly spaced" in scan.warnings[0] and scan.spacing()[0] == pytest.approx(3)
    assert scan.flair[:, 0, 0] == pytest.approx(30 * np.arange(10), abs=0.01)


def test_gaps_in_numbered_slices_are_reported(understand, save, slices, tmp_path):
    folder = save.images(np.concatenate([slices, slices]), tmp_path)
    (folder / "s_11.png").unlink()
    assert understand(folder)[0][0].warnings == ["The slices' numbers have 1 gaps, the first after s_10.png."]


def test_a_real_mosaic_lies_where_nibabel_puts_it(understand, tmp_path):
    packed = Path(nibabel.__file__).parent / "nicom" / "tests" / "data" / "siemens_dwi_0.dcm.gz"
    (path := tmp_path / "mosaic.dcm").write_bytes(gzip.decompress(packed.read_bytes()))
    (scan,), _ = understand(flair=path)
    from nibabel.nicom.dicomwrappers import wrapper_from_file

    expected = np.diag([-1, -1, 1, 1]) @ wrapper_from_file(path).affine[:, [2, 0, 1, 3]]
    assert scan.grid == (48, 128, 128) and np.allclose(scan.affine, expected, atol=1e-3)


def test_a_mosaics_tiles_are_its_slices(understand, head, save, tmp_path):
    (scan,), errors = understand(save.mosaic(head.flair[:14], tmp_path))
    assert np.array_equal(scan.flair, head.flair[:14]) and not errors
    assert np.allclose(scan.affine, [[0, 0, -0.9, 0], [0, -0.9, 0, 0], [5, 0, 0, 0], [0, 0, 0, 1]])


@pytest.mark.parametrize(
    ("syntax", "encode", "error"),
    [
        (uid.JPEGExtended12Bit, lambda x: imagecodecs.jpeg8_encode(x, 100, bitspersample=12), 3),
        (uid.JPEGLosslessSV1, lambda x: imagecodecs.jpeg8_encode(x, lossless=True, bitspersample=12), 0),
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode, 0),
        (uid.JPEG2000Lossless, lambda x: imagecodecs.jpeg2k_encode(x, codecformat="j2k", reversible=True), 0),
    ],
    ids=["12-bit jpeg", "lossless jpeg", "jpeg-ls", "jpeg 2000"],
)
def test_compressed_pixels_are_read(syntax, encode, error, understand, head, save, tmp_path):
    for path in save.dicom(head.flair[2:4], tmp_path).iterdir():
        data = pydicom.dcmread(path)
        data.PixelData = encapsulate([bytes(encode(data.pixel_array))])
        data.file_meta.TransferSyntaxUID = syntax
        if "JPEG Lossless" in syntax.name or error:
            data.BitsStored, data.HighBit = 12, 11
        data.save_as(path)
    (scan,), errors = understand(tmp_path)
    assert np.abs(scan.flair - head.flair[2:4]).max() <= error and not errors


def test_a_real_12_bit_jpeg_reads_as_in_another_library(understand):
    path = Path(pydicom.__file__).parent / "data" / "test_files" / "JPGExtended.dcm"
    expected = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))
    assert expected.max() > 255 and np.abs(understand(flair=path)[0][0].flair - expected).max() <= 1


def test_a_dicomdir_gives_the_files_that_it_lists(understand, tmp_path):
    disc = shutil.copytree(Path(pydicom.__file__).parent / "data" / "test_files" / "dicomdirtests", tmp_path / "disc")
    (disc / "77654033" / "CR1").rename(disc / "77654033" / "cr1")
    shutil.rmtree(disc / "98892001")
    scans, errors = understand(disc / "DICOMDIR")
    assert not scans and "lists 7 files that are not there" in errors[0] and "holds 3 DICOM series" in errors[1]
    assert not any("TINY_ALPHA" in error for error in errors)


@pytest.mark.parametrize("kind", ["dicom", "tiff"])
def test_many_frames_in_a_file_are_one_volume_with_short_names(kind, run_segment, marks_bright, head, save, tmp_path):
    frames = np.repeat(head.flair, 5, axis=0).astype(np.uint16)
    if kind == "tiff":
        tifffile.imwrite(path := tmp_path / "scan.tif", frames)
    else:
        data = pydicom.dcmread(next(save.dicom(frames[:1], tmp_path / "one").iterdir()))
        data.set_pixel_data(frames, "MONOCHROME2", 16)
        data.save_as(path := tmp_path / "scan.dcm")
    run = run_segment(path, "--size", "64")
    assert run.code == 0 and [case["slices"] for case in run.summary["cases"]] == [80]
    assert dice(tifffile.imread(run.out / "masks" / "scan.tif") > 0, np.repeat(head.tumour, 5, axis=0)) > 0.95
    assert sorted(path.name for path in (run.out / "overlays" / "scan").iterdir())[::79] == ["0001.png", "0080.png"]


@pytest.mark.parametrize("suffix", [".nrrd", ".mhd"])
def test_itk_masks_keep_an_oblique_geometry(suffix, run_segment, marks_bright, head, tmp_path):
    image = SimpleITK.GetImageFromArray(head.flair)
    image.SetSpacing((0.8, 0.9, 4))
    image.SetOrigin((5, -7, 9))
    image.SetDirection(SimpleITK.Euler3DTransform((0, 0, 0), 0.2, 0.1, 0.3).GetMatrix())
    SimpleITK.WriteImage(image, tmp_path / f"flair{suffix}")
    run = run_segment(tmp_path / f"flair{suffix}")
    mask = SimpleITK.ReadImage(next((run.out / "masks").iterdir()))
    assert mask.IsSameImageGeometryAs(image) and dice(SimpleITK.GetArrayFromImage(mask) > 0, head.tumour) > 0.95
    right, anterior, superior = run.summary["cases"][0]["lesions"][0]["centre_mm"]
    expected = image.TransformContinuousIndexToPhysicalPoint((21.5, 19.5, 4.5))
    assert (-right, -anterior, superior) == pytest.approx(expected, abs=0.1)


def test_standardised_and_negative_intensities_give_the_raw_scans_mask(shared_data, quick_weights):
    folder = shared_data / "lgg" / "TCGA_HT_7879_19981009"
    whole = np.stack([tifffile.imread(folder / f"{folder.name}_{number}.tif") for number in range(1, 29)])
    brain = brain_mask(whole[..., 1])[12:15]
    raw = whole[12:15] * brain[..., None]
    standardised = (raw - raw[brain].mean(axis=0)) / raw[brain].std(axis=0)
    with ttport.segmenter(backend="reference", size=(128, 128)) as segment:
        expected = segment(raw).mask
        assert expected.sum() > 1000
        for changed in (standardised * brain[..., None], standardised, raw.astype(np.int16) - 1024):
            assert dice(segment(changed).mask, expected) >= 0.99

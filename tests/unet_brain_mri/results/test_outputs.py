"""Tables, probability maps, DICOM SEG and the output folder."""

import csv
import json

import nibabel
import numpy as np
import pydicom
import pytest
from pydicom.dataset import Dataset
from scipy import ndimage
from ttport.unet_brain_mri.results import dicom_seg
from ttport.unet_brain_mri.results.measures import measure
from ttport.unet_brain_mri.results.scores import dice
from ttport.unet_brain_mri.scans.scan import Scan

pytestmark = pytest.mark.usefixtures("marks_bright")


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_tables_give_each_cases_and_lesions_measures(run_segment, head, save, tmp_path):
    flair, truth = head.flair.copy(), np.roll(head.tumour, 5, axis=2)
    flair[10:14, 40:50, 40:52] += 1000  # A lesion that the truth lacks,
    truth[12:14, 5:9, 5:9] = 1  # and one that is missed.
    save.nifti(truth, tmp_path / "in" / "=1+é_seg.nii", "RAI")
    run = run_segment(save.nifti(flair, tmp_path / "in" / "=1+é_flair.nii", "RAI"))
    (case,), (large, small) = rows(run.out / "cases.csv"), rows(run.out / "lesions.csv")
    assert case["case"] == large["case"] == "'=1+é_flair" and (case["lesions"], case["missed_lesions"]) == ("2", "1")
    assert float(case["tumour_ml"]) == pytest.approx(2880 * 5 * 0.81 / 1000, abs=1e-3)
    assert float(case["dice"]) == pytest.approx(2 * 1800 / (2880 + 2432), abs=1e-4)
    keys = ("volume_ml", "dice", "hd95_mm", "centre_right_mm", "centre_anterior_mm", "centre_superior_mm")
    assert [float(large[key]) for key in keys] == pytest.approx([9.72, 0.75, 4.5, -19.35, -17.55, 22.5], abs=0.01)
    assert [small[key] for key in ("first_slice", "last_slice", "dice", "hd95_mm")] == ["11", "14", "0.0", ""]


def test_hd95_is_that_of_distance_maps():
    random, spacing = np.random.default_rng(0), (3, 1, 0.5)
    mask, truth = (ndimage.gaussian_filter(random.normal(size=(20, 30, 30)), 3) > 0.03 for _ in range(2))
    edges = [one & ~ndimage.binary_erosion(one) for one in (mask, truth)]
    distances = [ndimage.distance_transform_edt(~one, spacing)[other] for one, other in (edges, edges[::-1])]
    scan = Scan("x", mask[None], [], np.diag([*spacing, 1]), 0.0015, truth=truth.astype(np.int8))
    found = measure(scan, mask, mask * np.uint8(255))
    assert found.hd95_mm == pytest.approx(max(np.percentile(one, 95) for one in distances))
    assert found.dice == pytest.approx(dice(mask, truth))


def test_the_threshold_cuts_the_probability_map(run_segment, head, save, tmp_path):
    path = save.nifti(ndimage.gaussian_filter(head.flair, (0, 4, 4)), tmp_path / "flair.nii.gz", "AIL")
    sizes = []
    for threshold in (0.1, 0.9):
        run = run_segment(path, "--threshold", threshold, "--probabilities", "--no-post-process")
        mask, probability = (nibabel.load(run.out / kind / path.name) for kind in ("masks", "probabilities"))
        assert np.array_equal(mask.get_fdata(), probability.get_fdata() > threshold)
        assert np.array_equal(probability.affine, mask.affine) and probability.get_fdata().max() == pytest.approx(1)
        sizes.append(run_segment(path, "--threshold", threshold).summary["cases"][0]["tumour_voxels"])
    assert sizes[0] > sizes[1] > 0
    assert "between 0 and 1" in run_segment(path, "--threshold", 50).stderr


def enhanced(volume, folder, save):
    """Its frames run from the top down."""
    path = next(save.dicom(volume[:1], folder).iterdir())
    data = pydicom.dcmread(path)
    data.SOPClassUID = data.file_meta.MediaStorageSOPClassUID = pydicom.uid.EnhancedMRImageStorage
    data.set_pixel_data(volume[::-1].astype(np.uint16), "MONOCHROME2", 16)

    def group(**macros):
        item = Dataset()
        for name, fields in macros.items():
            setattr(item, name, [Dataset()])
            item[name][0].update(fields)
        return item

    positions = ({"ImagePositionPatient": [0, 0, 5 * index]} for index in reversed(range(len(volume))))
    data.PerFrameFunctionalGroupsSequence = [group(PlanePositionSequence=position) for position in positions]
    data.SharedFunctionalGroupsSequence = [
        group(
            PlaneOrientationSequence={"ImageOrientationPatient": data.pop("ImageOrientationPatient").value},
            PixelMeasuresSequence={"PixelSpacing": data.pop("PixelSpacing").value, "SliceThickness": 5},
        )
    ]
    del data.ImagePositionPatient
    data.save_as(path)
    return folder


def with_a_gap(volume, folder, save):
    (save.dicom(volume, folder) / "1.2.1.12").unlink()
    return folder


SERIES = {
    "classic": lambda volume, folder, save: save.dicom(volume, folder),
    "a slice missing": with_a_gap,
    "enhanced": enhanced,
    "mosaic": lambda volume, folder, save: save.mosaic(volume, folder),
}


@pytest.mark.parametrize("kind", SERIES)
def test_seg_frames_lie_on_their_source_slices(kind, run_segment, head, save, tmp_path):
    pytest.importorskip("highdicom")
    import SimpleITK

    flair = head.flair.copy()
    for index in range(2, 8):  # No two slices of the tumour are alike.
        flair[index, 30 : 30 + index, 12:32] += 1000
    folder = SERIES[kind](flair, tmp_path / "in", save)
    run = run_segment(folder, "--no-post-process")
    (path,) = (run.out / "seg").iterdir()
    seg, frames = pydicom.dcmread(path), SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(path))
    sources = {source.SOPInstanceUID: source for source in map(pydicom.dcmread, folder.iterdir())}
    indices = []
    for frame, group in zip(frames, seg.PerFrameFunctionalGroupsSequence, strict=True):
        *corner, depth = group.PlanePositionSequence[0].ImagePositionPatient
        indices.append(round(depth / 5))
        assert corner == pytest.approx([0, 0]) and np.array_equal(frame > 0, flair[indices[-1]] > 1500)
        if kind != "mosaic":
            reference = group.DerivationImageSequence[0].SourceImageSequence[0]
            pixels = sources[reference.ReferencedSOPInstanceUID].pixel_array
            pixels = pixels[reference.ReferencedFrameNumber - 1] if kind == "enhanced" else pixels
            assert np.array_equal(pixels, flair[indices[-1]])
    assert sorted(indices) == [index for index in range(2, 8) if (kind, index) != ("a slice missing", 4)]


def test_seg_holds_no_more_of_the_patient_than_files_it(run_segment, head, save, tmp_path):
    pytest.importorskip("highdicom")
    private = dict.fromkeys(
        ("InstitutionName", "ReferringPhysicianName", "AccessionNumber", "PatientComments"), "SECRET"
    )
    run = run_segment(save.dicom(head.flair, tmp_path / "in", StudyInstanceUID="1.2.3", **private))
    seg = pydicom.dcmread(path := run.out / "seg" / "series.dcm")
    assert (seg.PatientID, seg.StudyInstanceUID) == ("DOE-77", "1.2.3") and b"SECRET" not in path.read_bytes()
    assert seg.SegmentSequence[0].SegmentAlgorithmType == "AUTOMATIC"


def test_a_seg_is_ground_truth_unless_ttport_made_it(run_segment, understand, head, save, tmp_path):
    pytest.importorskip("highdicom")
    folder = save.dicom(head.flair, tmp_path / "in", StudyInstanceUID="1.2.3")
    seg = pydicom.dcmread(run_segment(folder).out / "seg" / "series.dcm")
    seg.save_as(folder / "labels.dcm")
    assert understand(folder)[0][0].truth is None
    seg.Manufacturer = "another"
    seg.save_as(folder / "labels.dcm")
    assert np.array_equal(understand(folder)[0][0].truth, head.tumour)
    turned = save.nifti(head.flair, tmp_path / "flair.nii", "RAI")
    (scan,), _ = understand(turned, truth=folder / "labels.dcm")
    assert np.array_equal(scan.upright(scan.truth), head.tumour)


def test_without_highdicom_the_rest_is_written(run_segment, head, save, tmp_path, monkeypatch):
    monkeypatch.setattr(dicom_seg, "find_spec", lambda _: None)
    run = run_segment(save.dicom(head.flair, tmp_path / "in"))
    assert run.code == 0 and "pip install highdicom" in run.stderr and (run.out / "masks" / "series.nii.gz").exists()


def test_a_second_run_leaves_only_its_own_results_and_the_users_files(run_segment, head, save, slices, tmp_path):
    first = run_segment(save.dicom(head.flair, tmp_path / "a" / "p1").parent, "--probabilities")
    (first.out / "masks" / "mine.png").write_text("the user's")
    second = run_segment(save.images(slices[:1], tmp_path / "b"))
    reports = [".ttport-segment", "cases.csv", "index.html", "lesions.csv"]
    assert files(second.out) == [*reports, "masks/mine.png", "masks/s_9.png", "overlays/s_9.png", "summary.json"]
    assert not (second.out / "probabilities").exists()
    assert run_segment(tmp_path / "typo").summary == second.summary


def test_the_first_releases_results_are_replaced_too(run_segment, save, slices, tmp_path):
    out = save.images(slices, tmp_path / "out" / "masks").parent
    (out / "summary.json").write_text("{}")
    (out / ".ttport-segment").write_text("ttport segment may replace files in masks/ and overlays/ here.\n")
    assert run_segment().code == 0 and files(out / "masks") == ["phantom.png"]


def test_a_damaged_list_removes_nothing_outside_the_results(run_segment, tmp_path):
    out, kept = run_segment().out, tmp_path / "kept"
    kept.write_text("the user's")
    with (out / ".ttport-segment").open("a") as marker:
        marker.writelines(json.dumps(name) + "\n" for name in (str(kept), "masks/../../kept"))
    assert run_segment().code == 0 and kept.exists()


def test_a_case_that_cannot_be_written_leaves_no_part_and_stops_no_other(run_segment, save, slices, tmp_path):
    out = run_segment().out
    for patient in "ab":
        save.images(slices, tmp_path / "in" / patient)
    mine = save.images(slices[:2], out / "overlays" / "a", "s_1{}.png") / "s_11.png"
    mine.write_text("the user's")
    run = run_segment(tmp_path / "in")
    assert run.code == 2 and [case["name"] for case in run.summary["cases"]] == ["b"]
    assert mine.read_text() == "the user's" and not (out / "masks" / "a").exists()

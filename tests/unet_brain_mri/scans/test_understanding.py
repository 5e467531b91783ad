"""What a file is taken for, and which files make a case."""

import shutil

import numpy as np
import pytest
import tifffile
from ttport.common.errors import InputError
from ttport.unet_brain_mri.scans.conventions import Identity, identify_name, identify_tags
from ttport.unet_brain_mri.scans.scan import UNLABELLED

NAMES = {
    "a FLAIR": "X-t2f X_fla AxT2FLAIR flair01 t2_tirm_dark-fluid FLAIR_post P1_FLAIR_reg_to_T1 CT_01_flair",
    "a T1": "X-t1n T1_FLAIR x_pre sT1W_3D MPRAGE P1_T1_to_FLAIR x_t1_pre_contrast t1pre",
    "a post-contrast T1": "X_t1ce X_t1Gd T1wCE AX_T1_SE_+C t1_mprage_post T1POST x_t1_contrast x_post",
    "a T2": "X-t2w AxT2 t2_tse_tra",
    "a CT": "head_CT",
    "a label map": "X-seg P1_flair_seg GOLD x_tumor_mask brain_tumor_seg",
    "a brain mask": "x_brainmask x_flair_brain_mask",
    "a scan of another body part": "knee_flair LSpine_T2",
    "an unnamed sequence": "scan x_post_op brain_tumor_001 t10 PD001 affair",
}


@pytest.mark.parametrize("what", NAMES)
def test_names_are_read_by_their_words(what):
    assert {name: identify_name(name).what for name in NAMES[what].split()} == dict.fromkeys(NAMES[what].split(), what)


@pytest.mark.parametrize(
    ("tags", "what"),
    [
        ({"RepetitionTime": 9000, "EchoTime": 120, "InversionTime": 2200}, "a FLAIR"),
        ({"RepetitionTime": 4000, "EchoTime": 100}, "a T2"),
        ({"RepetitionTime": 9000, "EchoTime": 120}, "an unnamed sequence"),
        ({"SeriesDescription": "FLAIR", "RepetitionTime": 2000, "EchoTime": 10, "InversionTime": 860}, "a T1"),
        ({"SeriesDescription": "T1 pre", "ContrastBolusAgent": "Gadovist"}, "a T1"),
        ({"SeriesDescription": "T1", "ContrastBolusAgent": "NONE"}, "a T1"),
        ({"SeriesDescription": "FLAIR", "BodyPartExamined": "KNEE"}, "a scan of another body part"),
        ({"SeriesDescription": "FLAIR", "StudyDescription": "MR BRAIN AND SPINE"}, "a FLAIR"),
        ({"AcquisitionContrast": "FLUID_ATTENUATED"}, "a FLAIR"),
    ],
)
def test_tags_tell_a_sequence(tags, what):
    assert identify_tags(tags, Identity(), "").what == what


def hounsfield(head):
    bone = np.pad(np.zeros((16, 56, 56)), ((0, 0), (4, 4), (4, 4)), constant_values=900)
    return np.where(head.brain, head.flair / 30 + bone, -1000).astype(np.int16)


def with_sidecar(fields):
    return lambda h, f, s: s.json(fields, f / "x.json") and s.nifti(h.flair, f / "x.nii")


NOT_FLAIR = {
    "t1": (lambda h, f, s: s.nifti(h.pre, f / "x_t1.nii"), "a T1, going by its name"),
    "t2": (lambda h, f, s: s.nifti(h.t2, f / "sub-01_T2w.nii"), "a T2, going by its name"),
    "t1 slices": (lambda h, f, s: s.images(h.pre[:2].astype(np.uint16), f / "t1"), "a T1, going by its folder"),
    "t2 dicom": (lambda h, f, s: s.dicom(h.t2[:2], f, 1, "", RepetitionTime=4000, EchoTime=99), "a T2, going by its D"),
    "ct": (lambda h, f, s: s.nifti(hounsfield(h), f / "x.nii"), "a CT, going by its values"),
    "label": (lambda h, f, s: s.nifti(h.tumour, f / "x_seg.nii"), "a label map, going by its name"),
    "unnamed label": (lambda h, f, s: s.nifti(h.tumour + h.brain, f / "x.nii"), "a label map, going by its few values"),
    "knee": (lambda h, f, s: s.dicom(h.flair[:2], f, BodyPartExamined="KNEE"), "a scan of another body part"),
    "knee sidecar": (with_sidecar({"BodyPart": "KNEE"}), "a scan of another body part, going by its sidecar"),
}


@pytest.mark.parametrize("kind", NOT_FLAIR)
def test_what_is_no_flair_is_refused_unless_the_user_says_so(kind, understand, head, save, tmp_path):
    write, what = NOT_FLAIR[kind]
    path = write(head, tmp_path, save)
    scans, (error,) = understand(path)
    assert not scans and f"seems to be {what}" in error and "--flair" in error
    scans, errors = understand(flair=path)
    assert len(scans) == 1 and not errors


def test_a_real_t1_without_a_name_is_known_by_its_contrast(understand, shared_data, tmp_path):
    for name, copy in (("T1", "a"), ("FLAIR", "b")):
        shutil.copyfile(shared_data / "nifti" / f"{name}.nii.gz", tmp_path / f"{copy}.nii.gz")
    (scan,), (error,) = understand(tmp_path)
    assert "a.nii.gz seems to be a T1" in error and scan.name == "b" and "taken for a FLAIR" in scan.warnings[0]


@pytest.fixture
def files(head, save, tmp_path):
    """`files(a_flair="flair")` saves that volume of the head under that name."""

    def write(**volumes):
        for name, role in volumes.items():
            save.nifti(getattr(head, role), tmp_path / f"{name}.nii")
        return tmp_path

    return write


def test_a_flair_named_alone_brings_its_own_companions_and_says_so(files, run_segment, marks_bright):
    folder = files(X1_flair="flair", X1_t1="pre", X1_t1ce="post", X2_flair="flair", X2_seg="tumour", X3_t1="pre")
    run = run_segment(folder / "X1_flair.nii")
    assert run.code == 0 and [(case["sequences"], case["dice"]) for case in run.summary["cases"]] == [(3, None)]
    assert "pre-contrast T1: X1_t1.nii; post-contrast T1: X1_t1ce.nii" in run.stdout
    assert run_segment("--flair", folder / "X1_flair.nii").summary["cases"][0]["sequences"] == 1


def test_a_brain_mask_is_never_the_ground_truth(files, understand, head):
    folder = files(a_flair="flair", a_mask="brain", a_seg="tumour", b_flair="flair", b_mask="brain")
    (a, b, c), errors = understand(files(c_flair="flair", c_mask="tumour"))
    assert np.array_equal(a.truth, head.tumour) and np.array_equal(c.truth, head.tumour) and not errors
    assert b.truth is None and "seems to be a brain mask" in b.warnings[0]
    assert np.array_equal(understand(folder / "b_flair.nii", truth=folder / "b_mask.nii")[0][0].truth, head.brain)


def test_two_equal_labels_are_not_guessed_between(files, understand):
    (scan,), _ = understand(files(a_flair="flair", a_seg_rater1="tumour", a_seg_rater2="tumour"))
    assert scan.truth is None and "Choose with --truth" in scan.warnings[0]


def test_visits_and_patients_keep_their_own_files(files, understand):
    names = {"pre/p1_flair": "flair", "pre/p1_seg": "tumour", "post/p1_flair": "flair", "post/p1_t1": "pre"}
    scans, errors = understand(files(**names, p2_flair="flair", p3_seg="tumour", p2_dwi_b1000="t2"))
    found = {scan.name: (scan.sequences, scan.truth is not None) for scan in scans}
    assert found == {"p2_flair": (1, False), "post/p1_flair": (3, False), "pre/p1_flair": (1, True)} and not errors


def test_labels_in_a_folder_of_their_own_find_their_cases(files, understand):
    names = {"in/structural/P-1/P-1_FLAIR": "flair", "in/structural/P-2/P-2_FLAIR": "flair"}
    folder = files(**names, **{"in/segm_v2/P-1_segm": "tumour", "mine/P-2": "tumour"})
    assert [scan.truth is not None for scan in understand(folder / "in")[0]] == [True, False]
    (one, two), _ = understand(folder / "in", truth=folder / "mine")
    assert one.truth is None and "no label maps named after it" in one.warnings[0] and two.truth.sum() == 2400
    with pytest.raises(InputError, match="holds 2 cases"):
        understand(folder / "in", truth=folder / "mine" / "P-2.nii")


def test_labels_that_are_not_tumour_are_left_out(understand, head, save, tmp_path):
    labels = head.tumour * 2
    labels[12] = 4
    for end, volume in (("t2f", head.flair), ("seg", labels)):
        save.nifti(volume, tmp_path / "a" / f"BraTS-GLI-00005-100-{end}.nii")
    save.json({"channel_names": {"0": "FLAIR"}, "labels": {"edema": 2, "ignore": 4}}, tmp_path / "b" / "dataset.json")
    save.nifti(head.flair, tmp_path / "b" / "imagesTr" / "x_0000.nii")
    save.nifti(labels, tmp_path / "b" / "labelsTr" / "x.nii")
    (cavity, ignored), _ = understand(tmp_path)
    assert np.array_equal(cavity.truth, head.tumour)
    assert (ignored.truth[12] == UNLABELLED).all() and np.array_equal(ignored.truth > 0, head.tumour)


def test_channels_that_nothing_names_are_not_guessed(files, understand, head):
    folder = files(X7_0000="pre", X7_0001="flair")
    scans, (error,) = understand(folder)
    assert not scans and "has 2 sequences" in error and "--flair" in error
    (scan,), _ = understand(folder, flair="1", pre="0")
    assert np.array_equal(scan.voxels[:2], [head.pre, head.flair])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b'{"channel_names": {"0": "FLAIR"},\n}', "dataset.json is not valid JSON, at line"),
        (b'{"labels": {}}', "must name its channels"),
        (b'{"name": "Prostate", "modality": {"0": "FLAIR"}}', "another body part, going by dataset.json"),
        (b'\xef\xbb\xbf{"modality": {"0": "CT"}}', "a CT, going by dataset.json"),
    ],
)
def test_a_data_set_that_cannot_be_used_says_why(text, message, files, understand):
    folder = files(**{"imagesTr/x_0000": "flair"})
    (folder / "dataset.json").write_bytes(text)
    scans, (error,) = understand(folder)
    assert not scans and message in error


def test_of_several_flair_series_the_original_axial_one_is_taken(understand, head, save, tmp_path):
    save.dicom(head.t2, tmp_path, 1, "SAG FLAIR", ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    save.dicom(head.t2, tmp_path, 2, "AX FLAIR MPR", ImageType=["DERIVED", "SECONDARY"])
    (scan,), errors = understand(save.dicom(head.flair, tmp_path, 3))
    assert np.array_equal(scan.flair, head.flair) and not errors


def test_studies_in_one_folder_and_copies_of_a_study_are_cases_of_their_own(understand, head, save, tmp_path):
    for number in (1, 2):
        save.dicom(head.flair[:2], tmp_path / "a", number, StudyInstanceUID=f"1.{number}")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    scans, errors = understand(tmp_path)
    assert len({scan.name for scan in scans}) == 4 and {scan.grid[0] for scan in scans} == {2} and not errors


def test_a_t1_that_is_damaged_or_elsewhere_leaves_the_flair_alone(files, understand, head, save):
    folder = files(a_flair="flair", b_flair="flair")
    (folder / "a_t1.nii").write_text("damaged")
    save.nifti(head.pre[:4], folder / "b_t1.nii")
    (a, b), (error,) = understand(folder)
    assert a.sequences == b.sequences == 1 and "a_t1.nii is not a readable" in error and "covers" in b.warnings[0]


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_unrelated_pictures_are_a_case_each_and_a_heads_slices_one(suffix, understand, shared_data, save, tmp_path):
    def flair(folder, number):
        return tifffile.imread(folder / f"{folder.name}_{number}.tif")[..., 1]

    patients = sorted((shared_data / "lgg").iterdir())
    save.images([flair(one, n) for n in (8, 12, 16) for one in patients], tmp_path / "mixed", f"Y{{}}.{suffix}")
    save.images([flair(patients[0], n) for n in range(5, 14)], tmp_path / "one", f"Y{{}}.{suffix}")
    scans, _ = understand(tmp_path)
    assert [(scan.name, scan.grid[0]) for scan in scans] == [*((f"mixed/Y{n}", 1) for n in range(9, 18)), ("one", 9)]

"""One patient, laid out as each collection does it, is one case with the same mask, volume and score."""

import numpy as np
import pytest
import tifffile
import ttport
from pydicom import dcmread
from pydicom.fileset import FileSet
from ttport.unet_brain_mri.results.scores import dice

PATIENT = "TCGA_CS_4944_20010208"
ROLES = ("pre", "flair", "post", "t2", "tumour")


def by_names(*names):
    """Names for the pre-contrast T1, FLAIR, post-contrast T1, T2 and label."""

    def write(patient, folder, save):
        for role, name in zip(ROLES, names, strict=True):
            if name.endswith((".mha", ".mhd", ".nrrd")):
                save.itk(patient[role], folder / name)
            else:
                save.nifti(patient[role], folder / name, "LPS")
        return folder

    return write


def each(pattern, *words):
    return by_names(*(pattern.format(word) for word in words))


def bids_with_sidecars(patient, folder, save):
    """Only a sidecar tells that the second T1 has contrast, and the top one says that all scans are of the brain."""
    anat = "sub-01/ses-post/anat/sub-01_ses-post"
    label = "derivatives/manual/sub-01/ses-post/anat/sub-01_ses-post_label-L_mask.nii.gz"
    ends = ("run-2_T1w", "acq-t1like_FLAIR", "run-1_T1w", "T2w")
    save.json({"ContrastBolusIngredient": "GADOLINIUM"}, folder / f"{anat}_run-1_T1w.json")
    save.json({"BodyPart": "BRAIN", "RepetitionTime": 0.5, "EchoTime": 0.01}, folder / "T1w.json")
    save.nifti(np.ones_like(patient["tumour"]), folder / label.replace("label-L", "desc-brain"))
    return by_names(*(f"{anat}_{end}.nii.gz" for end in ends), label)(patient, folder, save) / "sub-01"


def nnunet(patient, folder, save):
    channels = {"0": "T1", "1": "T1ce", "2": "T2", "3": "Flair"}
    labels = {"background": 0, "whole tumor": [1, 2], "ventricles": 3}
    save.json({"channel_names": channels, "labels": labels}, folder / "dataset.json")
    labelled = patient | {"tumour": np.where(patient["tumour"], 2, 3).astype(np.uint8)}
    names = (f"imagesTr/BraTS_007_000{channel}.nii.gz" for channel in (0, 3, 1, 2))
    return by_names(*names, "labelsTr/BraTS_007.nii.gz")(labelled, folder, save)


def decathlon(patient, folder, save):
    modality = {"0": "FLAIR", "1": "T1w", "2": "t1gd", "3": "T2w"}
    save.json({"modality": modality, "labels": {"0": "background", "1": "edema"}}, folder / "dataset.json")
    save.nifti(patient["tumour"], folder / "labelsTr" / "BRATS_001.nii.gz", "RAS")
    channels = np.stack([patient[role] for role in ("flair", "pre", "post", "t2")], axis=-1)
    return save.nifti(channels, folder / "imagesTr" / "BRATS_001.nii.gz", "RAS")


def dcm2niix(patient, folder, save):
    descriptions = ("se_ax", "tirm tra", "se_ax KM", "tse tra")
    timings = ((0.5, 0.01, None), (9, 0.1, 2.5), (0.5, 0.01, None), (4, 0.1, None))
    names = [f"P7_{text.replace(' ', '_')}_20200101_{number}" for number, text in enumerate(descriptions, start=3)]
    for number, (name, text, timing) in enumerate(zip(names, descriptions, timings, strict=True), start=3):
        fields = dict(zip(("RepetitionTime", "EchoTime", "InversionTime"), timing, strict=True))
        fields |= {"SeriesNumber": number, "SeriesDescription": text, "ContrastBolusAgent": "Gadovist" * ("KM" in text)}
        save.json(fields, folder / f"{name}.json")
    return by_names(*(f"{name}.nii" for name in names), "P7_20200101_seg.nii")(patient, folder, save)


def dicom_series(patient, folder, save):
    study = {"StudyInstanceUID": "1.2.3", "StudyDate": "20200101", "StudyTime": "1200", "StudyID": "1"}
    series = {
        "pre": {"description": "AX T1 FLAIR"},
        "flair": {"description": "t2_tirm_tra", "RepetitionTime": 9000, "EchoTime": 110, "InversionTime": 2500},
        "post": {"description": "AX T1", "ContrastBolusAgent": "Gadovist"},
        "t2": {"description": "AX T2"},
    }
    for number, (role, fields) in enumerate(series.items(), start=1):
        save.dicom(patient[role], folder / f"SE{number}", number, **fields, **study)
    save.dicom(patient["t2"][:1], folder / "SE9", 9, "FLAIR localizer", **study)
    return save.nifti(patient["tumour"], folder / "seg.nii.gz").parent


def dicomdir(patient, folder, save):
    disc = FileSet()
    for path in dicom_series(patient, folder / "loose", save).glob("SE*/*"):
        disc.add(dcmread(path))
    disc.write(folder / "disc")
    return folder / "disc" / "DICOMDIR"


VSD = [f"VSD.Brain.XX.O.MR_{word}.{54510 + n}" for n, word in enumerate(("T1", "Flair", "T1c", "T2"))]
BIDS = ("T1w", "FLAIR", "ce-gad_T1w", "T2w", "desc-tumor_mask")
LAYOUTS = {
    "brats 2015": each("pat0001_1/{0}/{0}.mha", *VSD, "VSD.Brain_3more.XX.O.OT.54517"),
    "brats 2021": each("BraTS2021_00005/BraTS2021_00005_{}.nii.gz", "t1", "flair", "t1ce", "t2", "seg"),
    "brats 2023": each("BraTS-GLI-00005-000-{}.nii.gz", "t1n", "t2f", "t1c", "t2w", "seg"),
    "brainles": each("X_{}_bet.nii.gz", "t1", "fla", "t1c", "t2", "seg"),
    "tcga": each("TCGA-02-0006_1996.08.23_{}.nii", "t1", "flair", "t1Gd", "t2", "GlistrBoost_ManuallyCorrected"),
    "a folder for each sequence": each("{}/p1.nrrd", "T1", "FLAIR", "T1+C", "T2", "labels"),
    "detached headers": each("{}.mhd", "AxT1", "AxT2Flair", "AxT1Post", "AxT2", "TumourMask"),
    "bids": each("sub-01/anat/sub-01_{}.nii.gz", *BIDS),
    "bids with sidecars": bids_with_sidecars,
    "nnunet": nnunet,
    "decathlon": decathlon,
    "dcm2niix": dcm2niix,
    "dicom": dicom_series,
    "dicomdir": dicomdir,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_one_case_with_every_sequence_in_its_place(layout, understand, head, save, tmp_path):
    (scan,), errors = understand(LAYOUTS[layout](vars(head), tmp_path, save))
    assert not errors and not scan.warnings and scan.spacing() == pytest.approx((5, 0.9, 0.9))
    assert np.array_equal(scan.upright(scan.voxels), [head.pre, head.flair, head.post])
    assert layout == "dicomdir" or np.array_equal(scan.upright(scan.truth), head.tumour)


@pytest.mark.slow
def test_each_layout_gives_a_real_patient_the_same_mask_and_volume(shared_data, save, tmp_path, measured):
    folder = shared_data / "lgg" / PATIENT
    voxels, tumour = (
        np.stack([tifffile.imread(folder / f"{PATIENT}_{number}{end}.tif") for number in range(1, 21)])
        for end in ("", "_mask")
    )
    patient = dict(zip(ROLES, [*np.moveaxis(voxels, -1, 0), 255 - voxels[..., 0], tumour // 255], strict=True))
    with ttport.segmenter(backend="reference") as segment:
        expected = segment(save.nifti(voxels, tmp_path / "plain.nii"))
        for layout, write in LAYOUTS.items():
            result = segment(write(patient, tmp_path / layout / "in", save))
            turn = np.linalg.solve(result.affine, expected.affine).round()
            places = (turn[:3, :3] @ np.indices(expected.mask.shape).reshape(3, -1) + turn[:3, 3:]).astype(int)
            mask = result.mask[tuple(places)].reshape(expected.mask.shape)
            assert measured(dice(mask, expected.mask), layout) >= 0.99 and mask.sum() > 20_000
            assert measured(result.measures.volume_ml / expected.measures.volume_ml, "volume") == pytest.approx(1, 0.01)

"""`ttport.segmenter`."""

import nibabel
import numpy as np
import pytest
import torch
import ttport


@pytest.fixture
def segment(marks_bright):
    with ttport.segmenter(size=(64, 64)) as segment:
        yield segment


def test_a_path_gives_what_the_command_writes(run_segment, save, slices, tmp_path):
    path = save.nifti(slices, tmp_path / "scan.nii", "RAI")
    with ttport.segmenter(weights=None, backend="reference", size=(128, 128), threshold=0.7) as segment:
        result = segment(str(path))
    run = run_segment(path, "--threshold", 0.7, "--probabilities")
    mask, probability = (nibabel.load(run.out / kind / "scan.nii") for kind in ("masks", "probabilities"))
    assert result.mask.any() and np.array_equal(result.mask, mask.get_fdata()) and result.backend == "reference"
    assert np.allclose(result.probability, probability.get_fdata()) and np.array_equal(result.affine, mask.affine)


def test_an_arrays_mask_has_its_shape(segment, head):
    stacked = np.stack([head.flair] * 3, axis=-1)
    for array in (head.flair, stacked, np.moveaxis(stacked, -1, 0), torch.from_numpy(head.flair)):
        result = segment(array)
        assert np.array_equal(result.mask, head.tumour) and result.affine is None
    for array in (head.flair[3], stacked[3]):
        result = segment(array)
        assert result.mask.shape == (64, 64) and np.count_nonzero((result.probability > 0.5) != head.tumour[3]) < 5


def test_an_affine_turns_an_array_and_gives_its_volume(segment, head, save, tmp_path):
    image, truth = (
        nibabel.load(save.nifti(x, tmp_path / f"{n}.nii", "RAS")) for n, x in enumerate((head.flair, head.tumour))
    )
    for result in (segment(image), segment(image.get_fdata(), image.affine)):
        assert np.array_equal(torch.from_numpy(result.mask), truth.get_fdata())
        assert result.measures.volume_ml == pytest.approx(9.72)
    with pytest.raises(ttport.InputError, match="Give its affine"):
        segment(image.get_fdata())


def test_series_and_truth_are_chosen_as_on_the_command_line(segment, head, save, tmp_path):
    for number, volume in enumerate((head.pre, head.flair), start=1):
        save.dicom(volume, tmp_path / "study", number, "")
    result = segment(tmp_path / "study", flair=2, pre=1, truth=save.nifti(head.tumour, tmp_path / "x.nii"))
    assert result.measures.dice == 1 and result.sources["pre-contrast T1"] == "series 1"


def test_bad_input_raises_and_leaves_the_segmenter_usable(segment, head, save, tmp_path):
    for name in ("a_flair", "b_flair"):
        save.nifti(head.flair, tmp_path / f"{name}.nii")
    for given, message in [
        (tmp_path, "several cases"),
        (tmp_path / "none.nii", "no such file"),
        (head.tumour, "seems to be a label map"),
        (head.flair * np.nan, "NaN"),
        (np.zeros(99), "expected a slice or a volume"),
        (None, "Give a path or an array"),
    ]:
        with pytest.raises(ttport.InputError, match=message):
            segment(given)
    assert segment(head.flair).mask.any()
    segment.close()
    with pytest.raises(ttport.InputError, match="closed"):
        segment(head.flair)

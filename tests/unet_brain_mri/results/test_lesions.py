import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from ttport.unet_brain_mri.results.lesions import Dropped, cleaned_mask, plain_mask
from ttport.unet_brain_mri.scans.scan import Scan

SPACING = (5.0, 1.0, 1.0)


@pytest.fixture
def volume():
    """A sure tumour of 16 ml, in slices 3 to 10 of 20."""
    probability = np.zeros((20, 96, 96), dtype=np.uint8)
    probability[2:10, 10:30, 10:30] = 255
    return probability


def test_a_second_lesion_is_kept_and_the_small_and_unsure_are_listed(volume):
    volume[12:15, 60:70, 10:20] = 250
    expected = plain_mask(volume)
    volume[16:18, 80:83, 80:84] = 255
    volume[4:10, 40:60, 50:70] = 170
    mask, dropped = cleaned_mask(volume, SPACING)
    assert (mask == expected).all()
    assert dropped == [Dropped("unsure", 2400, 0.667, 5, 10), Dropped("small", 24, 1.0, 17, 18)]


def test_the_largest_lesion_is_kept_even_if_unsure_and_costs_no_other_its_place(volume):
    volume[4:16, 40:70, 50:80] = 190
    mask, dropped = cleaned_mask(volume, SPACING)
    assert (mask == plain_mask(volume)).all() and not dropped


def test_smoothing_fills_a_doubtful_slice_and_trims_a_doubtful_spur(volume):
    expected = plain_mask(volume)
    volume[5, 10:30, 10:30] = 100
    volume[7, 30:40, 10:30] = 150
    mask, dropped = cleaned_mask(volume, SPACING)
    assert (mask == expected).all() and not dropped


@pytest.mark.parametrize(("pixel", "kept"), [(1.0, True), (0.5, False)])
def test_size_is_judged_in_millilitres(pixel, kept, volume):
    volume[14:17, 60:70, 60:70] = 255
    mask, dropped = cleaned_mask(volume, (5.0, pixel, pixel))
    assert mask[14:17].sum() == 300 * kept and len(dropped) == (not kept)


@pytest.mark.parametrize(("apart", "kept"), [(12.0, True), (2.0, False)])
def test_distant_slices_say_less_about_each_other(apart, kept, volume):
    volume[15, 50:80, 50:80] = 255
    mask, dropped = cleaned_mask(volume, (apart, 1.0, 1.0))
    assert mask[15].sum() == 900 * kept and dropped == [Dropped("thin", 900, 1.0, 16, 16)] * (not kept)


@pytest.mark.parametrize(("slices", "apart"), [(1, 5.0), (1, 50.0), (3, 5.0), (12, 1.0)])
def test_a_thin_stack_is_left_as_it_is(slices, apart):
    probability = np.full((slices, 16, 16), 127, dtype=np.uint8)
    probability[0, 3, 4] = 128
    mask, dropped = cleaned_mask(probability, (apart, 1.0, 1.0))
    assert np.argwhere(mask).tolist() == [[0, 3, 4]] and not dropped


def test_a_volume_may_end_up_empty():
    probability = np.zeros((20, 16, 16), dtype=np.uint8)
    assert not cleaned_mask(probability, SPACING)[0].any()
    probability[0, 0, 0] = 255
    mask, dropped = cleaned_mask(probability, SPACING)
    assert not mask.any() and dropped == [Dropped("small", 1, 1.0, 1, 1)]


def test_memory_stays_at_a_few_bytes_a_voxel(volume):
    volume[2:10, 90:, 90:] = volume[2:10, :5, :5] = 255
    tracemalloc.start()
    cleaned_mask(volume, SPACING)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10 * volume.size


@pytest.mark.parametrize(("shape", "spacing"), [((20, 240, 120), (5, 1, 1)), ((170, 480, 480), (1, 0.5, 0.5))])
def test_slices_without_a_header_are_taken_for_a_head(shape, spacing):
    assert Scan("x", np.broadcast_to(0, (1, *shape)), [Path("x.tif")]).spacing() == pytest.approx(spacing)


def test_a_headers_spacing_is_turned_upright():
    scan = Scan("x", np.zeros((1, 16, 16, 16)), [Path("x.nii")], np.diag([0.5, 0.8, 3, 1]), voxel_ml=0.0012)
    assert scan.spacing() == pytest.approx((3, 0.8, 0.5))

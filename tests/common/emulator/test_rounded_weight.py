import pytest
import torch
import torch.nn.functional as F
from ttport.common.arithmetic.numbers import converted, truncated
from ttport.common.arithmetic.weights import rounded_weight
from ttport.common.plans.rows import Row

ROW = Row(dtype="bfloat16", weights_dtype="bfloat8_b", fidelity="HiFi4", accumulate="fp32")


def weight(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0)) / 10


@pytest.mark.parametrize("fidelity", ["LoFi", "HiFi2"])
@pytest.mark.parametrize("dtype", ["bfloat16", "bfloat8_b", "bfloat4_b"])
@pytest.mark.parametrize("shape", [(32, 64, 3, 3), (19, 3, 1, 5), (1, 1, 1, 1)])
def test_the_device_uses_the_rounded_weight_in_full(shape, dtype, fidelity):
    given = weight(*shape)
    rounded = rounded_weight(given, ROW | Row(weights_dtype=dtype, fidelity=fidelity, accumulate="packer"))
    assert converted(rounded, dtype, 0).equal(rounded)
    assert fidelity != "LoFi" or truncated(rounded, 5).equal(rounded)
    assert (rounded - given).norm() < given.norm() * (0.3 if dtype == "bfloat4_b" else 0.04)
    assert given.equal(weight(*shape))


def test_errors_cancel_on_a_smooth_rectified_image():
    given = weight(32, 64, 3, 3)
    x = F.interpolate(weight(1, 64, 4, 4), scale_factor=4, mode="bilinear").relu()
    ours, nearest = (
        F.conv2d(x, w - given).norm() for w in (rounded_weight(given, ROW), converted(given, "bfloat8_b", 0))
    )
    assert ours < 0.7 * nearest


def test_zeros_stay_zeros():
    given = weight(32, 32, 3, 3) * torch.eye(32)[..., None, None]
    assert not rounded_weight(given, ROW | Row(weights_dtype="bfloat4_b"))[given == 0].any()


def test_a_weight_that_picks_channels_is_left_alone():
    picks = torch.eye(512)[::3, :, None, None]
    assert rounded_weight(picks, ROW | Row(accumulate="none")).equal(picks)

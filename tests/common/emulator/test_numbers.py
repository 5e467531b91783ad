import pytest
import torch
from ttport.common.arithmetic.numbers import converted, packed, truncated


def block(*values):
    """One pixel of two blocks of channels. The second holds only a tiny value."""
    x = torch.zeros(1, 32, 1, 1)
    x[0, : len(values), 0, 0], x[0, 16] = torch.tensor(values), 2.0**-20
    return x


def test_truncation_cuts_toward_zero():
    assert truncated(torch.tensor([31.9, -31.9, 33.9, 0.0]), 5).tolist() == [31, -31, 32, 0]


@pytest.mark.parametrize(
    ("dtype", "expected"),
    [("bfloat8_b", [100, -43, 1, 0]), ("bfloat4_b", [96, -48, 0, 0]), ("bfloat16", [100, -42.75, 0.75, 0.25])],
)
def test_a_block_shares_the_exponent_of_its_largest_value(dtype, expected):
    result = converted(block(100.1, -42.7, 0.75, 0.25), dtype, 1).flatten()
    assert result[:4].tolist() == expected
    assert result[16] == 2.0**-20


def test_the_host_saturates_where_the_packer_moves_to_the_next_exponent():
    assert converted(block(127.9, 1), "bfloat8_b", 1).flatten()[:2].tolist() == [127, 1]
    assert packed(block(127.9, 1), "bfloat8_b").flatten()[:2].tolist() == [128, 2]


def test_the_packer_rounds_ties_away_from_zero():
    assert packed(block(100, 2.5, -2.5), "bfloat8_b").flatten()[1:3].tolist() == [3, -3]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bfloat8_b"])
def test_packing_twice_changes_nothing_for_any_number_of_channels(dtype):
    once = packed(torch.randn(2, 19, 3, 5, generator=torch.Generator().manual_seed(0)), dtype)
    assert packed(once, dtype).equal(once)


def test_a_nan_stays_visible_and_spares_its_block():
    result = packed(block(torch.nan, torch.inf, 3), "bfloat8_b").flatten()
    assert result[0].isnan()
    assert result[1:3].tolist() == [torch.inf, 3]

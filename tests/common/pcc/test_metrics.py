import numpy as np
import pytest
import torch
from ttport.common.metrics import agreement, pcc

NAN, INF = torch.nan, torch.inf


@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 1e5), (1e30, 0), (1e-30, 0)])
def test_figures_match_numpy_at_any_scale_and_in_any_layout(scale, offset):
    generator = torch.Generator().manual_seed(0)
    x, noise = torch.randn(2, 2, 7, 100, 101, generator=generator)
    x, y = x * scale + offset, (x + noise / 10) * scale + offset
    a, b = x.double().flatten().numpy(), y.double().flatten().numpy()
    expected = (np.corrcoef(a, b)[0, 1], np.linalg.norm(b - a) / np.linalg.norm(a), np.abs(b - a).max(), 0)
    assert agreement(x.contiguous(memory_format=torch.channels_last), y) == pytest.approx(expected, rel=1e-9, abs=0)


def test_error_sees_the_scale_that_pcc_does_not():
    x = torch.arange(10.0)
    assert agreement(x, 2 * x)[:2] == pytest.approx((1, 1))


@pytest.mark.parametrize(
    ("expected", "actual", "answer"),
    [
        ([], [], 1),
        (3.0, 3.01, 1),
        ([3.0], [4.0], 0),
        ([0.1] * 3, [0.1] * 3, 1),
        ([0.0, 0], [0.0, 1], 0),
        ([1.0, 2], [0.0, 0], 0),
        ([1.0, 2, 3], [1, 2, NAN], 0),
        ([1, 2, INF], [1, 2, -INF], 0),
        ([1, 2, NAN, -INF], [1, 2, NAN, -INF], 1),
        ([NAN], [NAN], 1),
    ],
)
def test_pcc_is_defined_everywhere(expected, actual, answer):
    assert pcc(torch.tensor(expected), torch.tensor(actual)) == answer


def test_strays_are_counted_and_the_rest_is_still_measured():
    assert agreement(torch.tensor([2, 1, INF, NAN]), torch.tensor([3, NAN, 1, NAN])) == (0, 0.5, 1, 2)


def test_shapes_must_match():
    with pytest.raises(ValueError, match="shapes differ"):
        pcc(torch.zeros(2, 3), torch.zeros(3, 2))

"""The check that `port()` makes of its precision."""

import pytest
import torch
from torch import nn
from ttport import CheckFailed, InputError, port
from ttport.common.metrics import pcc
from ttport.common.plans.plan import write_plan
from ttport.common.precision.sensitivity import spread


@pytest.fixture
def lopsided(seeded):
    """One channel of the second conv is 300 times as loud as the rest, and the third conv undoes that."""
    module = nn.Sequential(*(nn.Conv2d(16 if n == 2 else 32, 16 if n == 1 else 32, 3, bias=False) for n in range(3)))
    module[1].weight.data[0] *= 300
    module[2].weight.data[:, 0] /= 300
    return module, (torch.randn(1, 32, 12, 12),)


def on_another_input(ported):
    x = torch.randn(1, 32, 12, 12)
    with torch.no_grad():
        return pcc(ported.module(x), ported(x))


@pytest.mark.parametrize("target", ["n150", "e150", "p150"])
def test_only_the_layer_that_needs_it_is_raised_and_the_run_says_so(lopsided, said, backend, target):
    assert on_another_input(port(*lopsided, target, "emulator", min_pcc=None)) < 0.9
    assert not said
    with port(*lopsided, target, backend if target == "n150" else "emulator") as ported:
        assert on_another_input(ported) > 0.998
        assert [name for name, row in ported.plan.layers.items() if row.weights_dtype == "bfloat16"] == ["1"]
    assert "weights_dtype=bfloat16" in said[0] and said[0].endswith(": 1")
    assert ported.precision.raised["1"]["weights_dtype"] == "bfloat16"


def test_a_network_that_needs_nothing_is_left_alone(seeded, said):
    ported = port(nn.Conv2d(32, 32, 3), (torch.randn(1, 32, 12, 12),), backend="emulator")
    assert (ported.precision.raised, said) == ({}, [])
    assert 0.9995 < ported.precision.pcc < 1


def test_an_example_of_zeros_does_not_hide_the_need(lopsided):
    assert on_another_input(port(lopsided[0], (torch.zeros(1, 32, 12, 12),), backend="emulator")) > 0.998


def test_fast_has_a_lower_floor_unless_one_is_given(lopsided):
    module, inputs = lopsided
    module[1].weight.data[0] /= 15
    module[2].weight.data[:, 0] *= 15
    assert not port(module, inputs, backend="emulator", preset="fast").precision.raised
    assert port(module, inputs, backend="emulator", preset="fast", min_pcc=0.99).precision.raised
    assert port(module, inputs, backend="emulator").precision.raised


@pytest.mark.parametrize("how", ["overrides", "plan"])
def test_what_the_user_set_stays_and_its_miss_is_reported(lopsided, said, tmp_path, how):
    write_plan(port(*lopsided, backend="emulator", min_pcc=None).planning.plan(), tmp_path / "plan.toml")
    given = {"overrides": {"1": {"weights_dtype": "bfloat8_b"}}, "plan": tmp_path / "plan.toml"}[how]
    ported = port(*lopsided, backend="emulator", **{how: given})
    assert ported.plan.layers["1"].weights_dtype == "bfloat8_b"
    assert on_another_input(ported) < 0.9
    assert "under 0.99" in ported.precision.miss
    assert said[0].startswith("With the formats that you set") and "from 1 (100%)" in said[0]


def test_a_floor_out_of_reach_is_an_error_that_names_the_layer(network):
    conv = nn.Conv2d(8, 8, 1)
    nn.init.constant_(conv.bias, 500)
    module = network(lambda self, x: self.pool(self.lift(x)) - 500, lift=conv, pool=nn.MaxPool2d(2))
    with pytest.raises(CheckFailed, match=r"No formats on the n150 reach the floor.* from lift \(100%\)"):
        port(module, (torch.randn(1, 8, 8, 8),), backend="emulator")


def test_steps_that_cancel_run_in_float32(network):
    ported = port(network(lambda _, x: (x + 500) - 500), (x := torch.randn(1, 8, 8, 8),), backend="emulator")
    assert pcc(x, ported(x)) > 0.9999


@pytest.mark.parametrize("min_pcc", [99, float("nan"), "high"])
def test_a_floor_is_a_pcc(lopsided, min_pcc):
    with pytest.raises(InputError, match="between -1 and 1"):
        port(*lopsided, backend="emulator", min_pcc=min_pcc)


def test_an_output_that_is_constant_but_for_rounding_claims_no_precision():
    """Else its layer takes nearly all the blame, and the others are not raised."""
    x = 2 + 2e-7 * torch.randn(1000)
    assert spread(x) == pytest.approx(float(x.norm()))
    assert spread(x - 2) == pytest.approx(float((x - 2).norm()), rel=0.01)

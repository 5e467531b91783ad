"""Refitting the cost model to a device whose true rates the test knows."""

import random

import numpy as np
import pytest
from ttport import InputError
from ttport.common.bench.fitting import fit, write_rates
from ttport.common.hardware.targets import TARGETS
from ttport.common.machine import cost

N150 = TARGETS["n150"]
TAPS = ("direct_pool", "compute", "vector unit", "taps")


@pytest.fixture(autouse=True)
def rates_file(tmp_path, monkeypatch):
    monkeypatch.setattr(cost, "home", lambda: tmp_path)
    cost.rates_for.cache_clear()
    yield cost.calibrated_file(N150.arch)
    cost.rates_for.cache_clear()


def pools(count):
    """On a device where a launch takes 5,000 clocks and a tap 300."""
    taps = random.Random(0).sample(range(1, 200), count)
    return [([("direct_pool", {"taps": number})], 5000 + 300 * number) for number in taps]


def test_a_fit_finds_the_devices_rates_and_later_estimates_use_them(rates_file):
    shipped = cost.shipped_rates()
    result = fit(shipped, pools(60), N150)
    assert np.median(result.before) > 0.3 > 0.02 > result.after.max()
    assert result.rates[TAPS] == pytest.approx(300, rel=0.02)
    others = {place: rate for place, rate in cost.terms(shipped).items() if place[0] != "direct_pool"}
    assert {place: result.rates[place] for place in others} == pytest.approx(others, rel=0.005)
    write_rates(result.rates, rates_file)
    assert cost.cost(("direct_pool", {"taps": 1000}), N150).seconds == pytest.approx(305e-6, rel=0.02)
    assert cost.bound([("direct_pool", {"taps": 1000})], N150) == "vector unit"
    assert cost.bound([("direct_pool", {"taps": 1})], N150) == "launch"


def test_a_few_layers_are_not_fitted_to():
    with pytest.raises(InputError, match="5 distinct layers are too few"):
        fit(cost.shipped_rates(), pools(5), N150)


@pytest.mark.parametrize("text", ["", "format = 2", "format = 1\ndirect_pool = 3", "format = "])
def test_a_damaged_file_of_rates_is_named(rates_file, text):
    rates_file.write_text(text)
    with pytest.raises(InputError, match=r"rates-wormhole_b0\.toml is damaged"):
        cost.rates_for(N150.arch)

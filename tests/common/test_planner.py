import re

import pytest
import torch
from torch import nn
from ttport import port
from ttport.common.errors import DoesNotFitError
from ttport.common.planner import planning
from ttport.common.planner.search import schedule
from ttport.common.planner.tuning import fastest_measured
from ttport.common.settings import Settings
from ttport.unet_brain_mri.device import TtUNet
from ttport.unet_brain_mri.reference import UNet


@pytest.fixture(scope="module")
def unet():
    return TtUNet(UNet(), (96, 128), settings=Settings("emulator")).planning


def total(choices):
    return sum(choice.cost.seconds for choice in choices)


@pytest.mark.parametrize("shard", ["height", "block"])
def test_the_search_beats_one_sharding_for_all(unet, shard):
    uniform = schedule(unet.graph, unet.rows, unet.target, prefer=shard)
    assert total(unet.choices) < total(uniform)


@pytest.mark.slow
def test_the_search_finds_a_spill_that_pays_only_later():
    def priced(overrides):
        planning = TtUNet(UNet(), (304, 640), 2, Settings("emulator", overrides=overrides, replan=True)).planning
        return total(planning.choices)

    assert priced({}) <= min(priced({name: {"spill": 1}}) for name in ("encoder3.enc3conv1", "encoder4.enc4conv1"))


@pytest.mark.slow
@pytest.mark.mock
def test_a_batch_too_large_for_l1_runs_in_slices():
    with TtUNet(UNet(), (400, 464), 4, Settings("mock", whole_batch=True)) as ported:
        assert any(row.slices for row in ported.plan.layers.values())
        assert ported(*ported.example_inputs).shape == (4, 1, 400, 464)


def test_measuring_overrules_the_cost_model(unet):
    def measure(choices):
        wanted = {
            choice.job.op.name: "block" if re.match("enc.*4|bottle", choice.job.op.name) else "height"
            for choice in choices
        }
        return {choice.job.op.name: 1 + (choice.row.shard != wanted[choice.job.op.name]) for choice in choices}

    assert set(measure(fastest_measured(unet, measure)).values()) == {1}


def test_a_layer_that_does_not_fit_says_what_would():
    module, x = nn.Sequential(nn.Conv2d(64, 32, 3, padding=1)), torch.zeros(1, 64, 240, 320)
    keys = {"fold": 1, "shard": "height", "grid": 60, "act_block_h": 1280, "slices": 0}
    with pytest.raises(
        DoesNotFitError, match=r"0 does not fit the n150.s L1, by [\d,]+ bytes.*Live there: .*0 \(halo\)"
    ) as error:
        port(module, (x,), backend="emulator", overrides={"0": keys}).__enter__()
    advice = dict(re.findall(r"(\w+) = (\w+)", str(error.value).split("nearest config")[1]))
    assert port(module, (x,), backend="emulator", overrides={"0": keys | advice}).plan.layers["0"].act_block_h < 1280


def test_a_plan_is_cached_and_a_damaged_cache_is_ignored(monkeypatch, tmp_path):
    monkeypatch.setenv("TTPORT_HOME", str(tmp_path))
    searches = []

    def counting(graph, rows, target):
        searches.extend(name for name, row in rows.items() if row.shard is None)
        return schedule(graph, rows, target)

    def plan(channels=32):
        return port(nn.Sequential(nn.Conv2d(3, channels, 3)), (torch.zeros(1, 3, 16, 16),)).planning.plan().model_dump()

    monkeypatch.setattr(planning, "schedule", counting)
    first = plan()
    assert (plan(), searches) == (first, ["0"])
    (cached,) = tmp_path.glob("plans/*")
    cached.write_text("format = ")
    assert (plan(), searches) == (first, ["0", "0"])
    plan(64)
    assert len(searches) == 3

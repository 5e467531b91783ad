import re
from pathlib import Path

import pytest
import ttport
from ttport.cli.networks import load_network, shape_only
from ttport.common.plans.plan import read_plan
from ttport.common.settings import Settings

PLANS = sorted(Path(ttport.__file__).parent.glob("*/plans/*-*.toml"))
each_plan = pytest.mark.parametrize("path", PLANS, ids=lambda path: path.stem)


def ported(path, backend, **settings):
    model, target, size, preset = re.fullmatch(r"(.*)-(.*)-(.*)-(.*)", path.stem).groups()
    return load_network(model, shape_only(model, None), size, 1).port(
        Settings(backend, target, preset=preset, **settings)
    )


def test_the_promised_plans_ship():
    promised = {
        "unet-n150-256x256",
        "unet-n150-480x640",
        "yolov4-n150-320x320",
        "yolov4-n150-640x640",
        "yolov4-tiny-n150-416x416",
    }
    assert promised <= {path.stem.removesuffix("-accurate") for path in PLANS}


@pytest.mark.slow
@each_plan
def test_a_shipped_plan_is_the_planners_output(path):
    planned = ported(path, "emulator", replan=True).planning.plan()
    assert planned.model_dump() | {"checked": True} == read_plan(path).model_dump(), "run `make plans`"


@pytest.mark.slow
@pytest.mark.mock
@each_plan
def test_a_shipped_plan_runs_on_the_mock(path):
    with ported(path, "mock") as network:
        assert network.planning.source == path
        assert set(read_plan(path).layers) == {op.name for op in network.graph.layers}
        network(*network.example_inputs)

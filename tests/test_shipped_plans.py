import re
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import ttport
from ttport.cli.networks import load_network, shape_only
from ttport.common.plans.plan import read_plan
from ttport.common.settings import Settings
from ttport.unet_brain_mri import device as unet_device
from ttport.yolov4 import device as yolov4_device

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


@pytest.mark.parametrize(
    ("model", "pattern"), [(unet_device, "unet-*"), (yolov4_device, "yolov4-n150-*")], ids=["unet", "yolov4"]
)
def test_a_models_device_file_says_how_its_plans_shard_it(model, pattern):
    found = {stage: set() for stage in model.SHARDING}
    for path in Path(model.__file__).with_name("plans").glob(pattern):
        for name, row in read_plan(path).layers.items():
            found[next(stage for stage in found if fnmatchcase(name, f"{stage}*"))].add(row.shard)
    assert found == model.SHARDING

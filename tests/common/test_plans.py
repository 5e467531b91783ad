import re
from typing import get_args

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from ttport import InputError, port
from ttport.common.plans import rows
from ttport.common.plans.plan import Plan, read_plan, write_plan
from ttport.common.plans.rows import Row

NAMED = {"shard": rows.Shard, "kernel": rows.Family, "dtype": rows.Dtype, "fidelity": rows.Fidelity}
ROWS = st.builds(
    Row,
    grid=st.none() | st.sampled_from(["1", "64", "8x4"]),
    act_block_h=st.none() | st.integers(1, 4096),
    approximate=st.none() | st.booleans(),
    **{key: st.none() | st.sampled_from(get_args(values)) for key, values in NAMED.items()},
)
NAMES = st.text(st.sampled_from('ab0_.@ "\\[é'), min_size=1, max_size=12)


@settings(max_examples=50, deadline=None, derandomize=True, database=None)
@given(st.dictionaries(NAMES, ROWS, max_size=6), st.booleans())
def test_plans_survive_a_write_and_a_read(tmp_path_factory, layers, checked):
    plan = Plan(target="n150", inputs=((1, 3, 8, 8),), checked=checked, rewrites=("fuse_relu",), layers=layers)
    write_plan(plan, path := tmp_path_factory.mktemp("plans") / "plan.toml")
    assert read_plan(path).model_dump() == plan.model_dump()


TEXT = 'format = 1\n\n[layers]\n"stage.conv" = { shard = "block", grid = "2x2" }  # café\n'


@pytest.fixture
def planned(network, tmp_path):
    stage = network(
        lambda self, x: F.mish(self.norm(self.conv(x))), conv=nn.Conv2d(32, 64, 3, padding=1), norm=nn.BatchNorm2d(64)
    )
    module = network(lambda self, x: self.pool(self.stage(x)), stage=stage, pool=nn.MaxPool2d(2))

    def plan(text, **options):
        (path := tmp_path / "my plan.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return port(module, (torch.zeros(1, 32, 16, 16),), backend="emulator", plan=path, **options).plan

    return plan


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        "\ufeff" + TEXT,
        TEXT.replace("\n", "\r\n"),
        TEXT.replace('"stage.conv"', "stage.conv").rstrip(),
        'format = 1\n[layers.stage.conv]\nshard = "block"\ngrid = "2X2"\n',
    ],
)
def test_plans_as_people_save_them(planned, text):
    row = planned(text).layers["stage.conv"]
    assert (row.shard, row.grid) == ("block", "2x2")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TEXT.encode("utf-16"), "not UTF-8"),
        ("", "has no 'format' line"),
        (TEXT.replace("= 1", "= 3"), "is format 3"),
        (TEXT[:40], "not valid TOML"),
        (TEXT.replace("shard", "shrad"), "unknown key 'shrad'. Did you mean 'shard'"),
        (TEXT.replace("[layers]", "[layer]"), "Did you mean 'layers'"),
        (TEXT.replace("stage.conv", "stage.cnov"), "no layer 'stage.cnov'. Did you mean 'stage.conv'"),
        (TEXT + '"stage.norm" = { shard = "block" }', "'stage.norm' runs as part of stage.conv"),
        (TEXT + "pool = { act_block_h = 32 }", "layer 'pool' has no 'act_block_h'"),
        ('rewrites = ["fuse_rleu"]\n' + TEXT, "Did you mean 'fuse_relu'"),
        ('target = "p150"\n' + TEXT, "a plan for the p150, not the n150"),
        ("inputs = [[1, 32, 8, 8]]\n" + TEXT, r"for inputs of \[\[1, 32, 8, 8\]\]"),
    ],
)
def test_a_bad_plan_is_refused_with_its_name(planned, text, message):
    with pytest.raises(InputError, match=message) as refusal:
        planned(text)
    assert "my plan.toml" in str(refusal.value)


def test_a_written_plan_is_kept_and_overrides_go_on_top(planned, tmp_path):
    write_plan(first := planned(TEXT), tmp_path / "full.toml")
    text = (tmp_path / "full.toml").read_text()
    assert planned(text).model_dump() == first.model_dump()
    changed = planned(text, overrides={"stage.conv": {"act_block_h": 32}}).layers
    assert (changed["stage.conv"].kernel, changed["stage.conv"].act_block_h) == ("direct", 32)
    assert changed["pool"].given() == first.layers["pool"].given()


def test_a_direct_row_may_be_edited_into_a_ttnn_one(planned, tmp_path):
    write_plan(planned(TEXT), tmp_path / "full.toml")
    edited = (tmp_path / "full.toml").read_text().replace('"direct"', '"ttnn"', 1)
    layers = planned(re.sub(r"act_block_h = \d+", "act_block_h = 64", edited, count=1)).layers
    assert list(layers) == ["stage.conv", "stage.mish", "pool"]
    assert (layers["stage.conv"].kernel, layers["stage.conv"].grid) == ("ttnn", "2x2")

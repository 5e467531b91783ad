"""In both models, each fault is blamed on its op and on no other."""

from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils import _pytree as pytree
from ttport.common.pcc.tracker import track
from ttport.common.settings import Settings
from ttport.unet_brain_mri import samples as scans
from ttport.unet_brain_mri.checkpoint import load_unet
from ttport.unet_brain_mri.device import TtUNet
from ttport.yolov4.darknet.synthetic import synthesise
from ttport.yolov4.device import TtYolov4
from ttport.yolov4.media import samples as photos

SIZE = (96, 96)


@pytest.fixture(scope="module", params=["unet", "yolov4"])
def model(request):
    if request.param == "unet":
        build = partial(TtUNet, load_unet(None), SIZE, sample=scans.sample_input(None, SIZE))
        ops = {"conv": "encoder3.enc3conv2", "pool": "pool2", "late": "conv"}
    else:
        network = synthesise("yolov4", SIZE, classes=3)
        build = partial(TtYolov4, network, SIZE, sample=photos.sample_input(None, SIZE))
        ops = {"conv": "down3.res.2.b.conv", "pool": "neck.spp.pool5", "late": "head.out16.hidden.conv"}
    with build(settings=Settings("emulator")) as ported:
        yield SimpleNamespace(ported=ported, build=build, **ops)


def scrambled(x):
    """One of 64 block shards, with its values in reverse."""
    rows, channels = -(-x.shape[2] // 8), x.shape[1] // 8
    shard = x[:, channels : 2 * channels, x.shape[2] // 2 :][:, :, :rows]
    shard.copy_(shard.flip(1, 2, 3))
    return x


def with_nan(x):
    x[0, 0, 1, 1] = torch.nan
    return x


def blame(report):
    return report.worst_op, [(op.name, op.verdict) for op in report.blamed]


def test_a_healthy_run_blames_nothing(model):
    report = model.ported.compare()
    assert blame(report) == (None, [])
    assert report.rewrites_agree
    assert 0.9 < report.output_pcc < 1


def test_the_tracked_outputs_are_the_production_ones(model):
    ported = model.ported
    trials = track(ported, ported.graph.feed(ported.example_inputs))
    tracked = ported.graph.collect((trial.op, trial.result) for trial in trials)
    pairs = map(pytree.tree_leaves, (ported.graph.returned(tracked), ported(*ported.example_inputs)))
    assert all(a.equal(b) for a, b in zip(*pairs, strict=True))


def test_four_bit_weights_lose_precision(model):
    with model.build(settings=Settings("emulator", overrides={model.conv: {"weights_dtype": "bfloat4_b"}})) as ported:
        report = ported.compare()
    assert blame(report) == (model.conv, [(model.conv, "lost precision")])
    assert report.suggestion == (f"{model.conv}.weights_dtype=bfloat8_b",)


@pytest.mark.parametrize(("where", "fault"), [("pool", scrambled), ("late", lambda x: 2 * x), ("conv", with_nan)])
def test_a_wrong_kernel(model, planted, where, fault):
    name = getattr(model, where)
    report = planted(model.ported, name, fault).compare()
    assert blame(report) == (name, [(name, "wrong kernel")])
    assert report[name].nans == (fault is with_nan)
    assert next(iter(report.error_maps)) == name

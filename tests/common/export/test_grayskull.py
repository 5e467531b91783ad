import ast
import re
from pathlib import Path

import pytest
import tomlkit
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from ttport import InputError, port
from ttport.common.device.client import Worker
from ttport.common.device.executor import DeviceExecutor
from ttport.common.device.opening import Opening
from ttport.common.export import fitting
from ttport.common.export.fitting import bands, fitted
from ttport.common.export.grayskull import Grayskull
from ttport.common.export.model import export_model
from ttport.common.graph.ops import Conv, Shape
from ttport.common.hardware.targets import TARGETS
from ttport.common.kernels.ttnn_conv.instruction import compute_config
from ttport.common.metrics import agreement
from ttport.common.plans.rows import Row
from ttport.common.program.calls import call, named

E150 = TARGETS["e150"]
CHECKED = Path(__file__).with_name("checked_in_v0_55.toml")


class Today(Grayskull):
    """The same program as today's ttnn spells it."""

    def compute_config(self, row):
        return compute_config(row.fidelity, row.accumulate)

    def conv_keywords(self, op, config):
        relu = call("ttnn.UnaryWithParam", named("UnaryOpType.RELU")) if op.relu else None
        return {
            "conv_config": call("ttnn.Conv2dConfig", activation=relu, config_tensors_in_dram=True, **config),
            "dtype": named(self.rows[op.name].dtype),
            "slice_config": named("Conv2dL1FullSliceConfig"),
        }

    def pool_keywords(self):
        return {"config_tensor_in_dram": True}


def checked():
    """Each name of ttnn, with the keywords that were checked."""
    groups = tomlkit.parse(CHECKED.read_text(encoding="utf-8"))["checked"]
    return {name: set(group["words"]) for group in groups for name in group["names"]}


def unchecked(text):
    tree, known = ast.parse(text, feature_version=(3, 8)), checked()
    inner = {node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    used = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and node not in inner and re.fullmatch(r"ttnn[\w.]+", ast.unparse(node)):
            owner, _, member = ast.unparse(node).rpartition(".")
            used.add((f"ttnn.{member}", None) if owner == "ttnn" else (owner, member))
        if isinstance(node, ast.Call) and re.fullmatch(r"ttnn[\w.]+", name := ast.unparse(node.func)):
            used |= {(name, keyword.arg) for keyword in node.keywords}
    assert len(used) > 40
    return {(name, word) for name, word in used if name not in known or (word and word not in known[name])}


@pytest.mark.parametrize("overrides", [{}, {"*": {"dtype": "bfloat8_b"}, "body": {"shard": "block"}}])
def test_the_script_uses_only_checked_calls_and_says_that_it_was_never_run(mixed, overrides, tmp_path):
    text = export_model(port(*mixed, "e150", "emulator", overrides), "mixed", "seeded", 0.99, tmp_path).read_text()
    assert unchecked(text) == set()
    assert unchecked(text + "ttnn.conv2d(slice_config=ttnn.generic_op)") == {
        ("ttnn.conv2d", "slice_config"),
        ("ttnn.generic_op", None),
    }
    assert "NEVER RUN" in ast.get_docstring(ast.parse(text))


@pytest.mark.slow
@pytest.mark.parametrize(("model", "size"), [("unet", "480x640"), ("yolov4", "320"), ("yolov4-tiny", "416")])
def test_the_models_use_only_checked_calls(model, size, tmp_path):
    from ttport.cli.networks import load_network, shape_only
    from ttport.common.settings import Settings

    ported = load_network(model, shape_only(model, None), size, 1).port(Settings("emulator", "e150"))
    assert unchecked(export_model(ported, model, "any", 0.99, tmp_path).read_text()) == set()


def test_what_the_release_lacks_is_listed_by_layer(tmp_path):
    module = nn.Sequential(nn.Conv2d(8, 8, 3, dilation=2), nn.GELU(), nn.AvgPool2d(2))
    with pytest.raises(InputError, match=r"v0.55 cannot .*\n  0: .*dilation\n  1: gelu.*\n  2: avg_pool"):
        export_model(port(module, (torch.zeros(1, 8, 12, 12),), "e150", "emulator"), "net", "any", 0.99, tmp_path)
    assert not list(tmp_path.iterdir())


def conv(source, channels, kernel, stride=1):
    height, width = ((side + kernel // 2 * 2 - kernel) // stride + 1 for side in source[2:])
    return Conv(
        name="conv",
        shape=Shape(source.n, channels, height, width),
        weight=torch.randn(channels, source.c, kernel, kernel),
        kernel=(kernel, kernel),
        stride=(stride, stride),
        padding=(kernel // 2,) * 4,
    )


@settings(deadline=None)
@given(st.integers(1, 3), st.integers(2, 17), st.sampled_from([1, 2, 3, 5]), st.integers(1, 3), st.integers(1, 20))
def test_bands_with_even_padding_add_up_to_the_whole_conv(images, height, kernel, stride, count):
    source = Shape(images, 2, height, 6)
    op, x = conv(source, 3, kernel, stride), torch.randn(source)
    pixels, parts = x.permute(0, 2, 3, 1).flatten(0, 2), []
    for reads, kept, geometry in bands(op, source, count):
        part = pixels[reads.start : reads.stop].view(geometry.images, *geometry.size, -1).permute(0, 3, 1, 2)
        parts.append(op.run(part).permute(0, 2, 3, 1).flatten(0, 2)[kept.start : kept.stop])
    torch.testing.assert_close(torch.cat(parts), op.run(x).permute(0, 2, 3, 1).flatten(0, 2), atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("source", "channels", "planned", "grid", "sliced"),
    [
        (Shape(1, 32, 480, 640), 32, ("height", "100"), "100", False),
        (Shape(1, 512, 30, 40), 512, ("block", "7x8"), "7x8", False),
        (Shape(1, 384, 26, 26), 256, ("block", "8x8"), "8x4", False),  # 12 and 8 tiles share no more than 4 cores
        (Shape(1, 1024, 10, 10), 1024, ("width", "32"), "4x8", False),
        (Shape(1, 64, 1024, 1024), 64, ("height", "108"), None, True),
    ],
)
def test_a_conv_keeps_its_planned_cores_where_it_can(source, channels, planned, grid, sliced):
    row = Row(shard=planned[0], grid=planned[1], act_block_h=32, dtype="bfloat16", weights_dtype="bfloat8_b")
    calls = fitted(conv(source, channels, 3), source, row, E150, E150.l1_bytes)
    assert (len(calls) > 1) == sliced
    assert sliced or calls[0].result.grid.label == grid


@pytest.mark.simulator
@pytest.mark.parametrize("least", [1, 2], ids=["whole", "sliced"])
def test_the_same_program_in_todays_spelling_gives_the_right_answer(mixed, least, monkeypatch):
    """On a Wormhole, because the Blackhole simulator aborts on ttnn's leaky ReLU."""
    monkeypatch.setattr(fitting, "bands", lambda op, source, count: bands(op, source, max(count, least)))
    module, inputs = mixed
    overrides = {
        "*": {"kernel": "ttnn", "accumulate": "none"},
        "body": {"shard": "block"},
        "spread": {"shard": "block"},
    }
    ported = port(module, inputs, "n150", "simulator", overrides)
    emitter = Today(ported.graph, ported.plan.layers, ported.target)
    assert {len(calls) for calls in emitter.calls.values()} == {least}
    feed, worker = ported.graph.feed(inputs), Worker(Opening("simulator", ported.target))
    worker.load(emitter.written())
    _, outputs = DeviceExecutor(ported.graph, worker, 1).stream([feed, feed])
    worker.close()
    for expected, actual in zip(module(*inputs), ported.graph.returned(outputs), strict=True):
        print(result := agreement(expected, actual))
        assert result.pcc > 0.999
        assert result.error < 0.03

import struct

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.torch import save_file
from ttport.common.errors import InputError
from ttport.yolov4 import weights
from ttport.yolov4.darknet import formats
from ttport.yolov4.reference import MODELS, Yolov4
from ttport.yolov4.weights import load_yolo


def same_weights(a, b):
    theirs = b.state_dict()
    return all(torch.equal(value, theirs[key]) for key, value in a.state_dict().items() if value.is_floating_point())


def test_every_format_gives_the_same_network(small_network, small_weights, tmp_path):
    data = small_weights.read_bytes()
    (tmp_path / "old.weights").write_bytes(struct.pack("<4I", 0, 1, 0, 0) + data[20:])
    torch.save(small_network.state_dict(), tmp_path / "small.PTH")
    save_file(small_network.state_dict(), tmp_path / "small.safetensors")
    for path in (small_weights, *tmp_path.iterdir()):
        loaded = load_yolo("yolov4-tiny", str(path))
        assert loaded.classes == 3 and not loaded.training
        assert same_weights(loaded, small_network)


def pytorch_yolov4_layers(neck):
    """The layer names of Tianxiaomo/pytorch-YOLOv4, in the order in which they run."""
    yield from (f"down1.conv{i}" for i in range(1, 9))
    for stage, blocks in zip((2, 3, 4, 5), (2, 8, 8, 4), strict=True):
        yield from (f"down{stage}.conv{i}" for i in (1, 2, 3))
        yield from (f"down{stage}.resblock.module_list.{i}.{j}" for i in range(blocks) for j in (0, 1))
        yield from (f"down{stage}.conv{i}" for i in (4, 5))
    yield from (f"{neck}.conv{i}" for i in range(1, 21))
    yield from (f"head.conv{i}" for i in range(1, 19))


@pytest.mark.parametrize("neck", ["neek", "neck"])
def test_pytorch_yolov4_checkpoint(neck, tmp_path):
    network, state = Yolov4(classes=2), {}
    for theirs, ours in zip(pytorch_yolov4_layers(neck), network.layers(), strict=True):
        layer = network.get_submodule(ours)
        state |= torch.nn.Sequential(*layer.children() if layer._modules else [layer]).state_dict(
            prefix=f"{theirs}.conv."
        )
    assert state["down3.resblock.module_list.7.1.conv.0.weight"].shape == (128, 128, 3, 3)
    assert state[f"{neck}.conv4.conv.0.weight"].shape == (512, 2048, 1, 1)
    assert state["head.conv10.conv.0.bias"].shape == (21,)
    path = tmp_path / "yolov4.pth"
    torch.save(dict(sorted(state.items())), path)
    assert same_weights(load_yolo("yolov4", str(path)), network)
    with pytest.raises(InputError, match="holds weights for yolov4, not yolov4-tiny"):
        load_yolo("yolov4-tiny", str(path))
    path.unlink()


@pytest.mark.parametrize(
    ("model", "damage", "message"),
    [
        ("yolov4-tiny", lambda data: data[:1_000_000], "cut short"),
        ("yolov4-tiny", lambda data: data[:-4], "cut short"),
        ("yolov4-tiny", lambda data: b"", "is truncated: 0 bytes"),
        ("yolov4-tiny", lambda data: data * 2, "fits neither"),
        ("yolov4-tiny", lambda data: b"<!DOCTYPE html><html>", "is not a darknet weights file"),
        ("yolov4-tiny", lambda data: data[:-4] + struct.pack("<f", float("nan")), "head.out16.logits.weight holds NaN"),
        ("yolov4", lambda data: data, "holds weights for yolov4-tiny, not yolov4"),
    ],
)
def test_bad_darknet_files_are_refused(model, damage, message, small_weights, tmp_path):
    path = tmp_path / "bad.weights"
    path.write_bytes(damage(small_weights.read_bytes()))
    with pytest.raises(InputError, match=f"bad.weights.*{message}"):
        load_yolo(model, str(path))


@pytest.mark.parametrize(("model", "length"), [("yolov4", 257_717_640), ("yolov4-tiny", 24_251_276)])
def test_published_lengths_mean_80_classes(model, length, tmp_path):
    path = tmp_path / "zeros.weights"
    with path.open("wb") as file:
        file.write(struct.pack("<3I", 0, 2, 5))
        file.truncate(length)
    assert formats.stock_model_of(formats.count_values(path)) == (model, 80)
    (other,) = MODELS.keys() - {model}
    with pytest.raises(InputError, match=f"for {model}, not {other}"):
        load_yolo(other, path)


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    cut=st.sampled_from([0, 0, 9240, -9240]) | st.integers(-10, 24_000_000),  # 9,240 bytes are one class.
    edits=st.lists(st.tuples(st.integers(0, 24) | st.integers(0, 4000), st.binary(min_size=1, max_size=8)), max_size=3),
)
def test_darknet_reader_refuses_or_loads(cut, edits, small_weights):
    data = bytearray(small_weights.read_bytes())
    for offset, replacement in edits:
        data[offset : offset + len(replacement)] = replacement
    path = small_weights.with_name("mangled.weights")
    path.write_bytes(data[: max(0, len(data) - cut)] + bytes(max(0, -cut)))
    try:
        network = load_yolo("yolov4-tiny", str(path))
    except InputError as error:
        assert str(path) in str(error)
    else:
        assert all(value.isfinite().all() for value in network.state_dict().values())


def test_a_failed_download_never_falls_back(monkeypatch):
    def unreachable(name):
        raise InputError(f"Cannot download {name}")

    monkeypatch.setattr(weights, "published", unreachable)
    with pytest.raises(InputError, match="Cannot download yolov4"):
        load_yolo("yolov4")

"""Which `.cfg` and `.names` files go with which weights."""

import shutil

import pytest
import torch
import ttport
from darknet_cfgs import FAMILY, small
from ttport.common.errors import InputError
from ttport.yolov4.darknet.names import class_names
from ttport.yolov4.media.samples import bundled
from ttport.yolov4.weights import load_yolo


@pytest.fixture
def weights(own_weights, tmp_path):
    """With nothing beside them yet."""
    return shutil.copy(own_weights, tmp_path / "run_final.weights")


def test_the_custom_tiny_cfg_beside_its_weights_is_used(small_weights, shared_data, tmp_path, said):
    weights = shutil.copy(small_weights, tmp_path / "best.weights")

    def boxes():
        # No NMS, so that the same candidates come out both times.
        with ttport.detector("yolov4-tiny", weights, "reference", size=96, threshold=0.1, iou=1) as detect:
            return detect.network.scales[0].anchors, detect(bundled("coffee.jpg"))

    _, stock = boxes()
    assert "has no .cfg beside it" in said[0]
    text = (shared_data / "darknet/yolov4-tiny.cfg").read_text().replace("mask = 1,2,3", "mask = 0,1,2")
    (tmp_path / "yolov4-tiny-custom.cfg").write_text(text.replace("=80", "=3").replace("=255", "=24"))
    anchors, custom = boxes()
    assert said[1] == f"Using {tmp_path / 'yolov4-tiny-custom.cfg'}, which lies beside the weights."
    assert anchors == ((10, 14), (23, 27), (37, 58))
    assert [d.score for d in custom] == [d.score for d in stock] and custom != stock


@pytest.mark.parametrize("text", [FAMILY["yolov4-tiny-3l"], small(channels=1), small(yolo={"new_coords": 1})], ids=len)
def test_other_networks_run_with_their_cfg_and_ask_for_it_without(text, trained, run_own, tmp_path, capsys):
    weights = trained(text)
    code, found = run_own(bundled("coffee.jpg"), "--weights", weights, "--threshold", "0.1", "--no-draw")
    assert code == 0 and found
    cfg = weights.with_name("own.cfg").rename(tmp_path / "far.cfg")
    assert run_own(bundled("coffee.jpg"), "--weights", weights, out=tmp_path / "none") == (2, None)
    assert "put its .cfg file beside it or give --cfg" in capsys.readouterr().err
    for option in ("--cfg", "--model"):
        arguments = (bundled("coffee.jpg"), "--weights", weights, option, cfg, "--threshold", "0.1", "--no-draw")
        assert run_own(*arguments) == (0, found)


def test_paths_may_be_text(own_weights):
    assert load_yolo(weights=str(own_weights), cfg=str(own_weights.with_name("own.cfg"))).size == (48, 64)


def test_the_namesake_wins_and_otherwise_only_one_may_fit(weights, tmp_path, said):
    (tmp_path / "setup.cfg").write_text("[metadata]\nname = mine\n")
    (tmp_path / "other.cfg").write_text(small(classes=5))
    (tmp_path / "odd.cfg").write_text(small("hard_mish"))
    for name in ("a.cfg", "a copy.CFG"):
        (tmp_path / name).write_text(small(width=32))
    assert load_yolo(weights=weights).size == (48, 32)
    assert len(said) == 2 and "Passed over odd.cfg" in said[0]
    (tmp_path / "b.cfg").write_text(small(width=96))
    with pytest.raises(InputError, match=r"Several files.*b\.cfg\. Choose one with --cfg"):
        load_yolo(weights=weights)
    (tmp_path / "run.cfg").write_text(small(width=128))
    assert load_yolo(weights=weights).size == (48, 128)


def test_the_published_weights_take_no_stranger(tiny_weights, tmp_path):
    (tmp_path / "tiny.weights").symlink_to(tiny_weights)
    (tmp_path / "custom.cfg").write_text(tiny_weights.with_suffix(".cfg").read_text().replace("1,2,3", "0,1,2"))
    (tmp_path / "obj.names").write_text("\n".join(map(str, range(80))))
    network = load_yolo(weights=tmp_path / "tiny.weights")
    assert (network.name, network.cfg, class_names(network)[0]) == ("yolov4-tiny", None, "person")


def test_a_state_dict_finds_its_cfg(own_weights, tmp_path):
    original = load_yolo(weights=own_weights)
    torch.save(original.state_dict(), tmp_path / "epoch9.pt")
    shutil.copy(original.cfg, tmp_path)
    assert torch.equal(load_yolo(weights=tmp_path / "epoch9.pt").layer0.conv.weight, original.layer0.conv.weight)


def test_names_beside_the_weights(weights, tmp_path, said):
    (tmp_path / "run.cfg").write_text(small())
    (tmp_path / "two.names").write_text("a\nb\n")
    network = load_yolo(weights=weights)
    assert class_names(network) == ["class 0", "class 1", "class 2"]
    (tmp_path / "obj.names").write_text("a\nb\nc\n")
    assert class_names(network) == ["a", "b", "c"] and "obj.names" in said[-1]
    (tmp_path / "voc.names").write_text("d\ne\nf\n")
    with pytest.raises(InputError, match="Choose one with --names"):
        class_names(network)
    (tmp_path / "run.names").write_text("x\ny\nz\n")
    assert class_names(network) == ["x", "y", "z"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (small(classes=7), "fit it with classes=3, not 7"),
        (small(channels=1), "are for another network.$"),
        (small().replace("filters=8", "filters=12", 1), "are for another network, or cut short"),
    ],
    ids=["classes", "fewer", "more"],
)
def test_a_cfg_that_does_not_match_its_weights(text, message, weights, tmp_path):
    (tmp_path / "run.cfg").write_text(text)
    with pytest.raises(InputError, match=rf"run_final.weights does not match .*run.cfg: it holds .* {message}"):
        load_yolo(weights=weights)


def test_stock_weights_with_another_cfg(own_weights, small_weights):
    with pytest.raises(InputError, match="The weights fit yolov4-tiny with 3 classes"):
        load_yolo(weights=small_weights, cfg=own_weights.with_name("own.cfg"))
    with pytest.raises(InputError, match="has no published weights"):
        load_yolo(own_weights.with_name("own.cfg"))

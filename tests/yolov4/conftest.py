import json

import pytest
from darknet_cfgs import small
from ttport.cli.main import main
from ttport.yolov4.darknet.formats import write_weights
from ttport.yolov4.darknet.network import build
from ttport.yolov4.darknet.synthetic import seed_weights, synthesise


@pytest.fixture(scope="session")
def small_network():
    """The tiny model with three classes and synthetic weights: quick, and in need of no data."""
    return synthesise("yolov4-tiny", (96, 96), classes=3)


@pytest.fixture(scope="session")
def small_weights(small_network, tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "small.weights"
    write_weights(small_network, path)
    return path


@pytest.fixture(scope="session")
def tiny_weights(shared_data):
    return shared_data / "darknet" / "yolov4-tiny.weights"


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """Leaves a `.cfg` of this text and seeded weights for it in a new folder, as training does. Gives the weights."""

    def train(text):
        cfg = tmp_path_factory.mktemp("model") / "own.cfg"
        cfg.write_text(text)
        write_weights(seed_weights(build(cfg), (96, 96)), weights := cfg.with_name("own_best.weights"))
        return weights

    return train


@pytest.fixture(scope="session")
def own_weights(trained):
    """A model of a few small layers, with its `.cfg` and names beside it."""
    weights = trained(small(letter_box=1))
    weights.with_name("obj.names").write_text("bolt\nnut\nwing nut\n")
    return weights


def _detect(arguments, out):
    with pytest.raises(SystemExit) as stop:
        main(["detect", *map(str, ["--backend", "reference", "--out", out, *arguments])])
    written = out / "detections.json"
    return stop.value.code, json.loads(written.read_text()) if written.exists() else None


@pytest.fixture
def run_detect(small_weights, tmp_path):
    """Runs `ttport detect` on the small network, unless told otherwise. Gives its exit code and its detections."""
    defaults = ["--model", "yolov4-tiny", "--weights", small_weights, "--size", "96"]
    return lambda *arguments, out=tmp_path / "out": _detect([*defaults, *arguments], out)


@pytest.fixture
def run_own(own_weights, tmp_path):
    """The same on `own_weights`."""
    return lambda *arguments, out=tmp_path / "out": _detect(["--weights", own_weights, *arguments], out)

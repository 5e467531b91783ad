import json

import pytest
from ttport.cli.main import main
from ttport.yolov4.darknet.formats import write_weights
from ttport.yolov4.darknet.synthetic import synthesise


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


@pytest.fixture
def run_detect(small_weights, tmp_path):
    """Runs `ttport detect` on the small network, unless told otherwise. Gives its exit code and its detections."""

    def run(*arguments, out=tmp_path / "out"):
        defaults = ["--model", "yolov4-tiny", "--weights", small_weights, "--size", "96", "--backend", "reference"]
        with pytest.raises(SystemExit) as stop:
            main(["detect", *map(str, [*defaults, "--out", out, *arguments])])
        written = out / "detections.json"
        return stop.value.code, json.loads(written.read_text()) if written.exists() else None

    return run

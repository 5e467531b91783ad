import json
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch
from PIL import Image
from ttport.common.errors import InputError
from ttport.common.settings import Settings
from ttport.yolov4 import evaluate
from ttport.yolov4.media.samples import bundled


@pytest.fixture
def dataset(run_detect, tmp_path):
    """COCO's layout, labelled by the small network itself, with gaps between the category ids as COCO has."""
    folder = tmp_path / "coco"
    (folder / "val").mkdir(parents=True)
    (folder / "annotations").mkdir()
    names = ["chelsea.png", "coffee.png", "astronaut.png"]
    for name in names:
        Image.open(bundled(name)).reduce(2).save(folder / "val" / name)
    _, found = run_detect(folder / "val", "--threshold", "0.1", "--no-draw")
    images = {str(folder / "val" / name): 7 * index for index, name in enumerate(names)}
    categories = {"class 2": 90, "class 0": 1, "class 1": 13}
    truth = {
        "images": [{"id": image, "file_name": name} for name, image in zip(names, images.values(), strict=True)],
        "categories": [{"id": category, "name": name} for name, category in categories.items()],
        "annotations": [
            {"id": index, "image_id": images[d["file"]], "category_id": categories[d["label"]], "bbox": d["bbox"]}
            for index, d in enumerate(found, 1)
        ],
    }
    (folder / "annotations" / "instances_val.json").write_text(json.dumps(truth))
    return folder


def run(dataset, weights):
    return evaluate.evaluate("yolov4-tiny", dataset, str(weights), (96, 96), 2, Settings(backend="reference"))


def test_a_network_agrees_with_its_own_labels(dataset, small_weights):
    result = run(dataset, small_weights)
    assert result["images"] == 3
    assert result["device"] == result["reference"] == pytest.approx({"map": 1, "map50": 1}, abs=0.02)


def test_the_device_is_scored_apart(dataset, small_weights, monkeypatch):
    def shifted(network, **_):
        stream = torch.no_grad()(lambda x: [(centres + 200, *rest) for centres, *rest in network(x)])
        return nullcontext(SimpleNamespace(backend="card", stream=lambda frames: (stream(x) for (x,) in frames)))

    monkeypatch.setattr(evaluate, "TtYolov4", shifted)
    result = run(dataset, small_weights)
    assert result["device"]["map50"] < 0.5 and result["reference"]["map50"] > 0.98


def test_bad_datasets(dataset, small_weights):
    with pytest.raises(InputError, match="must be a COCO annotation file"):
        run(dataset / "val", small_weights)
    (dataset / "val" / "coffee.png").unlink()
    with pytest.raises(InputError, match=r"lacks 1 of the images.*coffee\.png"):
        run(dataset, small_weights)
    (dataset / "annotations" / "instances_val.json").write_text("[]")
    with pytest.raises(InputError, match="is not a COCO annotation file"):
        run(dataset, small_weights)

"""`ttport eval` of a detector, and the result formats of `ttport detect`."""

import json
import shutil
from pathlib import Path

import pytest
import ttport
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from ttport.cli.main import main
from ttport.common.errors import InputError
from ttport.common.port import Ported
from ttport.common.settings import Settings
from ttport.yolov4.detector import Options
from ttport.yolov4.evaluate import evaluate
from ttport.yolov4.media.samples import bundled

PHOTOS = ["chelsea.jpg", "coffee.jpg", "astronaut.jpg"]
NAMES = ["bolt", "nut", "wing nut"]
IDS = [1, 13, 90]


@pytest.fixture(scope="module")
def original(own_weights, tmp_path_factory):
    """COCO's layout. The labels are every other box of the model itself, so that a score is neither 0 nor 1."""
    folder = tmp_path_factory.mktemp("coco")
    (folder / "val").mkdir()
    truth = {"info": {}, "images": [], "annotations": []}
    truth["categories"] = [{"id": number, "name": name} for number, name in zip(IDS, NAMES, strict=True)]
    with ttport.detector(weights=own_weights, backend="reference", threshold=0.12) as detect:
        for number, name in enumerate(PHOTOS):
            (photo := Image.open(bundled(name)).reduce(2)).save(folder / "val" / name)
            truth["images"].append({"id": 7 * number, "file_name": name, "width": photo.width, "height": photo.height})
            for d in detect(folder / "val" / name)[::2]:
                box = {"image_id": 7 * number, "category_id": IDS[d.category], "bbox": d.bbox, "area": 1, "iscrowd": 0}
                truth["annotations"].append({"id": len(truth["annotations"]) + 1, **box})
    (folder / "instances_val.json").write_text(json.dumps(truth))
    return folder


@pytest.fixture
def dataset(original, tmp_path):
    return shutil.copytree(original, tmp_path / "set")


@pytest.fixture(scope="module")
def score(own_weights):
    def run(path, backend="reference", **options):
        return evaluate(path, Options(**{"weights": own_weights, "threshold": 0.1} | options), Settings(backend))

    return run


@pytest.fixture(scope="module")
def clean(original, score):
    result = score(original)
    assert 0.2 < result["device"]["map"] < 0.9
    return result


def rewrite(dataset, *changes):
    truth = json.loads((dataset / "instances_val.json").read_text())
    for change in changes:
        change(truth)
    (dataset / "instances_val.json").write_text(json.dumps(truth), "utf-8-sig")


def each(table, key, change):
    return lambda truth: [row.update({key: change(row[key])}) for row in truth[table]]


def ids(table, reference, change):
    return each(table, "id", change), each("annotations", reference, change)


def test_the_score_is_that_of_detects_boxes(dataset, own_weights, run_own, tmp_path, capsys):
    weights = shutil.copy(own_weights, tmp_path / "alone.weights")
    options = ["--weights", weights, "--cfg", own_weights.with_name("own.cfg"), "--threshold", 0.1, "--iou", 0.6]
    options += ["--names", own_weights.with_name("obj.names"), "--size", "56x72", "--nms", "diounms", "--batch", 2]
    assert run_own(dataset / "val", *options, "--annotations", dataset / "instances_val.json")[0] == 0
    truth = COCO(dataset / "instances_val.json")
    scorer = COCOeval(truth, truth.loadRes(str(tmp_path / "out" / "coco_results.json")), "bbox")
    for step in (scorer.evaluate, scorer.accumulate, scorer.summarize, capsys.readouterr):
        step()
    for extra in (["--json"], []):
        with pytest.raises(SystemExit, match="0"):
            main(["eval", *map(str, ["yolov4", dataset, "--backend", "reference", *options, *extra])])
    as_json, *table = capsys.readouterr().out.splitlines()
    result = json.loads(as_json)
    assert scorer.stats[1] > 0.05
    assert list(result["device"].values()) == pytest.approx(scorer.stats[:2], abs=1e-3)
    assert [(row["name"], row["boxes"], row["device"]["map"]) for row in result["classes"]] == [
        (
            name,
            len(truth.getAnnIds(catIds=[number])),
            pytest.approx(scorer.eval["precision"][:, :, k, 0, 2].mean(), abs=1e-3),
        )
        for k, (name, number) in enumerate(zip(NAMES, IDS, strict=True))
    ]
    assert table[-2].startswith("wing nut") and f"{100 * result['device']['map50']:.2f}" in table[-1]


AS_TOOLS_WRITE = {
    "categories in another order": ids("categories", "category_id", lambda number: 100 - number),
    "annotation ids that repeat": [each("annotations", "id", lambda number: number % 3)],
    "annotation ids from 0": [each("annotations", "id", lambda number: number - 1)],
    "image ids as text": ids("images", "image_id", "img_{}".format),
    "category ids as text": ids("categories", "category_id", "c{}".format),
    "ids as text in one place": [each("annotations", "image_id", str), each("categories", "id", str)],
    "numbers as text": [each("annotations", "bbox", lambda box: list(map(str, box)))],
    "no area": [each("annotations", "area", lambda _: None), each("annotations", "iscrowd", lambda _: None)],
    "other spellings": [each("categories", "name", lambda name: name.title().replace(" ", "_"))],
    "an empty parent": [
        lambda truth: truth["categories"].extend([{"id": 0, "name": "parts"}, {"id": 99, "name": "nut"}])
    ],
    "paths of another machine": [each("images", "file_name", "C:\\Users\\me\\{}".format)],
}


@pytest.mark.parametrize("name", AS_TOOLS_WRITE)
def test_annotations_as_tools_write_them(name, dataset, score, clean):
    rewrite(dataset, *AS_TOOLS_WRITE[name])
    assert score(dataset) == clean


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (each("categories", "name", lambda name: name.replace("bolt", "bolts")), "'bolts'.*Did you mean 'bolt'"),
        (each("images", "id", lambda _: 0), "two images with the id 0"),
        (each("annotations", "image_id", lambda _: 5), r"annotations\[0\] has the unknown image_id 5"),
        (each("annotations", "bbox", lambda _: [1, 1, -4, 4]), r"annotations\[0\].bbox\[2\]: .*greater than or equal"),
        (each("images", "file_name", lambda name: name.replace("coffee", "tea")), r"lacks 1 of the images.*tea\.jpg"),
        (lambda truth: truth["annotations"].clear(), "has no labelled boxes"),
        (dict.clear, "is not a COCO annotation file: images"),
    ],
)
def test_bad_annotations(change, message, dataset, score):
    rewrite(dataset, change)
    with pytest.raises(InputError, match=message):
        score(dataset)


def test_chosen_classes_are_scored_alone(dataset, score, clean):
    rewrite(dataset, each("categories", "name", lambda name: name.replace("bolt", "washer")))
    result = score(dataset, classes=["nut"])
    assert [row["name"] for row in result["classes"]] == ["nut"]
    assert result["device"] == pytest.approx(clean["classes"][1]["device"])


def test_a_model_without_names_goes_by_order_and_says_so(original, own_weights, score, clean, tmp_path, said):
    for path in (own_weights, own_weights.with_name("own.cfg")):
        shutil.copy(path, tmp_path)
    assert score(original, weights=tmp_path / own_weights.name)["classes"] == clean["classes"]
    assert "taken to be bolt, nut, wing nut" in said[-1]


def test_boxes_for_another_size_get_a_warning(dataset, score, said):
    rewrite(dataset, each("images", "width", lambda width: 2 * width))
    score(dataset)
    assert "is 256x256 when upright, but its boxes are for 512x256" in said[-1]


def test_the_device_is_scored_apart(original, score, clean, monkeypatch):
    def shifted(self, frames):
        return ([(centres + 20, *rest) for centres, *rest in self.module(x)] for (x,) in frames)

    monkeypatch.setattr(Ported, "stream", shifted)
    monkeypatch.setattr(Ported, "__enter__", lambda self: self)
    result = score(original, "emulator")
    assert result["device"]["map50"] < 0.1 and result["reference"] == clean["reference"]


def write_labels(dataset, folder, order=(0, 1, 2)):
    """The same labels as darknet's text, with its classes in this order."""
    truth = json.loads((dataset / "instances_val.json").read_text())
    (dataset / "instances_val.json").unlink()
    folder.mkdir(parents=True, exist_ok=True)
    for image in truth["images"]:
        text, columns, rows = "", image["width"], image["height"]
        for box in (box for box in truth["annotations"] if box["image_id"] == image["id"]):
            left, top, width, height = box["bbox"]
            fractions = ((left + width / 2) / columns, (top + height / 2) / rows, width / columns, height / rows)
            text += f"{order.index(IDS.index(box['category_id']))}\t{' '.join(map(str, fractions))} \r\n"
        (folder / Path(image["file_name"]).with_suffix(".txt")).write_bytes(f"{text}\r\n".encode("utf-8-sig"))


def test_darknet_labels_in_each_layout(dataset, score, clean):
    write_labels(dataset, dataset / "val")
    assert score(dataset) == clean
    (dataset / "data").mkdir()
    (dataset / "data/valid.txt").write_text("".join(f"val\\{name}\n" for name in PHOTOS))
    (dataset / "data/obj.names").write_text("\n".join(NAMES))
    (dataset / "data/obj.data").write_text("classes = 3\nvalid = data/valid.txt\nnames=data/obj.names\n")
    assert score(dataset / "data/valid.txt") == score(dataset / "data/obj.data") == clean


def test_darknet_labels_with_their_own_order_of_classes(dataset, score, clean):
    write_labels(dataset, dataset / "labels/val", order=(2, 0, 1))
    (dataset / "labels/val/classes.txt").write_text("wing nut\nbolt\nnut\n")
    (dataset / "images").mkdir()
    (dataset / "val").rename(dataset / "images/val")
    assert score(dataset) == score(dataset / "images/val") == clean


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("0 0,5 0,5 0,1 0,1", "line 2: expected `class x y width height`"),
        ("0 .5 .5 .1 .1 .9", "line 2: expected"),
        ("0 120 80 30 30", "line 2: .* must be fractions"),
        ("0 nan .5 .1 .1", "line 2: .* must be fractions"),
        ("-1 .5 .5 .1 .1", "line 2: the class must be a whole number"),
        ("3 .5 .5 .1 .1", "have a class past the model's"),
    ],
)
def test_bad_darknet_labels(line, message, dataset, score):
    with pytest.raises(InputError, match="must be a COCO annotation file, a folder with one, or images with darknet"):
        score(dataset / "val")
    (dataset / "val/coffee.txt").write_text(f"0 .5 .5 .1 .1\n{line}\n")
    with pytest.raises(InputError, match=f"coffee.*{message}"):
        score(dataset / "val")


def test_yolo_results_read_back_as_labels(dataset, run_own, score):
    assert run_own(dataset / "val", "--format", "yolo", "--threshold", 0.15, "--no-draw", out=dataset)[0] == 0
    shutil.copytree(dataset / "yolo", dataset / "val", dirs_exist_ok=True)
    assert score(dataset / "val")["device"] == {"map": pytest.approx(1), "map50": pytest.approx(1)}


@pytest.mark.parametrize("kind", ["coco", "yolo"])
def test_results_that_would_collide_are_refused(kind, dataset, run_own, capsys):
    shutil.copy(dataset / "val/coffee.jpg", dataset / "val/coffee.jpeg")
    assert run_own(dataset / "val", "--format", kind) == (2, None)
    assert "coffee.jpg would share" in capsys.readouterr().err


def test_coco_results_have_cocos_own_ids(shared_data, tiny_weights, run_own, tmp_path):
    photos = sorted((shared_data / "coco/val2017").iterdir())[:3]
    results = []
    for option in (["--format", "coco"], ["--annotations", shared_data / "coco/instances_val2017.json"]):
        assert (
            run_own(*photos, "--weights", tiny_weights, "--size", 160, "--threshold", 0, "--no-draw", *option)[0] == 0
        )
        results.append(json.loads((tmp_path / "out/coco_results.json").read_text()))
    assert results[0] == results[1] and len({row["category_id"] for row in results[0]}) > 60

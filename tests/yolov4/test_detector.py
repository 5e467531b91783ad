"""`ttport.detector`, and the demo."""

import json

import numpy as np
import pytest
import ttport
from PIL import ExifTags, Image
from ttport.cli.main import main
from ttport.yolov4 import demo, weights
from ttport.yolov4.media.samples import bundled

PATH = bundled("coffee.jpg")


@pytest.fixture(scope="module")
def detect(own_weights):
    with ttport.detector(weights=own_weights, backend="reference") as detector:
        yield detector


def test_it_finds_what_the_command_finds(detect, run_own):
    found = detect(PATH)
    assert found and [(d.label, d.score, d.bbox) for d in found] == [
        (d["label"], pytest.approx(d["score"], abs=1e-4), pytest.approx(d["bbox"], abs=0.06)) for d in run_own(PATH)[1]
    ]


def test_every_form_of_a_photo_gives_the_same(detect):
    image = Image.open(PATH)
    turned = image.rotate(90, expand=True)
    turned.getexif()[ExifTags.Base.Orientation] = 6
    from_opencv = np.array(image)[..., ::-1].copy()[..., ::-1]
    forms = [str(PATH), image, turned, np.asarray(image), from_opencv, np.array(image.convert("RGBA"))]
    assert list(detect.stream(forms)) == [detect(PATH)] * len(forms)
    grey = image.convert("L")
    assert detect(np.array(grey)) == detect(np.array(grey)[..., None]) == detect(grey.convert("RGB"))


def test_a_buffer_may_be_reused(detect):
    photos = [np.array(Image.open(bundled(name)).resize((64, 48))) for name in ("coffee.jpg", "rocket.jpg")] * 2

    def camera(buffer):
        for photo in photos:
            buffer[:] = photo
            yield buffer

    assert list(detect.stream(camera(photos[0].copy()))) == list(map(detect, photos))


@pytest.mark.parametrize(
    "photo", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros((0, 8), np.uint8), None]
)
def test_what_is_no_photo(photo, detect):
    with pytest.raises(ttport.InputError, match="must be a path, a PIL image, or uint8 pixels"):
        detect(photo)


@pytest.mark.parametrize("classes", ["Wing_Nut", 2, ["2"]])
def test_classes_filter(classes, detect, own_weights):
    with ttport.detector(weights=own_weights, backend="reference", classes=classes) as filtered:
        assert [] != filtered(PATH) == [d for d in detect(PATH) if d.label == "wing nut"] != detect(PATH)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"classes": ["blot"]}, "no class 'blot'. Did you mean 'bolt'"),
        ({"classes": [3]}, "numbers end at 2"),
        ({"threshold": 25}, "between 0 and 1"),
        ({"size": 50}, "multiples of 8, such as 48x48"),
        ({"nms": "soft"}, "Choose from: default"),
        ({"model": "yolov3"}, "give its .cfg file"),
    ],
)
def test_bad_options(options, message, own_weights):
    with pytest.raises(ttport.InputError, match=message):
        ttport.detector(weights=own_weights, **options)


def run_demo(out):
    with pytest.raises(SystemExit) as stop:
        main(["detect", "--backend", "reference", "--out", str(out)])
    assert stop.value.code == 0
    return json.loads((out / "detections.json").read_text())


def test_the_demo_finds_what_its_photos_show(tiny_weights, tmp_path, monkeypatch, capsys):
    for module in (demo, weights):
        monkeypatch.setattr(module, "published", {"yolov4-tiny": tiny_weights}.get)
    assert {"person", "cat", "cup"} <= {d["label"] for d in run_demo(tmp_path)}
    assert Image.open(capsys.readouterr().out.rpartition("Look at ")[2].strip()).size == (512, 512)


def test_the_demo_says_when_it_has_no_trained_weights(tmp_path, monkeypatch, capsys):
    def unreachable(name):
        raise ttport.InputError(f"Cannot download {name}.")

    monkeypatch.setattr(demo, "published", unreachable)
    assert {d["weights"] for d in run_demo(tmp_path)} == {"synthetic"}
    assert "Cannot download yolov4-tiny. Until then this demo runs on synthetic weights" in capsys.readouterr().err

import errno
import json
import shutil

import pytest
import torch
from PIL import Image
from torch.utils._pytree import tree_map
from ttport.common.port import Ported
from ttport.yolov4.media.samples import bundled


@pytest.fixture
def photos(tmp_path):
    """Three different photos with one stem, and a stray file."""
    for name, source in {"a/x.png": "chelsea.jpg", "a/x.jpg": "rocket.jpg", "b/x.png": "coffee.jpg"}.items():
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(bundled(source)).reduce(3).save(tmp_path / "in" / name)
    (tmp_path / "in" / "notes.txt").touch()
    return tmp_path / "in"


def files(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def test_dog_gives_darknets_published_detections(run_detect, tiny_weights):
    published = [
        ("dog", 0.84, (137, 206, 181, 332)),
        ("truck", 0.79, (464, 80, 242, 91)),
        ("bicycle", 0.60, (71, 100, 506, 379)),
        ("car", 0.46, (473, 82, 225, 92)),
    ]
    code, found = run_detect(tiny_weights.with_name("dog.jpg"), "--weights", tiny_weights, "--size", "416")
    assert code == 0
    assert [(d["label"], d["score"], d["bbox"]) for d in found] == [
        (label, pytest.approx(score, abs=0.03), pytest.approx(bbox, abs=2)) for label, score, bbox in published
    ]


def test_equal_stems_keep_their_own_drawings(run_detect, photos, tmp_path):
    code, found = run_detect(photos, "--threshold", "0.05")
    assert code == 0
    drawn = ["a/x_detected.jpg", "a/x_detected.png", "b/x_detected.png"]
    assert files(tmp_path / "out") == [*drawn, "detections.json", "summary.json"]
    assert {d["file"] for d in found} == {str(photos / name.replace("_detected", "")) for name in drawn}
    before, after = Image.open(photos / "b/x.png"), Image.open(tmp_path / "out" / drawn[2])
    assert before.size == after.size and before.tobytes() != after.tobytes()


def test_batches_change_nothing(run_detect, photos):
    single, batched = (run_detect(photos, "--threshold", "0.1", "--batch", batch)[1] for batch in (1, 2))
    assert single and [d["file"] for d in single] == [d["file"] for d in batched]
    assert [d["bbox"] for d in batched] == [pytest.approx(d["bbox"], abs=0.11) for d in single]


def test_bad_inputs_do_not_stop_the_others(run_detect, photos, tmp_path, capsys):
    (photos / "a" / "broken.jpg").write_text("no")
    (tmp_path / "bare").mkdir()
    assert run_detect(photos, tmp_path / "gone.png", tmp_path / "bare")[0] == 2
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["photos"], len(summary["errors"]), summary["backend"]) == (3, 3, "reference")
    errors = capsys.readouterr().err
    assert "broken.jpg is not a photo" in errors and "gone.png: no such" in errors and "bare has no photos" in errors


def test_an_input_is_never_replaced(run_detect, photos, capsys):
    precious = shutil.copy(photos / "b/x.png", photos / "a/x_detected.png")
    assert run_detect(photos, out=photos) == (2, None)
    assert "would replace the input" in capsys.readouterr().err
    assert precious.read_bytes() == (photos / "b/x.png").read_bytes()


def test_a_second_run_ignores_the_first_ones_output(run_detect, photos):
    first = run_detect(photos, "--threshold", "0.1", out=photos / "out")
    assert first[1] and run_detect(photos, "--threshold", "0.1", out=photos / "out") == first


@pytest.mark.parametrize(("fault", "code"), [(OSError(errno.ENOSPC, "No space"), 2), (KeyboardInterrupt(), 130)])
def test_faults_leave_nothing_half_written(fault, code, run_detect, photos, tmp_path, monkeypatch):
    def fail(image, path, **_):
        path.write_bytes(b"half")
        raise fault

    monkeypatch.setattr(Image.Image, "save", fail)
    assert run_detect(photos) == (code, None)
    assert files(tmp_path / "out") == []


def test_a_wrong_device_is_not_trusted(run_detect, photos, tmp_path, monkeypatch):
    def upside_down(self, frames):
        logits = (torch.no_grad()(self.module.logits)(x) for (x,) in frames)
        return (self.module.decode(*(y.flip(2) for y in heads)) for heads in logits)

    monkeypatch.setattr(Ported, "stream", upside_down)
    monkeypatch.setattr(Ported, "__enter__", lambda self: self)
    assert run_detect(photos, "--backend", "emulator") == (1, None)
    assert files(tmp_path / "out") == []


def test_synthetic_results_say_so(run_detect, photos, tmp_path, capsys):
    _, found = run_detect(photos, "--weights", "synthetic", "--threshold", "0.1")
    assert {d["weights"] for d in found} == {"synthetic"}
    assert "synthetic" in capsys.readouterr().out
    assert "synthetic" in json.loads((tmp_path / "out" / "summary.json").read_text())["weights"]


def test_class_names_as_windows_saves_them(run_detect, photos, tmp_path):
    (tmp_path / "own.names").write_bytes("\ufeffcafé \r\ntraffic\u00a0light\r\n\r\n犬\r\n\r\n".encode())
    _, found = run_detect(photos, "--names", tmp_path / "own.names", "--threshold", "0.02")
    assert {d["label"] for d in found} == {"café", "traffic light", "犬"}


@pytest.mark.parametrize(
    ("text", "message"), [(b"a\nb\n", "has 2 names"), ("a\nb\nc".encode("utf-16"), "is not UTF-8")]
)
def test_bad_class_names(text, message, run_detect, photos, tmp_path, capsys):
    (tmp_path / "own.names").write_bytes(text)
    assert run_detect(photos, "--names", tmp_path / "own.names") == (2, None)
    assert f"own.names {message}" in capsys.readouterr().err


def test_a_device_that_spares_only_the_first_photo_is_caught(run_detect, tmp_path, monkeypatch, capsys):
    stream = Ported.stream

    def spoilt(self, frames):
        for number, outputs in enumerate(stream(self, frames)):
            yield tree_map(torch.zeros_like, outputs) if number else outputs

    monkeypatch.setattr(Ported, "stream", spoilt)
    photos = [bundled(name) for name in ("astronaut.jpg", "coffee.jpg", "rocket.jpg")]
    assert run_detect(*photos, "--backend", "emulator") == (1, None)
    assert "disagrees with the float32 reference on" in (message := capsys.readouterr().err) and "coffee.jpg" in message

import json
import signal
import socket
import subprocess
import sys
import threading
import weakref
from fractions import Fraction
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from time import sleep

import av
import numpy as np
import pytest
import ttport
from PIL import Image
from ttport.common.errors import DeviceError, InputError
from ttport.common.port import Ported
from ttport.yolov4 import detect
from ttport.yolov4.media.samples import bundled
from ttport.yolov4.media.sources import Source
from ttport.yolov4.media.video import read_video

PHOTO = np.array(Image.open(bundled("coffee.jpg")).reduce(2))
STEADY = range(0, 1200, 40)  # milliseconds


def scene(number, size=(64, 96)):
    return np.roll(PHOTO, -3 * number, 1)[60 : 60 + size[0], 90 : 90 + size[1]].copy()


def film(path, times=STEADY, codec="libx264", size=(64, 96), prepare=None, sound=0, pixels="yuv420p", **options):
    with av.open(f"file:{path}", "w", options=options) as container:
        stream = container.add_stream(codec, 25)
        context = stream.codec_context
        (context.height, context.width), context.pix_fmt, context.time_base = size, pixels, Fraction(1, 1000)
        if prepare:
            prepare(stream)
        audio = container.add_stream("aac", 8000) if sound else None
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_ndarray(scene(number, size), "rgb24")
            frame.pts, frame.time_base = time, Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = av.AudioFrame.from_ndarray(np.zeros((2, 8000 * sound), np.float32), "fltp", "stereo")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio.encode(silence), *audio.encode()])
    return path


def frames_of(path):
    return list(read_video(Source.named(path)))


def played(path):
    """Times and pixels, read without ttport."""
    with av.open(f"file:{path}") as container:
        return [(frame.time, frame.to_ndarray(format="rgb24")) for frame in container.decode(video=0)]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def distance(a, b):
    return np.abs(a.astype(int) - b).mean()


def test_each_frame_gets_the_detections_of_its_pixels(run_own, own_weights, tmp_path):
    clip = film(tmp_path / "12:30 clip.mp4", STEADY[:7])
    code, flat = run_own(clip, "--batch", 3)
    per_frame = lines(tmp_path / "out" / "12:30 clip.mp4.jsonl")
    with ttport.detector(weights=own_weights, backend="reference") as detector:
        expected = [detector(pixels) for _, pixels in played(clip)]
        assert [frame.detections for frame in detector.video(clip)] == expected
    assert code == 0 and len({tuple(found) for found in expected}) == 7
    assert [[(d["label"], d["bbox"]) for d in frame["detections"]] for frame in per_frame] == [
        [(d.label, pytest.approx(d.bbox, abs=0.06)) for d in found] for found in expected
    ]
    assert flat == [
        {"file": str(clip), "frame": number, "time": pytest.approx(number / 25), **each}
        for number, frame in enumerate(per_frame)
        for each in frame["detections"]
    ]
    drawn = played(tmp_path / "out" / "12:30 clip_detected.mp4")
    assert all(distance(after, before) > 5 for (_, after), (_, before) in zip(drawn, played(clip), strict=True))


@pytest.mark.parametrize(
    ("name", "times", "options", "written"),
    [
        ("uneven.mp4", [0, 20, 100, 110, 900, 933], {}, "uneven_detected.mp4"),
        ("late.mkv", [5000, 5040, 5300, 5301], {}, "late_detected.mkv"),
        ("long sound.mkv", STEADY[:5], {"sound": 2}, "long sound_detected.mkv"),
        ("odd.webm", STEADY[:5], {"codec": "libvpx-vp9", "size": (63, 95)}, "odd_detected.webm.mp4"),
        ("b-frames.AVI", STEADY[:12], {}, "b-frames_detected.AVI.mp4"),
        ("raw.h264", STEADY[:12], {}, "raw_detected.h264.mp4"),
        ("deep.mov", STEADY[:5], {"pixels": "yuv420p10le"}, "deep_detected.mov"),
    ],
)
def test_times_and_colours_are_kept(name, times, options, written, run_own, tmp_path):
    assert run_own(film(tmp_path / name, times, **options), "--threshold", 1) == (0, [])
    expected = pytest.approx([(time - times[0]) / 1000 for time in times], abs=1e-6)
    assert [frame["time"] for frame in lines(tmp_path / "out" / f"{name}.jsonl")] == expected
    drawn = played(tmp_path / "out" / written)
    assert [time for time, _ in drawn] == expected
    assert max(distance(pixels, scene(n, pixels.shape[:2])) for n, (_, pixels) in enumerate(drawn)) < 7


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("quarters", [0, 1, 2, 3])
def test_a_turned_video_is_upright(quarters, mirrored, run_own, tmp_path):
    def turn(stream):
        stream.set_display_rotation(90 * quarters, hflip=mirrored)  # anticlockwise, and then mirrored
        stream.codec_context.sample_aspect_ratio = Fraction(4, 3)

    clip = film(tmp_path / "phone.mov", STEADY[:2], prepare=turn)
    upright = np.rot90(played(clip)[0][1], quarters)[:, :: -1 if mirrored else 1]
    assert np.array_equal(frames_of(clip)[0].pixels, upright)
    run_own(clip, "--threshold", 1)
    drawn = frames_of(tmp_path / "out" / "phone_detected.mov")[0]
    assert distance(drawn.pixels, upright) < 7
    assert drawn.pixel_shape == Fraction(4, 3) ** (-1 if quarters % 2 else 1)


@pytest.mark.parametrize(("name", "options"), [("a.mp4", {"movflags": "faststart"}), ("a.mkv", {}), ("a.avi", {})])
def test_a_cut_video_keeps_what_it_has(name, options, run_own, tmp_path, capsys):
    clip = film(tmp_path / name, codec="mjpeg", pixels="yuvj420p", **options)
    clip.write_bytes(clip.read_bytes()[: clip.stat().st_size // 2])
    assert run_own(clip, "--batch", 4)[0] == 2
    count = len(lines(tmp_path / "out" / f"{name}.jsonl"))
    assert 10 < count < 20 and len(played(next(tmp_path.glob("out/a_detected.*")))) == count
    assert f"{name} is cut short: it ends after {count} frames" in capsys.readouterr().err


def test_python_gets_every_frame_before_the_cut(own_weights, tmp_path):
    clip = film(tmp_path / "a.mp4", movflags="faststart")
    clip.write_bytes(clip.read_bytes()[:-5])
    numbers = []
    with ttport.detector(weights=own_weights, backend="reference", batch=4) as detector:
        with pytest.raises(InputError, match="damaged or cut short"):
            numbers.extend(frame.number for frame in detector.video(clip))
        assert numbers == list(range(len(STEADY) - 1))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[: len(data) // 2], "is cut short: it lacks the index"),
        (lambda data: data.replace(b"avc1", b"qqqq"), "is in a video codec that FFmpeg cannot decode"),
        (lambda data: b"", "is empty"),
        (lambda data: b"<html>", "is not a video"),
    ],
)
def test_an_unreadable_video_does_not_stop_the_others(spoil, message, run_own, tmp_path, capsys):
    bad, good = film(tmp_path / "bad.mp4", STEADY[:3]), film(tmp_path / "good.mp4", STEADY[:3])
    bad.write_bytes(spoil(bad.read_bytes()))
    assert run_own(tmp_path, tmp_path / "gone.mkv", "--no-draw")[0] == 2
    errors = capsys.readouterr().err
    assert f"bad.mp4 {message}" in errors and "gone.mkv: no such file" in errors
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        "detections.json",
        f"{good.name}.jsonl",
        "summary.json",
    ]


def test_frames_do_not_pile_up(run_own, tmp_path, monkeypatch):
    alive, counts = weakref.WeakValueDictionary(), []

    def watched(source):
        for frame in read_video(source):
            alive[frame.number] = frame.pixels
            counts.append(len(alive))
            yield frame

    monkeypatch.setattr(detect, "read_video", watched)
    assert run_own(film(tmp_path / "long.mp4", range(0, 4000, 40)))[0] == 0
    assert len(counts) == 100 and max(counts) <= 16


def assert_whole(out, at_least):
    (listing,), (video,) = out.glob("*.jsonl"), out.glob("*_detected.mp4")
    summary, per_frame = json.loads((out / "summary.json").read_text()), lines(listing)
    assert len(played(video)) == len(per_frame) == summary["frames"] >= at_least
    assert len(json.loads((out / "detections.json").read_text())) == sum(len(f["detections"]) for f in per_frame)
    assert not list(out.glob(".*"))
    return summary


@pytest.mark.parametrize(
    ("fault", "code"),
    [
        (partial(signal.raise_signal, signal.SIGINT), 130),
        (partial(signal.raise_signal, signal.SIGTERM), 130),
        (lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)], 130),
        (lambda: (_ for _ in ()).throw(DeviceError("The card hung.")), 1),
    ],
    ids=["Ctrl-C", "SIGTERM", "Ctrl-C twice", "device"],
)
def test_a_run_that_is_stopped_leaves_whole_files(fault, code, run_own, tmp_path, monkeypatch):
    stream = Ported.stream

    def stopped(self, frames):
        for number, outputs in enumerate(stream(self, frames)):
            if number == 8:
                fault()
            yield outputs

    monkeypatch.setattr(Ported, "stream", stopped)
    handler = signal.getsignal(signal.SIGINT)
    assert run_own(film(tmp_path / "a.mp4"))[0] == code
    summary = assert_whole(tmp_path / "out", at_least=8)
    assert summary["frames"] < 15 and summary["interrupted"] == (code == 130)
    assert signal.getsignal(signal.SIGINT) is handler


@pytest.mark.slow
def test_ctrl_c_on_an_endless_camera(own_weights, tmp_path):
    data = film(tmp_path / "loop.ts").read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(120)
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
        command = ["detect", address, "--weights", own_weights, "--backend", "reference", "--out", tmp_path / "out"]
        program = "from ttport.cli.main import main; main()"
        with subprocess.Popen([sys.executable, "-c", program, *map(str, command)]) as process:
            camera, _ = server.accept()
            with camera:
                while not any(path.stat().st_size > 200_000 for path in tmp_path.glob("out/.*.jsonl")):
                    camera.sendall(data)
                    sleep(0.2)
                process.send_signal(signal.SIGINT)
                assert process.wait(60) == 130
    assert_whole(tmp_path / "out", at_least=31)
    times = [frame["time"] for frame in lines(next(tmp_path.glob("out/*.jsonl")))]
    assert times == sorted(set(times))  # though the camera's clock starts again and again


def test_a_stream_is_read_and_its_password_is_not_kept(run_own, tmp_path, capsys):
    film(tmp_path / "live.ts")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        place = f"127.0.0.1:{server.server_port}"
        urls = [f"http://me:s3cr@t@{place}/{name}?key=s3cr" for name in ("live.ts", "gone.ts")]
        code, found = run_own(*urls, "--frames", 5)
        server.shutdown()
    summary = assert_whole(tmp_path / "out", at_least=5)
    assert (code, summary["frames"], {d["file"] for d in found}) == (2, 5, {f"http://{place}/live.ts"})
    assert summary["errors"] == [f"Cannot open http://{place}/gone.ts: Server returned 404 Not Found."]
    assert "s3cr" not in capsys.readouterr().out + str(list((tmp_path / "out").iterdir()))


def test_a_device_file_that_is_no_camera(run_own, capsys):
    assert run_own("/dev/null") == (2, None)
    assert "Cannot open /dev/null: " in capsys.readouterr().err

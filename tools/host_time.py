"""The host's time for each frame of a 1280x720 video, with a device that takes none.

    python tools/host_time.py [--weights yolov4-tiny.weights] [--frames 3000]

The device is replaced by a replay of the float32 network's outputs for the same frames, so everything else runs as it
does beside a card, the spot checks too. Each run has a process of its own, whose peak memory is its own.
"""

import argparse
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import av
import numpy as np
import torch
import ttport
from PIL import Image
from replaying import now, print_run, replaying
from torch.utils._pytree import tree_map
from ttport.cli.main import main as command
from ttport.yolov4.media.recording import recording
from ttport.yolov4.media.samples import bundled
from ttport.yolov4.media.sources import Source
from ttport.yolov4.media.video import read_video
from ttport.yolov4.results.drawing import draw
from ttport.yolov4.results.lists import json_lines, record

_MODEL = "yolov4-tiny"
_LOOP = 60  # frames, after which the video repeats
_WARM_UP = 2  # frames, which are always checked against float32


def film(path: Path, frames: int) -> Path:
    """A pan over a photo, in H.264 at 4 Mbit/s and 30 frames a second."""
    photo = np.array(Image.open(bundled("coffee.jpg")).resize((1440, 960)))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, options={"preset": "veryfast"})
        codec = stream.codec_context
        codec.width, codec.height, codec.bit_rate = 1280, 720, 4_000_000
        for number in range(frames):
            shift = 2 * (number % _LOOP)
            pixels = photo[shift : shift + 720, shift : shift + 1280].copy()
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())
    return path


def stages(video: Path, weights: str | None, folder: Path) -> list[Any]:
    """Prints each stage's CPU time. Gives the network's outputs for the video."""
    detect = ttport.detector(_MODEL, weights, "reference")

    def timed(stage: str, work: Callable[[], object], rounds: int = 5) -> None:
        start = time.process_time()
        for _ in range(rounds):
            work()
        print(f"{stage}: {1e3 * (time.process_time() - start) / rounds / _LOOP:.2f} ms")

    frames = list(read_video(Source.named(video)))
    with torch.no_grad():
        outputs = [detect.network(detect.framing.frame(frame.pixels)[None]) for frame in frames]
    singles = list(zip(tree_map(lambda x: x[0], outputs), (frame.pixels for frame in frames), strict=True))
    found = [detect.select(*single) for single in singles]

    def lists() -> None:
        with json_lines(folder / "frames.jsonl") as append:
            append({"detections": list(map(record, each))} for each in found)

    def drawings() -> None:
        for frame, each in zip(frames, found, strict=True):
            draw(photo := Image.fromarray(frame.pixels), each)
            np.asarray(photo)

    def encode() -> None:
        with recording(folder / "drawn.mp4") as append:
            for frame in frames:
                append(frame, partial(np.asarray, frame.pixels))

    timed("Decode to RGB", lambda: sum(1 for _ in read_video(Source.named(video))))
    timed("Resize and scale", lambda: sum(len(detect.framing.frame(frame.pixels)) for frame in frames))
    timed(f"Threshold and NMS, {sum(map(len, found)) / _LOOP:.1f} boxes", lambda: [detect.select(*s) for s in singles])
    timed("JSON", lists)
    timed("Draw", drawings)
    timed("Encode", encode)
    return outputs


def run(how: str, video: Path, weights: str | None, folder: Path) -> str:
    with replaying(torch.load(folder / "outputs.pt")) as stamps:
        if how == "Python":
            with ttport.detector(_MODEL, weights, "emulator") as detect:
                sum(len(frame.detections) for frame in detect.video(video))
        else:
            options = ["--model", _MODEL, "--weights", weights or "official", "--backend", "emulator", how]
            with suppress(SystemExit):
                command(["detect", str(video), *options, "--out", str(folder / "out")])
    frames = len(stamps) - _WARM_UP
    wall, cpu = np.subtract(now(), stamps[_WARM_UP]) / frames
    return f"{how}, {len(stamps)} frames: {1e3 * cpu:.2f} ms of CPU, {1 / wall:.0f} frames a second"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--weights")
    parser.add_argument("--frames", type=int, default=3000)
    given = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        torch.save(stages(film(folder / "loop.mp4", _LOOP), given.weights, folder), folder / "outputs.pt")
        videos = [film(folder / f"{frames}.mp4", frames) for frames in (given.frames // 10, given.frames)]
        for how in ("Python", "--no-draw", "--draw"):
            for video in videos:
                print_run(run, how, video, given.weights, folder)


if __name__ == "__main__":
    main()

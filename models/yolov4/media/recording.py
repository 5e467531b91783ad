"""Writing an H.264 video through PyAV, on a thread of its own."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from ...common.files import atomic
from .video import VideoFrame

SUFFIXES = {".mkv", ".mov", ".mp4"}
_BACKLOG = 4  # frames that may wait for the encoder

# Gives the pixels that are to stand in a frame's place.
Render = Callable[[], np.ndarray]


@contextmanager
def recording(path: Path) -> Iterator[Callable[[VideoFrame, Render], None]]:
    """Yield a function that appends a frame, at its own time. The file appears, whole, when the block completes."""
    waiting: deque[Future[None]] = deque()
    with (
        atomic(path) as scratch,
        av.open(f"file:{scratch}", "w") as container,
        ThreadPoolExecutor(1, thread_name_prefix="ttport-encoder") as thread,
    ):
        encoder = _Encoder(container)

        def append(frame: VideoFrame, render: Render) -> None:
            waiting.append(thread.submit(encoder.encode, frame, render))
            if len(waiting) > _BACKLOG:
                waiting.popleft().result()

        yield append
        for encoded in waiting:
            encoded.result()
        encoder.flush()


class _Encoder:
    def __init__(self, container: OutputContainer) -> None:
        self.container, self.reformatter = container, VideoReformatter()
        self.stream: av.VideoStream | None = None

    def _add_stream(self, first: VideoFrame) -> av.VideoStream:
        rate = (1 / (first.duration * first.tick)).limit_denominator(1001)
        # B-frames would have an MP4 file misstate its length where the frame rate varies.
        stream = self.container.add_stream("libx264", rate, options={"preset": "superfast", "crf": "22", "bf": "0"})
        codec = stream.codec_context
        codec.height, codec.width = first.pixels.shape[:2]
        # Most players want colour at half the resolution, which only even sizes allow.
        codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
        codec.sample_aspect_ratio = first.pixel_shape
        codec.time_base = stream.time_base = first.tick
        codec.thread_type = "AUTO"
        return stream

    def encode(self, frame: VideoFrame, render: Render) -> None:
        self.stream = self.stream or self._add_stream(frame)
        codec = self.stream.codec_context
        picture = self.reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(render(), format="rgb24"),
            codec.width,  # A stream can change its size midway, and the file cannot.
            codec.height,
            codec.pix_fmt,
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        picture.pts, picture.duration, picture.time_base = frame.ticks, frame.duration, frame.tick
        self.container.mux(self.stream.encode(picture))

    def flush(self) -> None:
        if self.stream:
            self.container.mux(self.stream.encode())

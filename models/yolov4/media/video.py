"""Reading videos and cameras through PyAV: upright RGB frames with their times."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.stream import DataStream
from av.video.reformatter import VideoReformatter

from ...common.errors import InputError
from .sources import Source

_PATIENCE = 10.0  # seconds that a stream may stay silent
_SLACK = 0.25  # seconds by which a whole file may end before the length that it states, besides one frame
_USUAL_RATE = 25


@dataclass(frozen=True)
class VideoFrame:
    number: int  # from 0
    pixels: np.ndarray  # [H, W, 3] bytes, upright
    ticks: int  # since the first frame
    duration: int  # in ticks
    tick: Fraction  # in seconds
    pixel_shape: Fraction  # width over height

    @property
    def time(self) -> float:
        return float(self.ticks * self.tick)


class Picture(NamedTuple):
    """Which photo, or which frame of a video."""

    source: Source
    frame: VideoFrame | None = None

    def __str__(self) -> str:
        return f"frame {self.frame.number} of {self.source}" if self.frame else str(self.source)


def read_video(source: Source) -> Generator[VideoFrame, None, None]:
    """Every frame that can be decoded. A file that is cut short or damaged then raises `InputError`."""
    with _open(source) as container:
        yield from _Reader(source, container).frames()


def count_frames(source: Source) -> int | None:
    """As many as a file says that it has, if it does."""
    try:
        with _open(source) as container:
            return _video_stream(source, container).frames or None
    except InputError:
        return None  # Reading it reports that.


def _open(source: Source) -> InputContainer:
    if not source.is_live and not source.path.is_file():
        raise InputError(f"{source}: no such file.")
    try:
        if source.kind == "camera":
            return av.open(source.address, format="v4l2")
        if source.kind == "stream":
            # Over UDP, RTSP loses packets whenever the network is slower than the camera.
            return av.open(source.address, options={"rtsp_flags": "prefer_tcp"}, timeout=_PATIENCE)
        # Without the prefix, FFmpeg takes the start of a name such as `12:30.mp4` for a protocol.
        return av.open(f"file:{source.address}")
    except av.FFmpegError as error:
        # Not chained: FFmpeg's own message holds the address, with any password.
        raise InputError(_why_unopened(source, error)) from None


def _why_unopened(source: Source, error: av.FFmpegError) -> str:
    if source.is_live or isinstance(error, PermissionError):
        return f"Cannot open {source}: {_reason(error)}."
    with source.path.open("rb") as file:
        start = file.read(8)
    if start[4:] == b"ftyp":
        return f"{source} is cut short: it lacks the index that ends an MP4 or MOV file, so no frame can be read."
    return f"{source} is {'not a video in a known format, or is cut short in its header' if start else 'empty'}."


def _reason(error: av.FFmpegError) -> str:
    return f"no data came for {_PATIENCE:.0f} s" if isinstance(error, av.ExitError) else str(error.strerror)


def _video_stream(source: Source, container: InputContainer) -> av.VideoStream:
    stream = container.streams.best("video")
    if not isinstance(stream, av.VideoStream):
        raise InputError(f"{source} has no video in it.")
    if stream.codec_context is None:
        raise InputError(f"{source} is in a video codec that FFmpeg cannot decode. Convert it to H.264 where it plays.")
    return stream


def _fraction(value: Any) -> Fraction | None:
    """PyAV gives an unknown ratio as None or as zero, by version."""
    return Fraction(value.numerator, value.denominator) if value else None


class _Reader:
    def __init__(self, source: Source, container: InputContainer) -> None:
        self.source, self.container, self.stream = source, container, _video_stream(source, container)
        # Several frames at a time decode quicker, but would hold a camera's latest ones back.
        self.stream.codec_context.thread_type = "SLICE" if source.is_live else "AUTO"
        self.tick = _fraction(self.stream.time_base) or Fraction(1, _USUAL_RATE)
        self.period = 1 / (_fraction(self.stream.guessed_rate) or Fraction(_USUAL_RATE))
        # An AVI file only counts its packets. The times that FFmpeg makes up are out of order where there are B-frames.
        self.is_avi = container.format.name == "avi"
        self.reached = 0.0  # seconds, by any of the file's streams
        self.damaged = 0

    def frames(self) -> Iterator[VideoFrame]:
        reformatter, count = VideoReformatter(), 0
        try:
            for frame, ticks, duration in self._timed(self._decoded()):
                if not count:
                    turn = _Turn(frame)
                    shape = _fraction(self.stream.sample_aspect_ratio) or Fraction(1)
                    shape = 1 / shape if turn.transposed else shape
                pixels = turn(reformatter.reformat(frame, format="rgb24", threads=1).to_ndarray())
                yield VideoFrame(count, pixels, ticks, duration, self.tick, shape)
                count += 1
        except av.FFmpegError as error:
            raise InputError(f"{self.source} broke off after {count} frames: {_reason(error)}.") from None
        self._check_whole(count)

    def _decoded(self) -> Iterator[av.VideoFrame]:
        # Sound is read too, since it may go on for longer, and the length that the file states is that of the longest.
        for packet in self.container.demux():
            # A timecode track's one packet spans the whole length, however much of the file is left.
            if packet.pts is not None and packet.time_base and not isinstance(packet.stream, DataStream):
                self.reached = max(self.reached, (packet.pts + (packet.duration or 0)) * float(packet.time_base))
            if packet.stream is not self.stream:
                continue
            if packet.is_corrupt and not self.source.is_live:
                self.damaged += 1  # Half a packet at the end would cost the frames that the decoder still holds.
                continue
            try:
                frames = self.stream.decode(packet)
            except av.InvalidDataError:
                self.damaged += 1  # The next key frame decodes again.
                continue
            self.damaged += any(frame.is_corrupt for frame in frames)
            yield from frames

    def _timed(self, frames: Iterator[av.VideoFrame]) -> Iterator[tuple[av.VideoFrame, int, int]]:
        """Each frame with its time and duration. One whose time is missing or goes back follows the one before."""
        offset, last, due = None, -1, 0
        for frame in frames:
            ticks, stamp = due, frame.dts if self.is_avi else frame.pts
            if stamp is not None:
                if offset is None or stamp + offset <= last:
                    offset = due - stamp
                ticks = stamp + offset
            duration = frame.duration or max(1, round(self.period / self.tick))
            last, due = ticks, ticks + duration
            yield frame, ticks, duration

    def _check_whole(self, count: int) -> None:
        # FFmpeg shortens the duration of a cut AVI file to match, but not its number of frames.
        stated = self.stream.frames * self.tick if self.is_avi else (self.container.duration or 0) / av.time_base
        if not self.source.is_live and self.reached + _SLACK + self.period < stated:
            raise InputError(
                f"{self.source} is cut short: it ends after {count} frames, at {self.reached:.1f} of its "
                f"{float(stated):.1f} s."
            )
        if not count:
            raise InputError(f"{self.source} has no frame that can be decoded.")
        # A stream is joined between two key frames, so its first packets never decode.
        if self.damaged and not self.source.is_live:
            raise InputError(
                f"{self.source} is damaged or cut short: {self.damaged} frame(s) did not decode whole. "
                f"{count} were read."
            )


class _Turn:
    """The quarter turns and mirroring that a player applies, by the video's display matrix."""

    def __init__(self, frame: av.VideoFrame) -> None:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        # A stored pixel (x, y) is shown at (a x + c y, b x + d y).
        a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        self.transposed = abs(b) > abs(a)
        across, down = (c, b) if self.transposed else (a, d)
        self.flipped = tuple(axis for axis, factor in enumerate((down, across)) if factor < 0)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        # As one item of three bytes, a pixel moves several times quicker than byte by byte.
        whole = pixels.view("V3")
        turned = np.flip(whole.swapaxes(0, 1) if self.transposed else whole, self.flipped)
        return np.ascontiguousarray(turned).view(np.uint8)

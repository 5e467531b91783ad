"""Real photos to calibrate, compare and time with, credited in `assets/README.md`."""

from pathlib import Path

from torch import Tensor

from .photos import read_photo, to_frame

PHOTOS = (
    "astronaut.jpg",
    "camera.jpg",
    "chelsea.jpg",
    "coffee.jpg",
    "coins.jpg",
    "ihc.jpg",
    "retina.jpg",
    "rocket.jpg",
)


def bundled(name: str) -> Path:
    return Path(__file__).with_name("assets") / name


def sample_input(path: Path | None, size: tuple[int, int]) -> Tensor:
    """The photo at `path`, or one of a person, as the network's input: [1, 3, H, W]."""
    return to_frame(read_photo(path or bundled(PHOTOS[0])), size)[None]

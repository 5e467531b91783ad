"""Real photos to calibrate, compare and time with, from those that scikit-image installs."""

from importlib.resources import files
from pathlib import Path

from torch import Tensor

from .photos import read_photo, to_frame

PHOTOS = (
    "astronaut.png",
    "camera.png",
    "chelsea.png",
    "coffee.png",
    "ihc.png",
    "motorcycle_left.png",
    "retina.jpg",
    "rocket.jpg",
)


def bundled(name: str) -> Path:
    return Path(str(files("skimage") / "data" / name))


def sample_input(path: Path | None, size: tuple[int, int]) -> Tensor:
    """The photo at `path`, or one of a person, as the network's input: [1, 3, H, W]."""
    return to_frame(read_photo(path or bundled(PHOTOS[0])), size)[None]

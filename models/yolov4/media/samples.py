"""Real photos to calibrate, compare and time with, credited in `assets/README.md`."""

from pathlib import Path

from torch import Tensor

from .framing import Framing
from .photos import to_pixels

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


def sample_input(path: Path | None, framing: Framing | tuple[int, int]) -> Tensor:
    """The photo at `path`, or one of a person, as a batch of one. A bare size stretches it, in colour."""
    framing = framing if isinstance(framing, Framing) else Framing(framing)
    return framing.frame(to_pixels(path or bundled(PHOTOS[0])))[None]

"""What `ttport detect` does without an input."""

from dataclasses import replace
from pathlib import Path

from ..common.downloads import published
from ..common.errors import InputError
from ..common.notices import tell, warn
from .detector import Options
from .media.samples import bundled
from .weights import SYNTHETIC

_PHOTOS = ("astronaut.jpg", "chelsea.jpg", "coffee.jpg")
_MODEL = "yolov4-tiny"  # Its download is a tenth of the full model's.
_SYNTHETIC_THRESHOLD = 0.5  # Under it, hundreds of boxes would hide each photo.


def demo(options: Options) -> tuple[list[Path], Options]:
    """Bundled photos, and a model for them if the user chose none."""
    tell("No input was given, so these are bundled photos.")
    if not (options.model or options.weights or options.cfg):
        options = replace(options, model=_MODEL)
        try:
            published(_MODEL)
        except InputError as error:
            warn(f"{error} Until then this demo runs on synthetic weights, whose boxes mean nothing.")
            options = replace(options, weights=SYNTHETIC, threshold=max(options.threshold, _SYNTHETIC_THRESHOLD))
    return [bundled(name) for name in _PHOTOS], options

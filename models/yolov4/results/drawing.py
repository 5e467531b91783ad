"""Labelled boxes on a photo."""

from collections.abc import Sequence
from colorsys import hsv_to_rgb
from functools import lru_cache

from PIL import Image, ImageDraw, ImageFont

from ..boxes import Detection
from ..media.samples import bundled

# Pillow's own font has hardly any letters outside ASCII, and class names do.
_FONT = bundled("DejaVuSans.ttf")


def draw(photo: Image.Image, detections: Sequence[Detection], notice: str | None = None) -> None:
    """Draw on `photo`, with the best detection on top and `notice` in the corner."""
    height = max(11, max(photo.size) // 48)
    pen = ImageDraw.Draw(photo)
    for category, score, (left, top, box_width, box_height), label in reversed(detections):
        colour = _colour(category)
        pen.rectangle((left, top, left + box_width, top + box_height), outline=colour, width=max(2, height // 6))
        _label(photo, (label, f"{score:.2f}"), left, top, height, colour)
    if notice:
        _label(photo, (notice,), 0, 0, height, (255, 255, 255))


def _label(photo: Image.Image, words: Sequence[str], x: float, y: float, height: int, colour: tuple[int, ...]) -> None:
    """Above (x, y), or as near as fits inside the photo."""
    masks = [_rendered(word, height) for word in words]
    width = sum(mask.width for mask in masks)
    left, top = max(0, min(int(x), photo.width - width)), max(0, int(y) - masks[0].height)
    photo.paste(colour, (left, top, left + width, top + masks[0].height))
    for mask in masks:
        photo.paste((0, 0, 0), (left, top), mask)
        left += mask.width


@lru_cache(maxsize=1024)
def _rendered(text: str, height: int) -> Image.Image:
    """Rendering text costs more than all other drawing together, and names and scores keep coming back."""
    font = ImageFont.truetype(_FONT, height)
    mask = Image.new("L", (round(font.getlength(text)) + height // 3, sum(font.getmetrics())))
    ImageDraw.Draw(mask).text((height // 6, 0), text, fill=255, font=font)
    return mask


def _colour(category: int) -> tuple[int, ...]:
    """Steps of the golden ratio keep neighbouring classes far apart in hue."""
    return tuple(round(255 * channel) for channel in hsv_to_rgb(category * 0.618 % 1, 0.6, 1))

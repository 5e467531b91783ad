"""Reading photos as people hold them."""

import os
import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...common.errors import InputError

MAX_MEGAPIXELS = 80

# Whatever Pillow warns of is past that limit too, and gets a message that names the file.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS}

Photo = str | os.PathLike[str] | Image.Image | np.ndarray


def to_pixels(photo: Photo) -> np.ndarray:
    """[H, W, 3] RGB bytes, in an array of its own: the caller may reuse theirs while this one waits for the device."""
    if isinstance(photo, str | os.PathLike):
        return np.array(read_photo(Path(photo)))
    if isinstance(photo, Image.Image):
        return np.array(_to_rgb(ImageOps.exif_transpose(photo)))
    array = np.asarray(photo)
    if array.dtype != np.uint8 or not array.size or array.ndim < 2 or array.shape[2:] not in ((), (1,), (3,), (4,)):
        raise InputError(
            "A photo must be a path, a PIL image, or uint8 pixels as [height, width] or [height, width, channels] in "
            f"RGB order. This {type(photo).__name__} is {array.dtype} of shape {list(array.shape)}."
        )
    if array.shape[2:] == (3,):
        return array.copy()
    return np.array(_to_rgb(Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)))


def read_photo(path: Path) -> Image.Image:
    """The photo as a viewer shows it: upright, 8-bit RGB, on white where it is transparent."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    too_large = InputError(f"{path} is past the limit of {MAX_MEGAPIXELS} megapixels. Scale it down first.")
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_MEGAPIXELS * 10**6:
                raise too_large
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image, path)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        problem = f"not a photo in a known format ({', '.join(_FORMATS)})" if path.stat().st_size else "empty"
        raise InputError(f"{path} is {problem}.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:  # Pillow raises each of these for damaged files.
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _to_rgb(image: Image.Image, name: object = "The photo") -> Image.Image:
    if image.mode == "F":
        raise InputError(f"{name} has floating-point pixels, whose range is unknown. Save it in 8 or 16 bits.")
    if image.mode.startswith("I"):
        # Pillow would clip deep grey at 255. Cameras store 10 or 12 bits in a 16-bit file without scaling them up.
        pixels = np.asarray(image).clip(0, 65535)
        depth = next(bits for bits in (8, 10, 12, 16) if pixels.max() < 1 << bits)
        image = Image.fromarray((pixels >> depth - 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")  # always a copy, which owes nothing to the file once that is closed

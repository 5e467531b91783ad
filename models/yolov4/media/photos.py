"""Finding and reading photos as people hold them, and turning them into the network's input."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from torch.nn.functional import interpolate

from ...common.errors import InputError

MAX_MEGAPIXELS = 80

# Whatever Pillow warns of is past that limit too, and gets a message that names the file.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)

_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF", "PPM", "AVIF")
SUFFIXES = {suffix for suffix, name in Image.registered_extensions().items() if name in _FORMATS}
# A phone's HEIC files are photos too. Pillow cannot read them, and saying so is better than passing over them.
_SOUGHT = SUFFIXES | {".heic", ".heif"}


def find_photos(inputs: Iterable[Path], skip: Path, refuse: Callable[[InputError], None]) -> list[Path]:
    """Each named file, and the photos at any depth in each named folder, apart from those in its subfolder `skip`."""
    photos: dict[str, Path] = {}
    for path in inputs:
        found = list(_walk(path, skip.resolve(), refuse)) if path.is_dir() else [path]
        if not found:
            refuse(InputError(f"{path} has no photos in it."))
        for photo in found:
            photos.setdefault(os.path.normpath(photo.absolute()), photo)
    return list(photos.values())


def _walk(root: Path, skip: Path, refuse: Callable[[InputError], None]) -> Iterator[Path]:
    def unreadable(error: OSError) -> None:
        refuse(InputError(f"Cannot read {error.filename}: {error.strerror}."))

    for parent, folders, names in os.walk(root, onerror=unreadable):
        folders[:] = sorted(name for name in folders if name[0] != "." and Path(parent, name).resolve() != skip)
        paths = (Path(parent, name) for name in sorted(names) if name[0] != ".")
        yield from (path for path in paths if path.suffix.lower() in _SOUGHT)


def read_photo(path: Path) -> Image.Image:
    """The photo as a viewer shows it: upright, 8-bit RGB, on white where it is transparent."""
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    too_large = InputError(f"{path} is past the limit of {MAX_MEGAPIXELS} megapixels. Scale it down first.")
    try:
        with Image.open(path, formats=[name for name in _FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_MEGAPIXELS * 10**6:
                raise too_large
            if image.mode == "F":
                raise InputError(f"{path} has floating-point pixels, whose range is unknown. Save it in 8 or 16 bits.")
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _to_rgb(image)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except Image.UnidentifiedImageError as error:
        problem = f"not a photo in a known format ({', '.join(_FORMATS)})" if path.stat().st_size else "empty"
        raise InputError(f"{path} is {problem}.") from error
    except (OSError, ValueError, SyntaxError, EOFError) as error:  # Pillow raises each of these for damaged files.
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # Pillow would clip deep grey at 255. Cameras store 10 or 12 bits in a 16-bit file without scaling them up.
        pixels = np.asarray(image).clip(0, 65535)
        depth = next(bits for bits in (8, 10, 12, 16) if pixels.max() < 1 << bits)
        image = Image.fromarray((pixels >> depth - 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")  # always a copy, which owes nothing to the file once that is closed


def to_frame(photo: Image.Image, size: tuple[int, int]) -> torch.Tensor:
    """[3, H, W] in [0, 1], stretched as darknet does it: bilinear, corner to corner, with no smoothing."""
    pixels = torch.from_numpy(np.array(photo)).permute(2, 0, 1)
    if pixels.shape[1:] != size:
        pixels = interpolate(pixels[None], size, mode="bilinear", align_corners=True)[0]
    return pixels.contiguous().float().div_(255)

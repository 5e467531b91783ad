"""One patient's MRI in memory, whatever format it came in."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
from nibabel import orientations
from nibabel.nifti1 import Nifti1Image

from ...common.errors import InputError

MAX_SIDE = 4096
MAX_VOXELS = 2**29
MIN_SIDE = 16
UNLABELLED = -1

# The training data: axial slices from the neck up, eyes at the top, the patient's left on the right.
_TRAINED_AXES = orientations.axcodes2ornt("SPL")
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])  # DICOM and ITK count to the left and back. It is its own inverse.
_UNCHANGED = orientations.axcodes2ornt("RAS")

# A typical clinical scan: its field of view, its slice spacing, and the height that more slices divide among them.
_FIELD_MM, _SLICE_MM, _HEAD_MM = 240.0, 5.0, 170.0

# Called with each bad input that a run goes on without.
Reject = Callable[[InputError], None]
Format = Literal["image", "volume", "dicom"]


@dataclass
class Scan:
    """`voxels` is [sequences, *grid], as stored: FLAIR alone, or pre-contrast, FLAIR and post-contrast."""

    name: str
    voxels: np.ndarray
    files: list[Path]  # The FLAIR's.
    affine: np.ndarray | None = None  # Grid index to RAS+ millimetres.
    voxel_ml: float | None = None
    nifti: Nifti1Image | None = None
    truth: np.ndarray | None = None  # On the grid: 1, 0 or UNLABELLED.
    format: Format = "image"
    # For files of slices: where each file's frames lie along the grid's first axis. A missing slice has no file.
    pages: dict[Path, list[int]] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)  # What each role was filled with, and what was left.
    warnings: list[str] = field(default_factory=list)

    @property
    def grid(self) -> tuple[int, ...]:
        return self.voxels.shape[1:]

    @property
    def flair(self) -> np.ndarray:
        return self.voxels[len(self.voxels) // 2]

    @property
    def sequences(self) -> int:
        """1 if FLAIR stands in for both T1s, as in a grey picture saved in colour, else 3."""
        return 1 if all(np.array_equal(other, self.flair) for other in self.voxels[::2]) else 3

    def upright(self, array: np.ndarray) -> np.ndarray:
        """A view of [..., *grid] as [..., slice, row, column], turned like the training data. Writes go through."""
        turn = self._turn()
        flipped = np.flip(array, tuple(axis - 3 for axis in range(3) if turn[axis, 1] < 0))
        return np.moveaxis(flipped, range(-3, 0), turn[:, 0].astype(int) - 3)

    def stored(self, upright: np.ndarray) -> np.ndarray:
        """The inverse of `upright`."""
        turn = self._turn()
        moved = np.moveaxis(upright, turn[:, 0].astype(int) - 3, range(-3, 0))
        return np.flip(moved, tuple(axis - 3 for axis in range(3) if turn[axis, 1] < 0))

    def pixel(self) -> tuple[float, float]:
        """The height and width of an upright slice's pixels."""
        spacing = np.ones(3) if self.affine is None else np.linalg.norm(self.affine[:3, :3], axis=0)
        _, height, width = spacing[np.argsort(self._turn()[:, 0])]
        return float(height), float(width)

    def spacing(self) -> tuple[float, float, float]:
        """Millimetres between upright slices, rows and columns. Where no header says, the scan is taken for a head."""
        if self.voxel_ml:
            return self.voxel_ml * 1000 / math.prod(self.pixel()), *self.pixel()
        (slices, rows, columns), (height, width) = self.upright(self.flair).shape, self.pixel()
        scale = _FIELD_MM / max(rows * height, columns * width)
        return min(_SLICE_MM, _HEAD_MM / slices), scale * height, scale * width

    def _turn(self) -> np.ndarray:
        if self.affine is None:
            return _UNCHANGED
        stored = orientations.io_orientation(self.affine)
        turn = orientations.ornt_transform(stored, _TRAINED_AXES)
        thinnest = int(np.argmin(self.grid))
        if self.grid[thinnest] < MIN_SIDE:  # A few sagittal or coronal slices are too few to cut axially.
            turn[turn[:, 0] == 0, 0] = turn[thinnest, 0]
            turn[thinnest, 0] = 0
        return turn


def check_shape(path: Path, shape: Sequence[int]) -> None:
    """Refuse, from its header alone, a file that would not fit in memory."""
    if max(shape) > MAX_SIDE or math.prod(shape) > MAX_VOXELS:
        raise InputError(
            f"{path} is too large: {'x'.join(map(str, shape))}. "
            f"The limits are {MAX_SIDE} along an axis and {MAX_VOXELS:,} values in a case."
        )


def check_affine(path: Path, affine: np.ndarray) -> np.ndarray:
    if not np.isfinite(affine).all() or np.linalg.matrix_rank(affine[:3, :3]) < 3:
        raise InputError(f"{path}: the orientation or spacing in its header is zero or not a number.")
    return affine


def volume_of_voxel(affine: np.ndarray) -> float:
    """In millilitres."""
    return float(abs(np.linalg.det(affine))) / 1000


def check_values(path: Path, array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "buif" or not array.size:
        raise InputError(f"{path} does not hold a magnitude image: it has {array.size} values of type {array.dtype}.")
    # Written so that NaN fails. Some tools mark missing values with the largest float, which no sum survives.
    if array.dtype.kind == "f" and not -1e30 < float(array.min()) <= float(array.max()) < 1e30:
        raise InputError(f"{path} holds NaN or infinite values. Replace them, for instance with 0.")
    return array


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn a decoder's failure into one message. Its own text and warnings are dropped: they can quote a header."""
    try:
        if not path.stat().st_size:
            raise InputError(f"{path} is empty.")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except InputError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror or 'no access'}.") from None
    except Exception:  # Decoders raise nearly anything on a damaged file.
        raise InputError(f"{path} is not a readable {what}: it is corrupt, truncated or in another format.") from None


def refuse(error: InputError) -> None:
    """A `Reject` for callers that cannot go on without every input."""
    raise error


@contextmanager
def skipping(reject: Reject) -> Iterator[None]:
    """Report a bad input and carry on after the block."""
    try:
        yield
    except InputError as error:
        reject(error)

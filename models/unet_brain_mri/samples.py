"""Something to run the network on: a slice of the user's scan, or a generated phantom."""

from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter
from torch import Tensor

from .reference import SIZE
from .scans.cases import read_scans
from .scans.grouping import find_cases
from .scans.processing import Framing
from .scans.scan import Scan


def sample_input(path: Path | None, size: tuple[int, int] = SIZE) -> Tensor:
    """[1, 3, height, width]: of the first case at `path`, the slice with most tumour if known, else the middle one."""
    scan = phantom() if path is None else next(read_scans(find_cases([path])))
    index = len(scan.upright(scan.flair)) // 2
    if scan.truth is not None and scan.truth.max() > 0:
        index = int((scan.upright(scan.truth) > 0).sum(axis=(1, 2)).argmax())
    return Framing.of(scan, size).frame(index)[None].contiguous()


def phantom(seed: int = 0) -> Scan:
    """A drawing of an axial slice in three sequences, with a lesion right of centre. No patient's data is in it."""
    random = np.random.default_rng(seed)
    y, x = np.mgrid[-1:1:256j, -1:1:256j]

    def texture(width: float) -> np.ndarray:
        noise = gaussian_filter(random.normal(size=y.shape), width)
        return noise / noise.std()

    head = np.hypot(y / 0.88, x / (0.7 + 0.05 * y))
    folds = np.abs(np.sin(13 * np.arctan2(y, x) + 0.9 * texture(7)))
    depth = 0.84 - head + 0.03 * texture(5)
    ventricles = np.hypot(y / 0.26, (np.abs(x) - 0.06 - 1.3 * y**2) / 0.04) < 1
    lesion = np.hypot((y + 0.27) / 0.24, (x - 0.3) / 0.18) + 0.1 * texture(8)
    brain = head < 0.84
    # Later tissues are drawn over earlier ones. Brightness is pre-contrast, FLAIR, post-contrast.
    tissues = [
        (head < 1, (0.85, 0.7, 0.85)),  # scalp
        (head < 0.93, (0.12, 0.08, 0.12)),  # skull
        (brain, (0.46, 0.34, 0.44)),  # white matter
        (brain & ((depth < 0.07) | (depth < 0.26) & (folds < 0.6) | (np.abs(x) < 0.04)), (0.38, 0.41, 0.38)),  # cortex
        (brain & ((depth < 0.19) & (folds < 0.16) | (np.abs(x) < 0.006)) | ventricles, (0.15, 0.12, 0.15)),  # fluid
        (brain & (lesion < 1), (0.34, 0.66, 0.33)),
        (lesion < 0.5, (0.28, 0.74, 0.29)),
    ]
    image = np.zeros((3, *y.shape))
    for region, brightness in tissues:
        image[:, region] = np.array(brightness)[:, None]
    image = gaussian_filter(image, (0, 1.1, 1.1)) * (1 + 0.03 * texture(3)) + random.normal(0, 0.008, image.shape)
    file = Path("phantom.png")
    return Scan("phantom", (255 * image.clip(0, 1)).astype(np.uint8)[:, None], [file], pages={file: [0]})

"""`ttport.segmenter`: the UNet, kept open to segment one scan after another."""

from collections.abc import Generator, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from nibabel.spatialimages import SpatialImage

from ..common.errors import InputError
from ..common.notices import warn
from ..common.settings import DeviceId, Settings
from .agreement import Agreement
from .checkpoint import load_unet
from .device import TtUNet
from .prediction import Volume, predict
from .reference import SIZE, check_size
from .results.segmentation import Masking, Segmentation, segmentation
from .scans.arrays import array_scan
from .scans.cases import read_scans
from .scans.grouping import Choices, find_cases
from .scans.processing import Framing
from .scans.scan import Scan, refuse

_Named = str | PathLike[str] | None


class Segmenter:
    def __init__(
        self, weights: str | None, size: tuple[int, int], batch: int, settings: Settings, masking: Masking
    ) -> None:
        check_size(size)
        self._size, self._batch, self._masking = size, batch, masking
        unet = load_unet(weights)
        self._open = ExitStack()
        self._net = self._open.enter_context(TtUNet(unet, size=size, batch=batch, settings=settings))
        self.backend = self._net.backend
        self.agreement = Agreement(unet, self.backend)
        self._closed = False

    def __enter__(self) -> "Segmenter":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._closed = True
        self._open.close()

    def __call__(
        self,
        scan: Any = None,
        affine: Any = None,
        *,
        flair: _Named | int = None,
        pre: _Named | int = None,
        post: _Named | int = None,
        truth: _Named = None,
    ) -> Segmentation:
        """Segment one case: a path, a nibabel image, or an array with its `affine` if it has one.

        With a path, the other arguments mean what the options of `ttport segment` do.
        """
        if self._closed:
            raise InputError("This segmenter is closed. Call it inside its `with` block.")
        is_path = scan is None or isinstance(scan, str | PathLike)
        misplaced = [affine] if is_path else [flair, pre, post, truth]
        if any(argument is not None for argument in misplaced):
            raise InputError("`affine` goes with an array, and `flair`, `pre`, `post` and `truth` with a path.")
        if is_path:
            read = _only_scan(*Choices.parse([] if scan is None else [Path(scan)], flair, pre, post, truth))
            shape = read.grid
        elif isinstance(scan, SpatialImage):
            read, shape = array_scan(scan.dataobj, scan.affine if affine is None else affine)
        else:
            read, shape = array_scan(scan, affine)
        ((_, _, result),) = self.run([read])
        for warning in result.warnings:
            warn(f"{result.name}: {warning}")
        # Views that were flipped into place have negative strides, which torch.from_numpy refuses.
        mask, levels = (np.array(array.reshape(shape), order="K") for array in (result.mask, result.levels))
        return replace(result, mask=mask, levels=levels)

    def run(self, scans: Iterable[Scan]) -> Generator[tuple[Scan, Framing, Segmentation], None, None]:
        """Each scan with its result. The next scan is read while this one is on the device."""
        with closing(predict(self._net, scans, self._size, self._batch)) as results:
            for scan, slices in results:
                volume = Volume(scan)
                framing = self.agreement.watch(map(volume.add, slices)).framing
                yield scan, framing, segmentation(scan, volume.levels, self._masking, self.backend)


def _only_scan(inputs: list[Path], choices: Choices) -> Scan:
    if not inputs:
        raise InputError("Give a path or an array to segment.")
    cases = find_cases(inputs, refuse, choices)
    scans = read_scans(cases)
    if len(cases) != 1 or (scan := next(scans, None)) is None or next(scans, None) is not None:
        raise InputError(f"{inputs[0]} holds several cases. Call the segmenter on each, or use `ttport segment`.")
    return scan


def segmenter(
    weights: _Named = None,
    backend: str = "auto",
    *,
    threshold: float = Masking.threshold,
    post_process: bool = True,
    size: tuple[int, int] = SIZE,
    batch: int = 1,
    target: str | None = None,
    device_id: DeviceId = 0,
) -> Segmenter:
    """The brain-MRI UNet on a backend. `weights` is a checkpoint file or "official"; by default, the bundled one."""
    if batch < 1:
        raise InputError(f"batch is {batch}, but must be at least 1.")
    settings = Settings(backend=backend, target=target, device_id=device_id)
    return Segmenter(None if weights is None else str(weights), size, batch, settings, Masking(threshold, post_process))

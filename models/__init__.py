"""YOLOv4, the brain-MRI UNet and your own CNNs on Tenstorrent cards."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .common.errors import CheckFailed, DeviceError, InputError, TtportError

if TYPE_CHECKING:
    from .common.loading import load
    from .common.port import port
    from .unet_brain_mri.segmenter import segmenter
    from .yolov4.detector import detector

__all__ = ["CheckFailed", "DeviceError", "InputError", "TtportError", "detector", "load", "port", "segmenter"]

# Importing torch takes seconds, which `ttport --help` must not pay. So these are imported when first used.
_MODULES = {
    "detector": ".yolov4.detector",
    "load": ".common.loading",
    "port": ".common.port",
    "segmenter": ".unet_brain_mri.segmenter",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)

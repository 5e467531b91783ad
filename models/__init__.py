"""YOLOv4, the brain-MRI UNet and your own CNNs on Tenstorrent cards."""

from typing import TYPE_CHECKING, Any

from .common.errors import CheckFailed, DeviceError, InputError, TtportError

if TYPE_CHECKING:
    from .common.port import port
    from .yolov4.detector import detector

__all__ = ["CheckFailed", "DeviceError", "InputError", "TtportError", "detector", "port"]


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which `ttport --help` must not pay.
    if name == "port":
        from .common.port import port

        return port
    if name == "detector":
        from .yolov4.detector import detector

        return detector
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

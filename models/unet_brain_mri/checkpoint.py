"""Loading the UNet's weights."""

from importlib.resources import files
from pathlib import Path

from ..common.checkpoints import load_state, read_state
from ..common.downloads import published
from .reference import UNet

BUNDLED = Path(str(files("ttport.weights") / "unet-lgg.safetensors"))


def load_unet(weights: str | None) -> UNet:
    """The UNet in eval mode: the "bundled" checkpoint, the authors' ("official"), or a .pt or .safetensors file."""
    weights = weights or "bundled"
    path = BUNDLED if weights == "bundled" else published("unet") if weights == "official" else Path(weights)
    unet = UNet()
    load_state(unet, read_state(path), path, "the brain-MRI UNet")
    return unet.eval()

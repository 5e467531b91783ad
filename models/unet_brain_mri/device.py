"""The UNet on a device. Every layer runs there, from the first conv to the classifier's logits."""

from pathlib import Path

from torch import Tensor

from ..common import rewrites
from ..common.planner.planning import Recipe
from ..common.port import Ported
from ..common.settings import Settings
from .reference import SIZE, UNet, check_size
from .samples import sample_input

# Weights are rounded to the five bits that LoFi multiplies by, so higher fidelity would buy little.
_FORMATS = {"*": {"fidelity": "LoFi"}, "conv": {"fidelity": "HiFi2"}}

RECIPE = Recipe(
    # A decoder's concat is twice the size of its skip, and at 480x640 would not stay in L1.
    rewrites=(*rewrites.DEFAULT, "split_concat_conv"),
    formats={"accurate": _FORMATS, "fast": _FORMATS},
    plans=Path(__file__).with_name("plans"),
    name="unet",
)


class TtUNet(Ported):
    """The whole network, or one `module` of it such as "encoder1". Precision is checked on `sample`, or the phantom."""

    def __init__(
        self,
        unet: UNet,
        size: tuple[int, int] = SIZE,
        batch: int = 1,
        settings: Settings | None = None,
        module: str | None = None,
        sample: Tensor | None = None,
    ) -> None:
        check_size(size)
        example = sample_input(None, size).repeat(batch, 1, 1, 1) if sample is None else sample
        super().__init__(unet, (example,), settings, RECIPE, module)

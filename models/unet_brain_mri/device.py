"""The UNet on a device. Every layer runs there, from the first conv to the classifier's logits."""

from pathlib import Path

from torch import Tensor

from ..common.planner.planning import Recipe
from ..common.planner.rewriting import DEFAULT
from ..common.port import Ported
from ..common.settings import Settings
from .reference import SIZE, UNet, check_size
from .samples import sample_input

# How the planner shards each stage in the shipped plans. To choose otherwise, give `TtUNet` settings such as
#     Settings(overrides={"encoder3": {"shard": "block"}, "encoder1.enc1conv2": {"act_block_h": 128}})
SHARDING = {
    # Many pixels and few channels: each core takes a run of pixels, and holds all the weights.
    "encoder[1-3]": {"height"},
    "pool[1-3]": {"height"},
    # Few pixels, and more weights than a core holds: 2 to 8 columns of cores each take some of the channels.
    "encoder4": {"block"},
    "pool4": {"block"},
    "bottleneck": {"block"},
    "decoder4": {"block"},
    # An upconv has the few pixels of the stage before it, and writes for the stage after.
    "upconv[34]": {"block"},
    "upconv2": {"block", "height"},
    "upconv1": {"height"},
    "decoder[1-3]": {"height"},
    "conv": {"height"},
}

# Weights are rounded to the five bits that LoFi multiplies by, so higher fidelity would buy little.
# At LoFi the unpackers set the pace, and bfloat8_b halves the input that they have to read.
_FORMATS = {
    "*": {"fidelity": "LoFi", "input_dtype": "bfloat8_b"},
    "encoder1.enc1conv1": {"input_dtype": "bfloat16"},
    "conv": {"fidelity": "HiFi2", "input_dtype": "bfloat16"},
}

RECIPE = Recipe(
    # Where ttnn's conv runs, a decoder's concat has to exist, and at 480x640 it would not stay in L1.
    rewrites=(*DEFAULT, "split_concat_conv"),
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

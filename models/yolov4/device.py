"""YOLOv4 on a device. Everything up to boxes and scores runs there; thresholding and NMS are left to the host."""

from pathlib import Path

from torch import Tensor

from ..common.planner.planning import Recipe
from ..common.port import Ported
from ..common.settings import Settings
from .decode import Scale
from .media.samples import sample_input
from .reference import MODELS, Yolo

# How the planner shards each stage in YOLOv4's shipped plans. To choose otherwise, give `TtYolov4` settings such as
#     Settings(overrides={"neck.spp": {"shard": "width"}, "down2.down": {"act_block_h": 64}})
SHARDING = {
    # Large maps: each core takes a run of pixels, and holds all the weights.
    "down[12]": {"height"},
    # Middling maps: two columns of cores share the channels at 320, where a core would have few pixels.
    "down3": {"block", "height"},
    # Small maps, with the most weights.
    "down[45]": {"block"},
    "neck.pre": {"block"},
    "neck.spp": {"block"},
    "neck.post": {"block"},
    # These return to the middling and large maps.
    "neck.s": {"block", "height"},
    "head": {"block", "height"},
    "decode": {"height", "block"},
}

# bfloat16 has steps of two pixels beyond 256, so boxes are decoded in float32.
_FLOAT32 = {"dtype": "float32", "weights_dtype": "bfloat16", "fidelity": "HiFi4"}

# The unpackers set the pace of a 3x3 conv at LoFi, and bfloat8_b halves the input that they have to read. The first
# stages keep theirs whole, since their errors have the furthest to grow.
_LATE_3X3 = ("down[3-5].down", "down[3-5].res.*.b", "neck.*.[13]", "head.*.[13]", "head.*.down", "head.*.hidden")
_PACKED = {glob: {"input_dtype": "bfloat8_b"} for glob in _LATE_3X3}


def _box_layers(scale: Scale) -> list[str]:
    """The layers of `DecodeScale` that make centres and sizes."""
    layers = ["index_select", "index_select@2", "add", "mul@2"]
    return [*layers, "sigmoid@2", "mul@3", "mul@4"] if scale.new_coords else layers


def recipe(network: Yolo) -> Recipe:
    boxes = {
        f"decode.{name}.{layer}": _FLOAT32
        for (name, _), scale in zip(network.decode.named_children(), network.scales, strict=True)
        for layer in _box_layers(scale)
    }
    plans = Path(__file__).with_name("plans") if type(network) in MODELS.values() else None
    return Recipe(
        formats={"accurate": boxes, "fast": _PACKED | boxes}, plans=plans, name=network.name, weights=network.origin
    )


class TtYolov4(Ported):
    """The whole network, or one `module` of it such as "neck". Precision is checked on `sample`, or a bundled photo."""

    def __init__(
        self,
        network: Yolo,
        size: tuple[int, int] | None = None,
        batch: int = 1,
        settings: Settings | None = None,
        module: str | None = None,
        sample: Tensor | None = None,
    ) -> None:
        example = sample_input(None, network.framing(size)).repeat(batch, 1, 1, 1) if sample is None else sample
        super().__init__(network, (example,), settings, recipe(network), module)

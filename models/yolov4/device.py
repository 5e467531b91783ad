"""YOLOv4 on a device. Everything up to boxes and scores runs there; thresholding and NMS are left to the host."""

from pathlib import Path

from torch import Tensor

from ..common.planner.planning import Recipe
from ..common.port import Ported
from ..common.settings import Settings
from .media.samples import sample_input
from .reference import Yolo, check_size

# bfloat16 has steps of two pixels beyond 256, so boxes are decoded in float32.
_BOXES = {
    f"decode.*.{layer}": {"dtype": "float32", "weights_dtype": "bfloat16", "fidelity": "HiFi4"}
    for layer in ("index_select", "index_select@2", "add", "mul@2")
}
_FORMATS = {"accurate": _BOXES, "fast": _BOXES}


def recipe(network: Yolo) -> Recipe:
    return Recipe(formats=_FORMATS, plans=Path(__file__).with_name("plans"), name=network.NAME, weights=network.origin)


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
        check_size(size := size or network.SIZE)
        example = sample_input(None, size).repeat(batch, 1, 1, 1) if sample is None else sample
        super().__init__(network, (example,), settings, recipe(network), module)

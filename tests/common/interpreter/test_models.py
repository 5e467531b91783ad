"""The bundled models' real programs, on the interpreter. Each runs two frames, and matches the emulator op by op."""

import pytest
import torch
from matching import assert_matches_emulator
from torch.utils._pytree import tree_leaves
from ttport.cli.networks import load_network, shape_only
from ttport.common.metrics import pcc
from ttport.common.settings import Settings


@pytest.mark.parametrize(
    ("model", "size", "target", "overrides"),
    [
        ("unet", None, "n150", {}),
        ("yolov4-tiny", None, "n150", {}),
        ("unet", "48x80", "n150", {"*": {"kernel": "ttnn"}}),
        ("unet", "32x48", "p150", {}),
        pytest.param("yolov4", None, "n150", {}, marks=pytest.mark.slow),
    ],
)
def test_a_model_matches_the_emulator(model, size, target, overrides):
    network = load_network(model, shape_only(model, None), size, 1)
    with network.port(Settings("interpreter", target, overrides=overrides)) as ported, torch.no_grad():
        assert_matches_emulator(ported, [x.flip(3) for x in network.inputs])
        outputs = zip(tree_leaves(ported.module(*network.inputs)), tree_leaves(ported(*network.inputs)), strict=True)
        assert min(pcc(*pair) for pair in outputs) > 0.98

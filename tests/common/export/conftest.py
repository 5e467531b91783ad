import os
import subprocess

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport.common import toolchain
from ttport.common.device.opening import Opening
from ttport.common.hardware.targets import TARGETS


class Mixed(nn.Module):
    """Every kind of layer that the two models have, on sizes that do not divide into tiles."""

    def __init__(self):
        super().__init__()
        self.stem, self.down = nn.Conv2d(3, 32, 3, padding=1), nn.Conv2d(32, 64, 3, 2, 1)
        self.body, self.pool = nn.Conv2d(64, 64, 3, padding=1), nn.MaxPool2d(2)
        self.spread, self.up = nn.MaxPool2d(5, 1, 2), nn.ConvTranspose2d(64, 32, 2, 2)
        self.head, self.box = nn.Conv2d(96, 40, 1), nn.Conv2d(96, 6, 1)
        self.register_buffer("anchors", torch.rand(1, 6, 1, 1) + 0.5)
        for layer in self.children():
            if hasattr(layer, "weight"):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")

    def forward(self, x):
        x = F.leaky_relu(self.down(self.stem(x).relu()), 0.1)
        x = x + F.mish(self.body(x))
        small = self.pool(x)
        parts = (self.up(small), F.interpolate(self.spread(small), scale_factor=2)[:, 32:], x[:, :32])
        x = torch.cat(parts, 1)
        return self.head(x).sigmoid() * 2 - 1, (self.box(x) * 0.25).exp() * self.anchors


@pytest.fixture
def mixed():
    torch.manual_seed(0)
    return Mixed().eval(), (torch.randn(1, 3, 28, 20),)


@pytest.fixture
def without_ttport(tmp_path):
    """Runs ttnn's Python on the simulator. It has the installed packages, but not a hook that finds ttport."""
    python, packages = toolchain.ttnn_python(), tmp_path / "packages"
    packages.mkdir()
    asked = [python, "-c", "import sysconfig; print(sysconfig.get_path('purelib'))"]
    for entry in os.scandir(subprocess.check_output(asked, text=True).strip()):
        if "ttport" not in entry.name:
            (packages / entry.name).symlink_to(entry.path)

    def run(*arguments, traced=False):
        needed = Opening("simulator", TARGETS["n150"], traced=traced).environment()
        needed["TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE"] = None  # the script's own business
        variables = {**os.environ, **needed, "PYTHONPATH": str(packages)}
        variables = {key: value for key, value in variables.items() if value is not None}
        command = [python, "-S", *map(str, arguments)]
        return subprocess.run(command, env=variables, cwd=tmp_path, capture_output=True, text=True, timeout=900)

    assert "No module named 'ttport'" in run("-c", "import ttport").stderr
    return run

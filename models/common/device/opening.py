"""Which device to open, and the environment in which ttnn does so."""

from dataclasses import dataclass
from pathlib import Path

from .. import toolchain
from ..errors import InputError
from ..targets import Target

TRACE_BYTES = 96 << 20
GRAYSKULL = (
    "No ttnn release on PyPI drives the e150. `ttport export MODEL --target e150` writes a script for tt-metal v0.55, "
    "the card's last release; `--backend emulator --target e150` gives its accuracy."
)


@dataclass(frozen=True)
class Opening:
    backend: str  # card, simulator or mock
    target: Target
    device_id: int = 0
    traced: bool = False  # replays a captured trace, and transfers on a second command queue
    guarded: bool = False  # checks after each call that its kernels wrote only to their own buffers

    @property
    def chips(self) -> int:
        """The simulator aborts on a mesh, so it stands for one chip of a board."""
        return 1 if self.backend == "simulator" else self.target.chips

    def lacks(self) -> str | None:
        """What this machine needs before the device can open."""
        if toolchain.ttnn_version() is None:
            return f"The {self.backend} backend needs ttnn, which is not installed. See `ttport doctor`."
        if toolchain.sfpi_environment() is None:
            return f"The {self.backend} backend needs SFPI, ttnn's kernel compiler. Run `ttport setup`."
        if self.backend == "simulator" and not toolchain.simulator_library(self.target.arch):
            return f"There is no {self.target.arch} simulator. Run `ttport setup`, or see `ttport doctor`."
        return self._card_problem() if self.backend == "card" else None

    def _card_problem(self) -> str | None:
        cards = toolchain.cards()
        if self.device_id >= len(cards):
            return f"There is no card {self.device_id}: {toolchain.DEVICES} shows {len(cards)}."
        if cards[self.device_id] == "e150":
            return GRAYSKULL
        if cards[self.device_id] != self.target.name:
            return f"Card {self.device_id} is an {cards[self.device_id]}, but the target is {self.target.name}."
        return None

    def environment(self) -> dict[str, str | None]:
        """The variables to set, or with None to unset. ttnn reads them once, on import."""
        if problem := self.lacks():
            raise InputError(problem)
        target, simulated = self.target, self.backend == "simulator"
        mock = Path(__file__).with_name("mocks") / f"{'p150' if target.stand_in else target.name}.yaml"
        return {
            **(toolchain.sfpi_environment() or {}),
            "TT_METAL_CORE_GRID_OVERRIDE_TODEPRECATE": f"{target.columns - 1},{target.rows - 1}",
            "TT_METAL_MOCK_CLUSTER_DESC_PATH": str(mock) if self.backend == "mock" else None,
            "TT_METAL_SIMULATOR": str(toolchain.simulator_library(target.arch)) if simulated else None,
            "TT_METAL_DISABLE_SFPLOADMACRO": "1" if self.backend != "card" else None,
            "TT_METAL_SLOW_DISPATCH_MODE": "1" if simulated and not self.traced else None,
            "TT_VISIBLE_DEVICES": toolchain.card_selector(self.device_id) if self.backend == "card" else None,
            "TT_METAL_INSPECTOR": "0",
            "TT_METAL_INSPECTOR_RPC": "0",
            "TT_METAL_DISABLE_BACKTRACE": "1",
            "TT_LOGGER_LEVEL": "error",
            "LOGURU_LEVEL": "ERROR",
        }

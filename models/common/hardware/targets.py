"""The boards. No other code holds a core count or an L1 size."""

from dataclasses import dataclass
from typing import Literal

from .. import toolchain
from ..errors import InputError, nearest
from ..notices import tell
from ..settings import DeviceId


@dataclass(frozen=True)
class Target:
    name: str
    columns: int
    rows: int
    l1_bytes: int  # per core, that tensors and circular buffers share: what the firmware leaves
    ghz: float
    dram_gb_per_s: float
    arch: str  # what ttnn opens for it
    accumulates: bool = True  # has float32 and packer accumulation
    chips: int = 1
    noc_bytes: int = 32  # per clock and link
    stand_in: bool = False  # ttnn cannot drive it, so `arch` is cut down to its grid and L1
    failed: tuple[str, ...] = ()  # the kernels that failed their self-test on this very card

    def best_fidelity(self, accumulate: str | None) -> Literal["HiFi3", "HiFi4"]:
        """At HiFi4, a Wormhole's float32 sums are now and then off by a power of two (tt-metal issue 38306)."""
        return "HiFi3" if accumulate == "fp32" and self.arch == "wormhole_b0" else "HiFi4"

    @property
    def cores(self) -> int:
        return self.columns * self.rows


TARGETS = {
    target.name: target
    for target in (
        Target("n150", 8, 8, 1_393_000, 1.0, 288, "wormhole_b0"),
        # Its dispatch runs on Ethernet cores, which leaves all of its eight rows free.
        Target("n300", 8, 8, 1_393_000, 1.0, 288, "wormhole_b0", chips=2),
        Target("e150", 12, 9, 941_952, 1.2, 118, "blackhole", accumulates=False, stand_in=True),
        Target("p150", 11, 10, 1_460_000, 1.35, 512, "blackhole", noc_bytes=64),
    )
}


def find_target(name: str) -> Target:
    if name not in TARGETS:
        raise InputError(f"Unknown target '{name}'.{nearest(name, TARGETS)} Targets: {', '.join(TARGETS)}.")
    return TARGETS[name]


def usual_target(name: str | None, device_id: DeviceId) -> Target:
    """The one that is named, else that of the card, else the n150."""
    found = toolchain.cards()[0 if device_id == "all" else device_id :]
    return find_target(name or (found[0] if found else "n150"))


def chosen_cards(target: Target, device_id: DeviceId) -> tuple[int, ...]:
    """A plan is for one kind of card, so "all" means all of that kind."""
    if device_id != "all":
        return (device_id,)
    cards = toolchain.cards()
    chosen = tuple(number for number, card in enumerate(cards) if card == target.name)
    if 0 < len(chosen) < len(cards):
        tell(f"Only {len(chosen)} of the {len(cards)} cards are used: the others are no {target.name}.")
    return chosen or (0,)

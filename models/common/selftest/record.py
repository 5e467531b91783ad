"""What the self-test found on one device, kept for as long as ttport, ttnn and the firmware stay the same."""

import json
from contextlib import suppress
from hashlib import sha256
from importlib.metadata import version

from .. import toolchain
from ..device.opening import Opening
from ..errors import InputError
from ..files import home, write_text
from ..lowering import sources
from ..notices import warn


class Record:
    def __init__(self, opening: Opening) -> None:
        kernels = b"".join(path.read_bytes() for path in sorted(sources.KERNELS.glob("*.cpp")))
        on_card, sfpi = opening.backend == "card", toolchain.sfpi_folder()
        self.facts = {
            "device": f"{opening.target.name} {opening.backend}",
            "address": toolchain.card_selector(opening.device_id) if on_card else None,
            "firmware": toolchain.firmware(opening.device_id) if on_card else None,
            "ttport": version("ttport"),
            "kernels": sha256(kernels).hexdigest()[:12],
            "ttnn": toolchain.ttnn_version(),
            "sfpi": sfpi and toolchain.sfpi_version(sfpi),
        }
        self.folder = home() / "selftest" / sha256(repr(self.facts).encode()).hexdigest()[:12]
        self.results: dict[str, str | None] = {}  # by check: what went wrong, or None
        with suppress(OSError, ValueError, KeyError, TypeError):  # Without a record, the checks run again.
            self.results = dict(json.loads((self.folder / "result.json").read_bytes())["results"])

    @property
    def failures(self) -> dict[str, str]:
        return {check: fault for check, fault in self.results.items() if fault}

    def note(self, check: str, fault: str | None) -> None:
        """Written at once: after a hang the card may not open again for the next check."""
        self.results[check] = fault
        text = json.dumps({"format": 1, **self.facts, "results": self.results}, indent=1) + "\n"
        try:
            write_text(self.folder / "result.json", text)
        except InputError as error:
            warn(f"{error}. The self-test will run again next time.")

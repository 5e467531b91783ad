"""`ttport selftest`."""

from typing import Annotated

from typer import Option

from ..common import toolchain
from ..common.errors import CheckFailed, InputError
from ..common.hardware.targets import usual_target
from . import options


def command(
    backend: Annotated[str, Option(help="auto, card or simulator. Without a card, auto is the simulator.")] = "auto",
    target: options.Target = None,
    device_id: Annotated[int, Option(min=0, help="Which card to test.")] = 0,
) -> None:
    """Check each of ttport's kernels on exact cases, and a trace for identical bits. Later runs heed the result."""
    if backend not in ("auto", "card", "simulator"):
        raise InputError(f"The {backend} backend runs no kernels. Choose card or simulator.")

    from ..common.device.opening import Opening
    from ..common.selftest.outcome import described
    from ..common.selftest.record import Record
    from ..common.selftest.run import SelfTest

    if backend == "auto":
        backend = "card" if toolchain.cards() else "simulator"
    opening = Opening(backend, usual_target(target, device_id), device_id)
    record = Record(opening)
    record.results.clear()
    print(f"Backend: {backend}. Target: {opening.target.name}.", flush=True)
    SelfTest(opening, record).run(
        lambda check: print(f"{check:<12}{'FAILED' if record.results[check] else 'passed'}", flush=True)
    )
    if record.failures:
        raise CheckFailed("\n".join(described(check, record) for check in record.failures))

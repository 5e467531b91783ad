"""What `ttport plan` and `ttport check` share."""

from collections.abc import Sequence

from ..common.device.client import Worker
from ..common.device.executor import as_arrays
from ..common.device.opening import Opening
from ..common.errors import TtportError
from ..common.machine.cost import bound
from ..common.planner.search import Choice
from ..common.port import Ported
from .tables import print_table

_HEADINGS = ("Kind", "Shard", "Cores", "act_block_h", "DRAM slices", "L1 peak", "Programs", "Estimated us", "Bound")


def _cells(ported: Ported, choices: Sequence[Choice]) -> dict[str, tuple[object, ...]]:
    """By layer, what stands under `_HEADINGS`."""
    cells: dict[str, tuple[object, ...]] = {}
    for choice in choices:
        op, row, cost = choice.job.op, choice.row, choice.cost
        kind = f"{op.kind} ({kernel})" if (kernel := ported.planning.rows[op.name].kernel) else op.kind
        numbers = (row.grid, row.act_block_h or "", row.slices or "", f"{choice.peak:,}", cost.programs)
        cells[op.name] = (kind, row.shard, *numbers, f"{1e6 * cost.seconds:.1f}", bound(choice.works, ported.target))
    return cells


def print_layers(ported: Ported, choices: Sequence[Choice]) -> None:
    print_table(("Layer", *_HEADINGS), [(name, *own) for name, own in _cells(ported, choices).items()], words=3)
    print("A layer's programs and time include its halo and the reshards that lead up to it.")


def print_changes(before: Ported, after: Ported) -> None:
    """The layers that differ between a port without overrides and one with them."""
    try:
        old = _cells(before, before.planning.choices)
    except TtportError as error:
        print(f"\nWithout --set: {error}")
        return
    new, rows = _cells(after, after.planning.choices), []
    for name in (name for name in new | old if old.get(name) != new.get(name)):
        rows += [(name, when, *own[name]) for when, own in (("before", old), ("after", new)) if name in own]
    print("\nWhat --set changes:" if rows else "\n--set changes no layer's sharding, L1 or time.")
    if rows:
        print_table(("Layer", "", *_HEADINGS), rows, words=4)
    print(f"Without --set, {summary(before, before.planning.choices)}")


def summary(ported: Ported, choices: Sequence[Choice]) -> str:
    target, seconds = ported.target, sum(choice.cost.seconds for choice in choices)
    peak = max((choice.peak for choice in choices), default=0)
    trust = "uncalibrated estimate" if target.stand_in else "estimate"
    fit = f"L1 peak {peak:,} of {target.l1_bytes:,} bytes per core"
    return f"{target.name}: {fit}; {1e3 * seconds:.2f} ms a pass ({trust})."


def confirm(ported: Ported, choices: Sequence[Choice], wanted: bool) -> bool:
    """Run on ttnn's mock device, whose allocator is the real one. False if that was not done."""
    opening = Opening("mock", ported.target)
    if reason := opening.lacks() if wanted else "--no-mock was given.":
        print(f"Unchecked: {reason}")
        return False
    print("Running it on ttnn's mock device. Kernels that are new to this machine take a few seconds each.", flush=True)
    with Worker(opening) as worker:
        worker.load(ported.lowered(tuple(choices)))
        worker.submit([as_arrays(ported.graph.feed(ported.example_inputs), worker.program)])
        worker.collect()
    print("Checked: it ran on the mock device.")
    return True

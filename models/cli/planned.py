"""What `ttport plan` and `ttport check` share."""

from collections.abc import Sequence

from ..common.device.client import Worker
from ..common.device.executor import as_arrays
from ..common.device.opening import Opening
from ..common.planner.search import Choice
from ..common.port import Ported
from .tables import print_table


def print_layers(ported: Ported, choices: Sequence[Choice]) -> None:
    rows = []
    for choice in choices:
        op, row, cost = choice.job.op, choice.row, choice.cost
        kind = f"{op.kind} ({kernel})" if (kernel := ported.planning.rows[op.name].kernel) else op.kind
        numbers = (row.grid, row.act_block_h or "", row.slices or "", f"{choice.peak:,}", cost.programs)
        rows.append((op.name, kind, row.shard, *numbers, f"{1e6 * cost.seconds:.1f}"))
    headings = ("Layer", "Kind", "Shard", "Cores", "act_block_h", "DRAM slices", "L1 peak", "Programs", "Estimated us")
    print_table(headings, rows, words=3)
    print("A layer's programs and time include its halo and the reshards that lead up to it.")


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

"""Holds a backend that runs the lowered program to the emulator, op by op."""

from ttport.common.graph.ops import AvgPool, Conv, Map
from ttport.common.pcc.tracker import track

# The interpreter sums in another order, so a few results round the other way.
ROUNDING = 0.003


def assert_matches_emulator(ported, inputs):
    """Runs one frame. Each op is emulated on the inputs that it really had."""
    for trial in track(ported, ported.graph.feed(inputs)):
        if not (expected := trial.emulate(trial.row)).numel():
            continue
        allowed = ROUNDING if isinstance(trial.op, Conv | Map | AvgPool) else 0
        if trial.row.kernel == "ttnn":
            # The emulator adds the noise of that conv's partial sums, and the interpreter does not.
            allowed += 1.5 * trial.error_with(trial.row)
        error, size = (trial.result - expected).abs(), expected.abs()
        assert error.norm() <= allowed * size.norm(), f"{trial.op.name} is {error.norm() / size.norm():.2%} off"
        assert error.max() <= 5 * allowed * size.max(), f"{trial.op.name} has a value that is {error.max()} off"

"""Holds a backend that runs the lowered program to the emulator, op by op."""

from ttport.common.graph.ops import Conv
from ttport.common.pcc.tracker import track

# The interpreter sums a conv in another order, so a few results round the other way. For ttnn's conv it leaves out
# the noise of the partial sums too, which the emulator adds.
ROUNDING, PARTIAL_SUMS = 0.003, 0.02


def assert_matches_emulator(ported, inputs):
    """Runs one frame. Each op is emulated on the inputs that it really had."""
    for trial in track(ported, ported.graph.feed(inputs)):
        expected = trial.emulate(trial.row)
        noisy = isinstance(trial.op, Conv) and trial.row.kernel == "ttnn"
        allowed = PARTIAL_SUMS if noisy else ROUNDING if isinstance(trial.op, Conv) or rounds(trial) else 0
        if expected.numel():
            error, size = (trial.result - expected).abs(), expected.abs()
            assert error.norm() <= allowed * size.norm(), f"{trial.op.name} is {error.norm() / size.norm():.2%} off"
            assert error.max() <= 5 * allowed * size.max(), f"{trial.op.name} has a value that is {error.max()} off"


def rounds(trial):
    """Whether the op does arithmetic."""
    return trial.op.kind not in ("input", "constant", "max_pool", "concat", "select", "resample", "shuffle", "flatten")

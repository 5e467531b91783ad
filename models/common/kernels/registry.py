"""The kernels, and which of them runs a layer."""

from ..errors import InputError
from ..graph.ops import Op
from ..hardware.targets import Target
from ..machine.machine import Movers
from ..plans.rows import Row
from .bands.prefetching import with_early_weights
from .channel_max.kernel import ChannelMaxKernel
from .copy.kernel import CopyKernel, move
from .direct_conv.kernel import DirectConvKernel
from .direct_pool.kernel import DirectPoolKernel
from .kernel import COMMON_KEYS, Kernel
from .map.kernel import MapKernel, convert
from .matmul.kernel import MatMulKernel
from .ttnn_conv.kernel import TtnnConvKernel
from .ttnn_pool.kernel import TtnnPoolKernel

# Of two that suit a layer, the earlier is the default. The self-test and the fusions keep this order too.
KERNELS: list[Kernel] = [
    CopyKernel(),
    MapKernel(),
    DirectConvKernel(),
    DirectPoolKernel(),
    MatMulKernel(),
    ChannelMaxKernel(),
    TtnnConvKernel(),
    TtnnPoolKernel(),
]

MOVERS = Movers(move, convert, with_early_weights)


def kernels_taking(op: Op) -> list[Kernel]:
    return [kernel for kernel in KERNELS if isinstance(op, kernel.ops)]


def keys_of(op: Op) -> set[str]:
    """The keys that mean something for this op, on any kernel. One that a rewrite has yet to replace has the usual."""
    kernels = kernels_taking(op)
    return {key for kernel in kernels for key in kernel.keys(op)} if kernels else {*COMMON_KEYS, "dtype"}


def kernel_of(op: Op, row: Row) -> Kernel:
    """The one that the row names, or without a name the last that takes the op."""
    named = [kernel for kernel in kernels_taking(op) if row.kernel in (None, kernel.family)]
    if not named:
        raise InputError(f"{op.name}: ttport has no kernel for {op.kind}.")
    return named[-1]


def refusal(kernel: Kernel, op: Op, row: Row, target: Target) -> str | None:
    if kernel.name in target.failed:
        return "where it failed `ttport selftest`"
    return kernel.refusal(op, row, target) if kernel.runs_on(target) else f"on the {target.name}"


def able_kernels(op: Op, row: Row, target: Target) -> list[Kernel]:
    """Those that can run the layer with these keys, the best choice first."""
    named = (kernel for kernel in kernels_taking(op) if row.kernel in (None, kernel.family))
    able = [kernel for kernel in named if not refusal(kernel, op, row, target)]
    wanted = row.given().keys() & keys_of(op)
    return sorted(able, key=lambda kernel: not wanted <= kernel.keys(op))


def kernel_for(op: Op, row: Row, target: Target) -> Kernel:
    if able := able_kernels(op, row, target):
        return able[0]
    kernel = kernel_of(op, row)
    others = ", ".join(str(other.family) for other in kernels_taking(op) if other is not kernel)
    subject = f"kernel = {kernel.family}" if kernel.family else f"the {kernel.name} kernel"
    valid = f" Valid values: {others}." if others else ""
    raise InputError(f"{op.name}: {subject} cannot hold {refusal(kernel, op, row, target)}.{valid}")

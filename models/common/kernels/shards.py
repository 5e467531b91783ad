"""What the kernels have in common that work on each core's own shards, and so move no data."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..program.calls import Data, Do, Once, Statement, Variable, call
from ..program.program import Instruction

_RESULT_BUFFER = 16


@dataclass(frozen=True, kw_only=True)
class RunOnShards(Instruction):
    """Circular buffers lie over the operands and the result. Any of the kernel's own come first."""

    writes: Variable
    operands: tuple[Variable, ...]
    source: Data

    def launch(self, arguments: list[int], buffers: Sequence[object] = (), **config: object) -> Sequence[Statement]:
        compute = call(
            "kernel", self.source, Once("compute", call("ttnn.ComputeConfigDescriptor", **config)), [], arguments
        )
        over = [*enumerate(self.operands, len(buffers)), (_RESULT_BUFFER, self.writes)]
        own = {"buffers": list(buffers)} if buffers else {}
        tensors = [*self.operands, self.writes]
        return [Do(call("launch", tensors, call("cores_of", self.writes), compute=compute, over=over, **own))]

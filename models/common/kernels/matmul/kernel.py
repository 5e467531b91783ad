"""How the matmul kernel runs a product. `rewrites/tiles.py` has made each pair of matrices the work of one core."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from ...arithmetic.numbers import packed
from ...graph.graph import Evaluate
from ...graph.ops import MatMul
from ...machine.cost import priced
from ...machine.jobs import Job, Options, grids
from ...machine.machine import Machine
from ...machine.memory import Buffer
from ...machine.placement import TILE, Placement, parts, round_up
from ...machine.windows import Slice, flat_slices
from ...plans.rows import Row
from ...program.builder import variable
from ..kernel import Case, whole_numbers
from ..sliced import SlicedKernel, layouts_for
from ..sources import kernel_source
from .instruction import RunMatMul


class _Products(nn.Module):
    def forward(self, a: Tensor, b: Tensor) -> Tensor:
        rows, others = (x.flatten(2).mT for x in (a, b))
        return (rows @ others.mT) @ others


def _case(generator: torch.Generator) -> Case:
    """Plain and transposed, on matrices that do not fill their tiles. Few values are 1, so that sums stay small."""

    def sparse(*shape: int) -> Tensor:
        return whole_numbers(generator, -1, 1, *shape) * (whole_numbers(generator, 0, 3, *shape) == 0)

    return Case(_Products(), [(sparse(2, 40, 7, 6), sparse(2, 40, 6, 8)) for _ in range(2)], {})


class MatMulKernel(SlicedKernel):
    name = "matmul"
    ops = (MatMul,)
    essential = False
    make_case = staticmethod(_case)

    def jobs(self, options: Options, slices: int) -> Iterator[Job]:
        rows = options.op.shape.w
        images = [part.reads for part in flat_slices(options.op.shape.n, slices)]
        own = [Slice(some, range(some.start * rows, some.stop * rows)) for some in images]
        valid = grids("height", len(images[0]), [1], options.target)
        for layout in options.choose("layout", layouts_for("bfloat16")):
            for grid in options.choose_grids({"height": (valid, valid[:1])}):
                keys = {"shard": grid.shard, "grid": grid.label, "layout": layout, "slices": slices}
                yield Job(options.op, keys, grid, own, self.run)

    def compute(self, machine: Machine, job: Job, part: Slice) -> Buffer:
        """A slice `reads` images here, since the operands differ in their pixels."""
        op, images = job.op, part.reads
        assert isinstance(op, MatMul)
        pairs = parts(len(images), job.grid.down)

        def placed(name: str) -> tuple[range, Placement]:
            _, channels, _, rows = machine.graph[name].shape
            shard = Placement(job.grid, pairs * rows, round_up(channels, TILE), "tile", "bfloat16")
            return range(images.start * rows, images.stop * rows), shard

        fetched = {name: machine.fetch(name, *placed(name), "tile", "bfloat16") for name in dict.fromkeys(op.inputs)}
        result = machine.allocate(op.name, len(part.writes), placed(op.name)[1])
        sizes = {
            "rows": op.shape.w // TILE,
            "depth": machine.graph[op.inputs[0]].shape.c // TILE,
            "columns": parts(op.shape.c, TILE),
        }
        work = {"products": result.placement.tiles * sizes["depth"], "results": result.placement.tiles}
        machine.launch(priced(machine.target, ("local_matmul", work)), 0)
        machine.emit(
            lambda builder: RunMatMul(
                writes=variable(result),
                operands=tuple(variable(fetched[name]) for name in op.inputs),
                source=builder.source(kernel_source("matmul/matmul.cpp")),
                pairs=pairs,
                transposed=op.transposed,
                fidelity=machine.target.best_fidelity("fp32"),
                **sizes,
            )
        )
        for buffer in fetched.values():
            if machine.take(buffer, op):
                machine.free(buffer)
        return result

    def emulated(self, op: MatMul, row: Row, dtypes: Mapping[str, str]) -> Evaluate:
        return lambda *inputs: packed(op.run(*(packed(x, "bfloat16") for x in inputs)), "bfloat16")

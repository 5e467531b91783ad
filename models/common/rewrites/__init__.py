"""Small graph-to-graph functions that keep the float32 result, and know no kernel."""

from collections.abc import Callable

from ..graph.graph import Graph
from ..graph.ops import Op
from . import folding, legal, speed, tiles

# Gives the ops that replace `op`, or nothing where it does not apply.
Rewrite = Callable[[Graph, Op], list[Op] | None]

# In the order they run, before any kernel's fusions. The device needs those of `legal` and `tiles`.
FIRST: tuple[Rewrite, ...] = (
    legal.drop_empty,
    folding.fold_batch_norm,
    folding.fuse_relu,
    speed.chain_pools,
    legal.transposed_conv_as_shuffle,
    legal.split_large_pool,
    legal.pad_before_pool,
    legal.nest_long_concat,
    tiles.tile_matmul,
    tiles.tile_channel_max,
    tiles.align_gather,
    legal.align_moves,
    legal.broadcast_operands,
    legal.fold_constants,
    folding.fold_select_into_producer,
    folding.fold_select_into_user,
    folding.fold_scale_into_exp,
    legal.select_as_conv,
    legal.split_wide_conv,
)
# For what the kernels' early fusions have left.
SPLITTING: tuple[Rewrite, ...] = (speed.split_concat_conv,)


def apply(graph: Graph, rewrite: Rewrite, allowed: Callable[[Graph, Op, list[Op]], bool] = lambda *_: True) -> Graph:
    """One pass over the graph. `allowed` is asked about each op's replacement."""
    for name in [op.name for op in graph.ops]:
        if name in graph and (new := rewrite(graph, graph[name])) and allowed(graph, graph[name], new):
            graph = graph.replacing(graph[name], new)
    return graph

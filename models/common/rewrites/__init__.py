"""Small graph-to-graph functions that keep the float32 result."""

from collections.abc import Callable, Iterable

from ..graph.graph import Graph
from ..graph.ops import Op
from . import folding, legal, speed

# Gives the ops that replace `op`, or nothing where it does not apply.
Rewrite = Callable[[Graph, Op], list[Op] | None]

# In the order they run. The device needs the ones that `OPTIONAL` does not name.
_REWRITES: tuple[Rewrite, ...] = (
    legal.drop_empty,
    folding.fold_batch_norm,
    folding.fuse_relu,
    speed.chain_pools,
    legal.transposed_conv_as_shuffle,
    legal.split_large_pool,
    legal.pad_before_pool,
    legal.nest_long_concat,
    legal.align_moves,
    legal.broadcast_operands,
    legal.fold_constants,
    folding.fold_select_into_producer,
    folding.fold_select_into_user,
    legal.select_as_conv,
    legal.split_wide_conv,
    folding.fuse_concat,
    speed.split_concat_conv,
    folding.fuse_elementwise,
    folding.fuse_activation,
)
OPTIONAL = tuple(rewrite.__name__ for rewrite in _REWRITES if rewrite.__module__ != legal.__name__)
DEFAULT = tuple(name for name in OPTIONAL if name != "split_concat_conv")


def apply(graph: Graph, rewrite: Rewrite, allowed: Callable[[Op], bool] = lambda _: True) -> Graph:
    """One pass over the graph. A replacement is skipped unless all of its ops are `allowed`."""
    for name in [op.name for op in graph.ops]:
        if name in graph and (new := rewrite(graph, graph[name])) and all(map(allowed, new)):
            graph = graph.replacing(graph[name], new)
    return graph


def rewritten(graph: Graph, names: Iterable[str], allowed: Callable[[Op], bool] = lambda _: True) -> Graph:
    """The graph in a form that the device can run, with the optional rewrites `names`."""
    for rewrite in _REWRITES:
        if rewrite.__name__ not in OPTIONAL:
            graph = apply(graph, rewrite)
        elif rewrite.__name__ in names:
            graph = apply(graph, rewrite, allowed)
    return graph

"""Brings a traced graph into the form that the device runs: the rewrites, and the fusions that kernels offer."""

from collections.abc import Callable, Collection

from ..graph.graph import Graph
from ..graph.ops import Op
from ..kernels.registry import KERNELS
from ..rewrites import FIRST, SPLITTING, apply, legal, tiles

_EARLY = tuple(fusion for kernel in KERNELS for fusion in kernel.early_fusions)
_LATE = tuple(fusion for kernel in KERNELS for fusion in kernel.late_fusions)
_IN_ORDER = (*FIRST, *_EARLY, *SPLITTING, *_LATE)

OPTIONAL = tuple(
    rewrite.__name__ for rewrite in _IN_ORDER if rewrite.__module__ not in (legal.__name__, tiles.__name__)
)
DEFAULT = tuple(name for name in OPTIONAL if name not in [rewrite.__name__ for rewrite in SPLITTING])


def rewritten(
    graph: Graph,
    names: Collection[str],
    allowed: Callable[[Op], bool] = lambda _: True,
    pays: Callable[[Graph, Op, Op], bool] = lambda *_: True,
) -> Graph:
    """With the optional rewrites `names`, wherever the ops that they make are `allowed`.

    A fusion also has to pay: `pays` is given the graph, the last op that it takes, and the fused op.
    """
    for rewrite in _IN_ORDER:
        if rewrite.__name__ not in OPTIONAL:
            graph = apply(graph, rewrite)
        elif rewrite.__name__ in names and rewrite in (*_EARLY, *_LATE):
            graph = apply(graph, rewrite, lambda graph, op, new: allowed(new[0]) and pays(graph, op, new[0]))
        elif rewrite.__name__ in names:
            graph = apply(graph, rewrite, lambda _graph, _op, new: all(map(allowed, new)))
    return graph

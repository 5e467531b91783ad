"""A batch as one or more passes through the device, each of as many images as stay in L1."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from .graph.batches import with_images
from .graph.graph import Graph
from .graph.ops import Constant
from .planner.planning import Planning, Shapes

Inputs = Sequence[Tensor]
Stream = Callable[[Iterable[Inputs]], Iterator[Any]]

# Of all L1. The rest is for a conv's weights and gathered input, and for the gaps between tensors.
_TENSORS_SHARE = 0.7
_BYTES_PER_VALUE = 2


def separable_batch(graph: Graph, shapes: Shapes) -> int:
    """How many images the inputs hold, if the graph treats each alike and by itself. Else 1."""
    batch = shapes[0][0] if shapes and shapes[0] else 1
    alike = batch > 1 and all(shape[:1] == (batch,) for shape in shapes)
    return batch if alike and with_images(graph, batch, 1) else 1


def _peak_bytes(graph: Graph) -> int:
    """Of the tensors that are live together."""
    live: dict[str, int] = {}
    peak = 0
    for op in graph.ops:
        live[op.name] = 0 if isinstance(op, Constant) else math.prod(op.shape) * _BYTES_PER_VALUE
        peak = max(peak, sum(live.values()))
        live = {name: size for name, size in live.items() if not (name in op.inputs and graph.last_use(name, op))}
    return peak


def planned_in_passes(
    graph: Graph, shapes: Shapes, batch: int, planned: Shapes | None, plan: Callable[[Graph, Shapes], Planning]
) -> Planning:
    """`batch` is the graph's `separable_batch`, and `planned` are the inputs of the user's plan, if they gave one."""

    def of(images: int) -> Planning:
        fewer = with_images(graph, batch, images) if images < batch else None
        return plan(fewer, tuple((images, *shape[1:]) for shape in shapes)) if fewer else plan(graph, shapes)

    if planned and planned[0]:
        return of(planned[0][0])
    whole = of(batch)
    if batch == 1 or whole.asks_for_sharding:  # The user's sharding is for the shapes that they gave.
        return whole
    fitting = batch * _TENSORS_SHARE * whole.target.cores * whole.target.l1_bytes / _peak_bytes(whole.graph)
    images = max(count for count in range(1, batch + 1) if batch % count == 0 and count <= max(1, fitting))
    return whole if images == batch else of(images)


def passes_of(inputs: Inputs, images: int) -> Iterator[Inputs]:
    """The last pass is filled up with its last image."""
    for parts in zip(*(x.split(images) for x in inputs), strict=True):
        missing = images - len(parts[0])
        yield [torch.cat([x, *[x[-1:]] * missing]) for x in parts] if missing else parts


def stream_in_passes(stream: Stream, batches: Iterable[Inputs], images: int) -> Iterator[Any]:
    """The result for each batch, from a `stream` that takes `images` at a time."""
    counts: deque[int] = deque()

    def passes() -> Iterator[Inputs]:
        for inputs in batches:
            counts.append(len(inputs[0]))
            yield from passes_of(inputs, images)

    results = stream(passes())
    for first in results:
        count = counts.popleft()
        others = islice(results, math.ceil(count / images) - 1)
        yield first if count == images else _joined([first, *others], count)


def _joined(results: Sequence[Any], count: int) -> Any:
    return tree_map(lambda *parts: torch.cat(parts)[:count], *results)

"""The same graph for fewer images.

It is cut from the traced one, not traced again: a module may hold its batch size, or compute with it.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from .graph import Graph
from .ops import Constant, Gather, Input, Op, Resample, Shape, parts


class _Mixes(Exception):
    """An op's result for one image depends on another, or on its place in the batch."""


def with_images(graph: Graph, batch: int, images: int) -> Graph | None:
    """The graph for `images` in place of `batch`. None unless it treats every image alike, and by itself."""
    for shape, order in zip(graph.output_shapes, graph.output_orders or [()] * len(graph.outputs), strict=True):
        if shape[:1] != (batch,) or next((axis for axis in order if shape[axis] > 1), 0):
            return None
    if any(graph[name].shape.n % batch for name in graph.outputs):
        return None
    try:
        ops = tuple(_resized(op, [graph[name].shape for name in op.inputs], batch, images) for op in graph.ops)
    except _Mixes:
        return None
    return replace(graph, ops=ops, output_shapes=tuple((images, *shape[1:]) for shape in graph.output_shapes))


def _resized(op: Op, sources: Sequence[Shape], batch: int, images: int) -> Op:
    """Each image has its own part of a tensor whose first size is a multiple of the batch. They share any other."""
    if op.shape.n % batch:
        if isinstance(op, Input) or any(source.n % batch == 0 for source in sources):
            raise _Mixes
        return op
    op = replace(op, shape=op.shape._replace(n=op.shape.n // batch * images))
    match op:
        case Constant():
            first, *others = op.value.chunk(batch)
            if not all(torch.equal(first, other) for other in others):
                raise _Mixes
            return replace(op, value=first.repeat(images, 1, 1, 1))
        case Resample():
            picks = _picks_for(torch.tensor(op.images), [sources[0].n], sources, batch, images)
            return replace(op, images=tuple(picks.tolist()))
        case Gather():
            runs = [source.pixels * parts(source.c, op.unit) for source in sources]
            return replace(op, picks=_picks_for(op.picks, runs, sources, batch, images))
    return op


def _picks_for(picks: Tensor, counts: Sequence[int], sources: Sequence[Shape], batch: int, images: int) -> Tensor:
    """`picks` number the items of all the sources in turn, of which they have `counts`. -1 picks none."""
    by_image = picks.unflatten(0, (batch, -1))
    first, image = by_image[0], torch.arange(batch).view(-1, *[1] * picks.ndim)
    resized, repeated = torch.full_like(by_image, -1), torch.full_like(by_image, -1)
    start = new_start = 0
    for count, source in zip(counts, sources, strict=True):
        shared = source.n % batch > 0
        own = count if shared else count // batch
        from_here, place = (start <= first) & (first < start + own), first - start + image * (0 if shared else own)
        repeated = torch.where(from_here, start + place, repeated)
        resized = torch.where(from_here, new_start + place, resized)
        start, new_start = start + count, new_start + own * (1 if shared else images)
    if not (repeated == by_image).all():
        raise _Mixes
    return resized[:images].flatten(0, 1).to(picks.dtype)

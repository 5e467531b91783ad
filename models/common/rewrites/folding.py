"""Rewrites that merge one op into its neighbour."""

from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from ..graph.graph import Graph
from ..graph.ops import Concat, Constant, Conv, ConvTranspose, Map, Op, Select, Step

OpT = TypeVar("OpT", bound=Op)

# Each operand of a fused chain takes a circular buffer.
_MOST_OPERANDS = 4
_MOST_SOURCES = 4


def _merged(kept: OpT, absorbed: Op, **changes: object) -> OpT:
    return replace(kept, covers=(*kept.covers, *absorbed.layers), **changes)  # type: ignore[arg-type]


def _scale_and_shift(graph: Graph, op: Map) -> tuple[Tensor, Tensor] | None:
    """The per-channel factors of a map that does nothing else."""
    operands = [graph[name] for name in op.inputs[1:]]
    if any(step.function not in ("add", "sub", "mul") for step in op.steps):
        return None
    if not all(isinstance(operand, Constant) and operand.shape.pixels == 1 for operand in operands):
        return None
    probe = torch.tensor([0.0, 1.0], dtype=torch.float64).view(2, 1, 1, 1).expand(2, op.shape.c, 1, 1)
    at_zero, at_one = op.run(probe, *(operand.run() for operand in operands)).flatten(1)
    scale, shift = (at_one - at_zero).float(), at_zero.float()
    # An infinity, as in a mask of logits, would turn weights into NaN.
    return (scale, shift) if scale.isfinite().all() else None


def fold_batch_norm(graph: Graph, op: Op) -> list[Op] | None:
    """Batch norm, or any other per-channel scale and shift, goes into the weights of the conv before it."""
    if not isinstance(op, Map) or not graph.used_once(op.inputs[0]):
        return None
    conv = graph[op.inputs[0]]
    if not isinstance(conv, Conv | ConvTranspose) or getattr(conv, "relu", False) or conv.shape != op.shape:
        return None
    if not (factors := _scale_and_shift(graph, op)):
        return None
    scale, shift = factors
    weight = conv.weight * scale.view((-1, 1, 1, 1) if isinstance(conv, Conv) else (1, -1, 1, 1))
    return [_merged(conv, op, weight=weight, bias=shift if conv.bias is None else conv.bias * scale + shift)]


def fuse_relu(graph: Graph, op: Op) -> list[Op] | None:
    """The packer applies ReLU to a conv's result at no cost."""
    if isinstance(op, Map) and op.steps == (Step("relu"),) and graph.used_once(op.inputs[0]):
        conv = graph[op.inputs[0]]
        if isinstance(conv, Conv):
            return [_merged(conv, op, relu=True)]
    return None


def fold_select_into_producer(graph: Graph, op: Op) -> list[Op] | None:
    """A conv whose channels are only picked from computes just the picked ones."""
    if not isinstance(op, Select):
        return None
    conv = graph[op.inputs[0]]
    if not isinstance(conv, Conv) or not all(isinstance(user, Select) for user in graph.users[conv.name]):
        return None
    weight = op.run(conv.dense_weight().transpose(0, 1)).transpose(0, 1).contiguous()
    bias = None if conv.bias is None else op.run(conv.bias.view(1, -1, 1, 1)).flatten()
    covers = (*op.covers, *conv.layers)
    return [replace(conv, name=op.name, covers=covers, shape=op.shape, weight=weight, bias=bias, groups=1)]


def fold_select_into_user(graph: Graph, op: Op) -> list[Op] | None:
    """A conv reads the channels it wants straight from their source, if that makes it at most a little wider."""
    if not isinstance(op, Conv) or not isinstance(select := graph[op.inputs[0]], Select):
        return None
    channels = graph[select.inputs[0]].shape.c
    if channels >= select.shape.c + 32:
        return None
    weight = torch.zeros(op.shape.c, channels + 1, *op.kernel)
    weight.index_add_(1, torch.tensor(select.channels) % (channels + 1), op.dense_weight())
    return [_merged(op, select, inputs=select.inputs, weight=weight[:, :channels].contiguous(), groups=1)]


def fuse_elementwise(graph: Graph, op: Op) -> list[Op] | None:
    """Element-wise ops in a chain run as one kernel, under the name of the last."""
    if not isinstance(op, Map):
        return None
    orders = [op.inputs]
    if op.steps[0] in (Step("add"), Step("mul")):
        orders.insert(0, (op.inputs[1], op.inputs[0], *op.inputs[2:]))
    for first, *rest in orders:
        before = graph[first]
        if isinstance(before, Map) and graph.used_once(first) and len(before.inputs) + len(rest) <= _MOST_OPERANDS:
            return [_merged(op, before, inputs=(*before.inputs, *rest), steps=before.steps + op.steps)]
    return None


def fuse_concat(graph: Graph, op: Op) -> list[Op] | None:
    """A conv gathers its input from the parts of a concat, which then need not exist."""
    if not isinstance(op, Conv) or op.fused or not isinstance(concat := graph[op.inputs[0]], Concat):
        return None
    if len(concat.inputs) > _MOST_SOURCES or not graph.used_once(concat.name):
        return None
    return [_merged(op, concat, inputs=concat.inputs)]


def fuse_activation(graph: Graph, op: Op) -> list[Op] | None:
    """A conv applies its activation, and adds a residual, before its sums leave the registers."""
    if not isinstance(op, Map) or len(op.inputs) > 2:
        return None
    steps = op.steps[:-1] if op.steps[-1] == Step("relu") else op.steps
    if len(op.inputs) == 2 and steps[-1:] != (Step("add"),):
        return None
    later_first = sorted(op.inputs, key=lambda name: -graph.ops.index(graph[name]))
    for name in later_first if steps == (Step("add"),) else op.inputs[:1]:
        conv = graph[name]
        if isinstance(conv, Conv) and not conv.relu and not conv.steps and not conv.copies and graph.used_once(name):
            residual = (other for other in op.inputs if other != name)
            return [_merged(conv, op, inputs=(*conv.inputs, *residual), steps=op.steps)]
    return None

"""Rewrites that merge one op into its neighbour."""

from dataclasses import replace
from typing import TypeVar

import torch
from torch import Tensor

from ..graph.graph import Graph
from ..graph.ops import Constant, Conv, ConvTranspose, Map, Op, Select, Step

OpT = TypeVar("OpT", bound=Op)


def merged(kept: OpT, absorbed: Op, **changes: object) -> OpT:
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
    return [merged(conv, op, weight=weight, bias=shift if conv.bias is None else conv.bias * scale + shift)]


def fuse_relu(graph: Graph, op: Op) -> list[Op] | None:
    """The packer applies ReLU to a conv's result at no cost."""
    if isinstance(op, Map) and op.steps == (Step("relu"),) and graph.used_once(op.inputs[0]):
        conv = graph[op.inputs[0]]
        if isinstance(conv, Conv):
            return [merged(conv, op, relu=True)]
    return None


def fold_select_into_producer(graph: Graph, op: Op) -> list[Op] | None:
    """A conv whose channels are only picked from computes just the picked ones."""
    if not isinstance(op, Select):
        return None
    conv = graph[op.inputs[0]]
    if not isinstance(conv, Conv) or conv.reach or not all(isinstance(user, Select) for user in graph.users[conv.name]):
        return None
    weight = op.run(conv.dense_weight().transpose(0, 1)).transpose(0, 1).contiguous()
    bias = None if conv.bias is None else op.run(conv.bias.view(1, -1, 1, 1)).flatten()
    covers = (*op.covers, *conv.layers)
    return [replace(conv, name=op.name, covers=covers, shape=op.shape, weight=weight, bias=bias, groups=1)]


def fold_select_into_user(graph: Graph, op: Op) -> list[Op] | None:
    """A conv reads the channels it wants straight from their source, if that makes it at most a little wider."""
    if not isinstance(op, Conv) or op.reach or not isinstance(select := graph[op.inputs[0]], Select):
        return None
    channels = graph[select.inputs[0]].shape.c
    if channels >= select.shape.c + 32:
        return None
    weight = torch.zeros(op.shape.c, channels + 1, *op.kernel)
    weight.index_add_(1, torch.tensor(select.channels) % (channels + 1), op.dense_weight())
    return [merged(op, select, inputs=select.inputs, weight=weight[:, :channels].contiguous(), groups=1)]


def fold_scale_into_exp(graph: Graph, op: Op) -> list[Op] | None:
    """A positive factor for each channel of a conv's exponential, such as a box's anchor, goes into the conv's bias."""
    if not isinstance(op, Map) or op.steps != (Step("mul"),):
        return None
    power, factor = (graph[name] for name in op.inputs)
    if not isinstance(power, Map) or power.steps != (Step("exp"),) or not isinstance(factor, Constant):
        return None
    conv, scale = graph[power.inputs[0]], factor.value[:1, :, :1, :1]
    if not isinstance(conv, Conv) or conv.relu or not (graph.used_once(conv.name) and graph.used_once(power.name)):
        return None
    if not ((factor.value == scale).all() and scale.log().isfinite().all()):
        return None
    bias = scale.log().flatten() + (0 if conv.bias is None else conv.bias)
    return [replace(conv, bias=bias, copies=False), merged(op, power, inputs=(conv.name,), steps=power.steps)]

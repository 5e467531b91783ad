"""Which tensors share memory in torch. The graph has none that do, so in-place ops must be followed through."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree


def _storage(tensor: Tensor) -> StorageWeakRef:
    return StorageWeakRef(tensor.untyped_storage())


def storages(values: Any) -> set[StorageWeakRef]:
    """The memory in which the tensors among `values` lie."""
    tensors = (leaf for leaf in pytree.tree_leaves(values) if isinstance(leaf, Tensor))
    return {_storage(tensor) for tensor in tensors if tensor.layout == torch.strided}


def _may_alias(node: fx.Node) -> bool:
    """No one source knows every case: `type_as` has no mark in its schema, and export makes dropout a copy."""
    target: Any = node.target
    if not isinstance(target, torch._ops.OpOverload):
        return False
    if target.is_view or torch.Tag.inplace_view in target.tags or torch.Tag.nondeterministic_seeded in target.tags:
        return True
    return bool(storages(node.meta.get("val")) & storages([source.meta.get("val") for source in node.all_input_nodes]))


def written_by(node: fx.Node) -> list[fx.Node]:
    """The tensors whose values an op changes."""
    target: Any = node.target
    if not isinstance(target, torch._ops.OpOverload) or torch.Tag.inplace_view in target.tags:
        return []
    given = dict(zip((spec.name for spec in target._schema.arguments), node.args, strict=False)) | dict(node.kwargs)
    written = [
        given.get(spec.name) for spec in target._schema.arguments if spec.alias_info and spec.alias_info.is_write
    ]
    return [leaf for leaf in pytree.tree_leaves(written) if isinstance(leaf, fx.Node)]


def _place(tensor: Tensor) -> tuple[object, ...]:
    strides = [stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True) if size > 1]
    return tensor.shape, strides, tensor.storage_offset(), tensor.dtype


def _overlap(first: Tensor, second: Tensor) -> bool:
    if first.dtype != second.dtype:
        return True
    marks = torch.zeros(first.untyped_storage().nbytes() // first.element_size(), dtype=torch.bool)
    one, other = (marks.as_strided(x.shape, x.stride(), x.storage_offset()) for x in (first, second))
    one.fill_(True)
    return bool(other.any())


class Memory:
    """Gives every node a twin without data, and lets torch itself say which twins are views of which."""

    def __init__(self) -> None:
        self._twins: dict[fx.Node, Any] = {}
        self._sharing: dict[StorageWeakRef, list[fx.Node]] = defaultdict(list)

    def allocate(self, node: fx.Node, result: Any) -> None:
        """Give `node` memory of its own, laid out like `result`."""

        def twin(x: Tensor) -> Tensor:
            strides = x.stride() if x.layout == torch.strided else torch.empty(x.shape, device="meta").stride()
            return torch.empty_strided(x.shape, strides, dtype=x.dtype, device="meta")

        self._keep(node, pytree.tree_map_only(Tensor, twin, result))

    def follow(self, node: fx.Node, result: Any) -> None:
        """Place the result of an op, which is laid out like `result` unless it is a view."""
        written = written_by(node)
        if len(written) == 1 and isinstance(result, Tensor):
            self._keep(node, self._twins[written[0]])
        elif not written and _may_alias(node):
            arguments = fx.node.map_arg((node.args, node.kwargs), self._twins.get)
            args, kwargs = pytree.tree_map_only(torch.device, lambda _: torch.device("meta"), arguments)
            self._keep(node, node.target(*args, **kwargs))  # type: ignore[operator]
        else:
            self.allocate(node, result)

    def pick(self, node: fx.Node, results: fx.Node, index: int) -> None:
        """Place one of an op's several results."""
        self._keep(node, self._twins[results][index])

    def _keep(self, node: fx.Node, twin: Any) -> None:
        if isinstance(twin, Tensor):
            self._sharing[_storage(twin)].append(node)
        self._twins[node] = twin

    def owner(self, node: fx.Node) -> fx.Node:
        """The node that allocated the memory in which `node` lies."""
        return self._sharing[_storage(self._twins[node])][0]

    def reached(self, written: fx.Node) -> Iterator[tuple[fx.Node, bool]]:
        """The tensors that a change to `written` changes, each with whether it is the very same elements."""
        twin = self._twins[written]
        for node in self._sharing[_storage(twin)]:
            same = _place(self._twins[node]) == _place(twin)
            if same or _overlap(twin, self._twins[node]):
                yield node, same

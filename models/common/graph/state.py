"""What a module holds, and whether `forward` changes it. A port computes every frame from the same state."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from .memory import storages

_BOOKKEEPING = frozenset(vars(nn.Module()))


def _held(module: nn.Module) -> dict[str, list[Any]]:
    """Every parameter, buffer and plain attribute by its path, with lists and dicts flattened."""
    held = {}
    for path, layer in module.named_modules():
        for name, value in {**vars(layer), **layer._parameters, **layer._buffers}.items():
            if name not in _BOOKKEEPING:
                is_nested = isinstance(value, list | dict)
                held[f"{path}.{name}" if path else name] = pytree.tree_leaves(value) if is_nested else [value]
    return held


def _tensors(held: dict[str, list[Any]]) -> list[tuple[str, Tensor]]:
    return [(name, leaf) for name, leaves in held.items() for leaf in leaves if isinstance(leaf, Tensor)]


def private_copy(module: nn.Module) -> nn.Module:
    """A copy that shares no memory with `module`."""
    # `deepcopy` rejects tensors with a gradient history, such as the weight that `weight_norm` computes.
    computed = {id(tensor): tensor.detach().clone() for _, tensor in _tensors(_held(module)) if not tensor.is_leaf}
    return copy.deepcopy(module, computed)


def _version(tensor: Tensor) -> object:
    """An assignment to `.data` gives a tensor other memory, and torch does not count it as a change."""
    return tensor._version, storages(tensor)


@dataclass
class Changes:
    written: list[str] = field(default_factory=list)  # tensors that were changed in place
    assigned: list[str] = field(default_factory=list)  # attributes that hold other objects than before


@contextmanager
def watching(module: nn.Module) -> Iterator[Changes]:
    """What a call of `module` changes. It takes hooks to see that, because export puts most of it back afterwards."""
    changes = Changes()
    before: dict[str, list[Any]] = {}
    versions: list[tuple[str, Tensor, object]] = []

    def start(*_: Any) -> None:
        before.update(_held(module))
        versions.extend((name, tensor, _version(tensor)) for name, tensor in _tensors(before))

    def finish(*_: Any) -> None:
        changes.written += [name for name, tensor, version in versions if _version(tensor) != version]
        for name, leaves in _held(module).items():
            if list(map(id, leaves)) != list(map(id, before.get(name, ()))):
                changes.assigned.append(name)

    with module.register_forward_pre_hook(start, prepend=True), module.register_forward_hook(finish):
        yield changes


def _same(first: Any, second: Any) -> bool:
    try:
        torch.testing.assert_close(first, second, rtol=0, atol=0, equal_nan=True)
    except (AssertionError, TypeError):
        return False
    return True


def _other_frame(inputs: Sequence[Tensor], seed: int) -> list[Tensor]:
    generator = torch.Generator().manual_seed(seed)
    return [(torch.rand(x.shape, generator=generator) * 2).to(x.dtype) for x in inputs]


def remembers(module: nn.Module, inputs: Sequence[Tensor]) -> bool:
    """Whether one call changes the next one's result. Caches, and features kept for a later look, do not."""
    fresh, used = private_copy(module), private_copy(module)
    used(*_other_frame(inputs, 0))
    return not _same(fresh(*_other_frame(inputs, 1)), used(*_other_frame(inputs, 1)))


def updated_by_a_call(module: nn.Module, inputs: Sequence[Tensor]) -> list[str]:
    """The tensors whose values a real call changes. This sees updates through `.data`, which export cannot trace."""
    used = private_copy(module)
    # A forward that fails has changed what it has changed, and the caller reports the failure.
    with suppress(Exception):
        used(*_other_frame(inputs, 0))
    before, after = _held(module), _held(used)
    return [name for name, _ in _tensors(before) if not _same(before[name], after.get(name))]

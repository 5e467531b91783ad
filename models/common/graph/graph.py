"""The graph: ops in the order they run, and how the module's inputs and outputs map to them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree as pytree

from .ops import Constant, Input, Map, Op, Step
from .values import Layout

Evaluate = Callable[..., Tensor]


@dataclass(frozen=True, eq=False)
class Graph:
    ops: tuple[Op, ...]
    outputs: tuple[str, ...]
    output_shapes: tuple[tuple[int, ...], ...]  # as the module returns them
    output_structure: pytree.TreeSpec
    # For each output, its axes as they lie in its op's [pixel, channel], the slowest first. None are listed for an
    # output that is its op's NCHW result, reshaped.
    output_orders: tuple[tuple[int, ...], ...] = ()

    @cached_property
    def _by_name(self) -> dict[str, Op]:
        return {op.name: op for op in self.ops}

    def __getitem__(self, name: str) -> Op:
        return self._by_name[name]

    def __contains__(self, name: str) -> bool:
        return name in self._by_name

    @cached_property
    def layers(self) -> tuple[Op, ...]:
        """The ops that the device computes."""
        return tuple(op for op in self.ops if not isinstance(op, Input | Constant))

    @cached_property
    def users(self) -> Mapping[str, list[Op]]:
        users = defaultdict(list)
        for op in self.ops:
            for name in dict.fromkeys(op.inputs):
                users[name].append(op)
        return users

    def used_once(self, name: str) -> bool:
        return name not in self.outputs and sum(user.inputs.count(name) for user in self.users[name]) == 1

    def last_use(self, name: str, op: Op) -> bool:
        """Whether `op` is the last to need the tensor `name`."""
        return self.users[name][-1] is op

    def replacing(self, old: Op, new: Iterable[Op]) -> "Graph":
        """The graph with `new` in the place of `old`, less any op left unused.

        The last of `new` takes its users, unless that was in the graph already and another one has `old`'s name.
        """
        new = tuple(new)
        names = {op.name for op in new}
        result = old.name if old.name in names and new[-1].name in self else new[-1].name
        ops: list[Op] = []
        for op in self.ops:
            if op is old:
                ops += new
            elif old.name in op.inputs and result != old.name:
                ops.append(replace(op, inputs=tuple(result if name == old.name else name for name in op.inputs)))
            elif op.name not in names:
                ops.append(op)
        outputs = tuple(result if name == old.name else name for name in self.outputs)
        return replace(self, ops=tuple(ops), outputs=outputs).pruned()

    def pruned(self) -> "Graph":
        needed = set(self.outputs)
        for op in reversed(self.ops):
            if op.name in needed:
                needed.update(op.inputs)
        return replace(self, ops=tuple(op for op in self.ops if op.name in needed))

    def feed(self, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        """The module's inputs as the graph's."""
        sources = (op for op in self.ops if isinstance(op, Input))
        return {op.name: inputs[op.position].detach().float().reshape(op.shape) for op in sources}

    def walk(
        self, feed: Mapping[str, Tensor], evaluate: Evaluate = lambda op, *inputs: op.run(*inputs)
    ) -> Iterator[tuple[Op, Tensor]]:
        """Every op with its result, by `evaluate(op, *inputs)`. Holds only the tensors that are still needed."""
        live: dict[str, Tensor] = {}
        for op in self.ops:
            with torch.no_grad():
                result = feed[op.name] if isinstance(op, Input) else evaluate(op, *(live[name] for name in op.inputs))
            for name in set(op.inputs):
                if self.last_use(name, op):
                    del live[name]
            live[op.name] = result
            yield op, result

    def collect(self, results: Iterable[tuple[Op, Tensor]]) -> dict[str, Tensor]:
        return {op.name: result for op, result in results if op.name in self.outputs}

    def expected(self, feed: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The outputs in float32."""
        return self.collect(self.walk(feed))

    def returned(self, outputs: Mapping[str, Tensor]) -> Any:
        """The graph's outputs as the module's."""
        tensors = []
        for name, shape, order in zip_longest(self.outputs, self.output_shapes, self.output_orders):
            x = outputs[name]
            x = Layout(order, ()).tensor(x.permute(0, 2, 3, 1), shape).contiguous() if order else x.reshape(shape)
            tensors.append(x if self._scores_of[name] == name else x.long())
        return pytree.tree_unflatten(tensors, self.output_structure)

    def as_outputs(self, returned: Any) -> dict[str, Tensor]:
        """The reverse."""
        outputs = {}
        for name, x, order in zip_longest(self.outputs, pytree.tree_leaves(returned), self.output_orders):
            n, c, h, w = self[name].shape
            x = x.permute(order).reshape(n, h, w, c).permute(0, 3, 1, 2) if order else x.reshape(n, c, h, w)
            outputs[name] = x.float()
        return outputs

    @cached_property
    def _scores_of(self) -> dict[str, str]:
        """For each op that holds an argmax, the one whose largest values it finds. Other ops stand for themselves."""
        scores: dict[str, str] = {}
        for op in self.ops:
            found = [scores[name] for name in op.inputs if scores[name] != name]
            found += op.inputs[:1] if isinstance(op, Map) and Step("nonnegative") in op.steps else ()
            scores[op.name] = found[0] if found else op.name
        return scores

    @cached_property
    def judged(self) -> "Graph":
        """The graph whose outputs' PCC counts. That of indices means nothing, so their scores take their place."""
        outputs = tuple(self._scores_of[name] for name in self.outputs)
        return self if outputs == self.outputs else replace(self, outputs=outputs).pruned()

    def __call__(self, *inputs: Tensor) -> Any:
        """Run in float32."""
        return self.returned(self.expected(self.feed(inputs)))

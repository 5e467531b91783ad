"""What handlers build ops with: it also makes an image of a view, where an op needs one."""

from dataclasses import replace

from torch import Tensor

from .arranging import arranged
from .collector import Collector
from .ops import Input, Op, Shape
from .values import Layout, Unsupported, Value, as_4d

_NCHW = Layout((0, 2, 3), (1,))


class Builder(Collector):
    def __init__(self) -> None:
        super().__init__()
        self._arranged: dict[tuple[Value, Shape], Op] = {}

    def viewed(self, x: Value | Tensor, shape: Shape) -> Op:
        """`x` reshaped. That is free for inputs and constants, which the host lays out."""
        if 0 in shape:
            raise Unsupported("an empty input to a layer whose result is not empty")
        if isinstance(x, Tensor):
            return self.constant(x.reshape(shape))
        if x.picked is None and x.op.shape == shape:
            return x.op
        if x.picked is None and isinstance(x.op, Input):
            self.ops.append(replace(x.op, name=self._unique(x.op.name), shape=shape))
            return self.ops[-1]
        if (x, shape) not in self._arranged:
            self._arranged[x, shape] = arranged(self, x.op, _NCHW.matrix(x.places.reshape(shape)), shape)
        return self._arranged[x, shape]

    def named(self, result: Value, first: int) -> Value:
        """Gives the layer's name to the op that ends it, if none of its ops, from number `first` on, has that yet."""
        if result.op not in self.ops[first:][-1:] or any(op.name == self.layer for op in self.ops[first:]):
            return result
        self.ops[-1] = replace(result.op, name=self.layer, covers=())
        self._arranged = {key: op for key, op in self._arranged.items() if op is not result.op}
        return Value(self.ops[-1], result.shape, result.picked)

    def image(self, x: Value | Tensor) -> Op:
        return self.viewed(x, as_4d(x.shape))

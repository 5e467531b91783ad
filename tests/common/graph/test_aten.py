"""Every aten op that the tracer accepts, against torch. `TTPORT_EXAMPLES=70` searches for minutes."""

import math
import os
import warnings
from dataclasses import dataclass, field

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, reject, settings
from hypothesis import strategies as st
from torch import nn
from torch.utils import _pytree as pytree
from ttport import InputError
from ttport.common.graph.aten import HANDLERS
from ttport.common.graph.trace import trace
from ttport.common.planner import rewriting

aten = torch.ops.aten
EXAMPLES = int(os.environ.get("TTPORT_EXAMPLES", 5))


def seeded(examples):
    quiet = {"suppress_health_check": list(HealthCheck), "report_multiple_bugs": False}
    return settings(max_examples=examples, deadline=None, derandomize=True, database=None, **quiet)


@dataclass(frozen=True)
class T:
    """A tensor argument: an input, the result of an earlier layer, or a constant of the module."""

    shape: tuple
    source: str = "computed"
    dtype: torch.dtype = torch.float32
    values: object = None  # "positive", or the values themselves

    def made(self, generator):
        if self.values not in (None, "positive"):
            return torch.tensor(self.values, dtype=self.dtype).reshape(self.shape)
        x = torch.randn(self.shape, generator=generator) * 3
        if self.dtype.is_floating_point:
            return (x.abs() + 0.5 if self.values else x).to(self.dtype)
        return (x * 20).long().to(self.dtype)


@dataclass
class Call:
    function: object
    args: tuple
    kwargs: dict = field(default_factory=dict)


class Calling(nn.Module):
    """Makes one call, in the layer `layer`."""

    def __init__(self, call):
        super().__init__()
        self.layer = _Layer(call)

    def forward(self, *inputs):
        return self.layer(*inputs)

    def inputs(self, seed):
        generator = torch.Generator().manual_seed(seed)
        return tuple(spec.made(generator) for spec in self.layer.specs if spec.source != "constant")


class _Layer(nn.Module):
    def __init__(self, call):
        super().__init__()
        # In a closure, because ops cannot be deep-copied.
        self.call = lambda tensors: _filled(call, tensors)
        self.specs = [leaf for leaf in pytree.tree_leaves((call.args, call.kwargs)) if isinstance(leaf, T)]
        for number, spec in enumerate(self.specs):
            if spec.source == "constant":
                self.register_buffer(f"c{number}", spec.made(torch.Generator().manual_seed(100 + number)))

    def forward(self, *inputs):
        inputs, tensors = iter(inputs), []
        for number, spec in enumerate(self.specs):
            x = getattr(self, f"c{number}").clone() if spec.source == "constant" else next(inputs)
            tensors.append(x * 0.5 if spec.source == "computed" and x.is_floating_point() else x)
        return self.call(iter(tensors))


def _filled(call, tensors):
    args, kwargs = pytree.tree_map_only(T, lambda _: next(tensors), (call.args, call.kwargs))
    return call.function(*args, **kwargs)


def agrees(module, examples, inputs):
    """Whether the module was accepted. If so it gives torch's result, and if not the refusal names the layer."""
    try:
        with warnings.catch_warnings(), torch.no_grad():
            warnings.simplefilter("ignore")
            expected = module(*(x.clone() for x in inputs))
    except (RuntimeError, IndexError, ValueError, TypeError):
        reject()
    if not pytree.tree_leaves(expected):
        reject()  # A network must return something.
    try:
        graph = trace(module, examples)
    except InputError as error:
        if str(error).startswith("Cannot trace"):
            # Only a call that export itself rejects may go without a layer's name.
            with pytest.raises(type(error.__cause__)):
                torch.export.export(module, tuple(x.clone() for x in examples), strict=False)
        else:
            assert all(line.startswith("  layer.") for line in str(error).splitlines()[1:]), error
        return False
    expected = [x.float() for x in pytree.tree_leaves(expected)]
    for form in (graph, rewriting.rewritten(graph, rewriting.OPTIONAL)):
        for op, result in form.walk(form.feed(inputs)):
            assert result.shape == op.shape, op.name
        actual = [x.float() for x in pytree.tree_leaves(form(*inputs))]
        torch.testing.assert_close(actual, expected, atol=2e-4, rtol=1e-4, equal_nan=True)
    return True


class Draw:
    """Draws the arguments of a call. Ordinary ones must be accepted; `wild` ones are anything that torch takes."""

    def __init__(self, draw, wild):
        self.draw, self.wild = draw, wild

    def one(self, *ordinary, wild=()):
        return self.draw(st.sampled_from([*ordinary, *(wild if self.wild else ())]))

    def int(self, low, high):
        return self.draw(st.integers(low, high))

    def flag(self):
        return self.one(False, True)

    def number(self):
        return self.one(0.5, 2, -1.5, 1, wild=(0, True, -3))

    def pair(self, low, high):
        first, second = self.int(low, high), self.int(low, high)
        return self.one((first, second), first, wild=([first],))

    def shape(self, *ranks):
        rank = self.one(*ranks or (4, 2, 3, 1, 0), wild=(4, 3, 2, 1, 0))
        return tuple(self.one(3, 2, 1, 5, 8, wild=(1, 0)) for _ in range(rank))

    def tensor(self, shape=None):
        shape = self.shape() if shape is None else shape
        dtype = self.one(torch.float32, wild=(torch.float32,) * 8 + (torch.uint8, torch.int64, torch.bool))
        return T(tuple(shape), self.one("computed", "input", wild=("computed", "constant")), dtype)

    def constant(self, *shape, **options):
        return T(shape, self.one("constant", wild=("constant",) * 4 + ("input",)), **options)

    def image(self, channels=None, smallest=7):
        """Batched or not."""
        images = self.one((1,), (2,), (), wild=((0,),))
        sides = (self.int(1 if self.wild else smallest, 14) for _ in range(2))
        return self.tensor((*images, channels or self.one(3, 1, 8), *sides))

    def batch(self):
        return self.tensor((self.one(1, 2), self.one(3, 1, 8), self.int(4, 30), self.int(4, 30)))

    def dim(self, x):
        return self.int(-max(len(x.shape), 1), max(len(x.shape), 1) - 1)

    def some(self, **kwargs):
        """Leaves some keywords to their defaults."""
        return {key: value for key, value in kwargs.items() if self.flag()}

    def op(self, name):
        """The op, or its in-place form."""
        return getattr(aten, self.one(name, f"{name}_") if hasattr(aten, f"{name}_") else name)


STRATEGIES = {}


def draws(*names):
    def register(function):
        STRATEGIES.update(dict.fromkeys(names, function))
        return function

    return register


@draws("conv2d")
def _conv(d, _):
    groups, stride = d.one(1, 2), d.pair(1, 3)
    inputs, outputs = d.int(1, 3), groups * d.int(1, 3)
    weight = d.constant(outputs, inputs, d.int(1, 4), d.int(1, 4))
    padding = d.one(d.pair(0, 3), "same", "valid")
    options = d.some(bias=d.constant(outputs), dilation=d.pair(1, 2), stride=1 if padding == "same" else stride)
    return Call(F.conv2d, (d.image(groups * inputs), weight), {"padding": padding, "groups": groups, **options})


@draws("conv_transpose2d")
def _conv_transpose(d, _):
    groups, outputs, stride = d.one(1, wild=(1, 2)), d.one(3, 8, 1), (d.int(1, 3), d.int(1, 3))
    weight = d.constant(2 * groups, outputs, d.int(1, 4), d.int(1, 4))
    extra = tuple(d.int(0, step - 1) for step in stride)
    options = d.some(bias=d.constant(groups * outputs), padding=d.pair(0, 3), output_padding=extra)
    options |= {"stride": stride, "groups": groups, "dilation": d.one(1, wild=(1, 2))}
    return Call(F.conv_transpose2d, (d.image(2 * groups), weight), options)


@draws("linear")
def _linear(d, _):
    x = d.tensor(d.shape(2))
    weight = d.constant(*d.one((4,), wild=((4,), ())), *x.shape[-1:])
    bias = d.constant(*d.one((4,), wild=((), (1,), (1, 4), (*x.shape[:1], 4))))
    return Call(F.linear, (x, weight), d.some(bias=bias))


@draws("batch_norm")
def _batch_norm(d, _):
    x = d.tensor(d.shape(4, 2))
    each = d.constant(*x.shape[1:2])
    options = d.some(weight=each, bias=d.constant(*each.shape), eps=0.1, training=d.one(False, wild=(True,)))
    return Call(F.batch_norm, (x, each, d.constant(*each.shape, values="positive")), options)


def _window(d):
    kernel = (d.int(1, 4), d.int(1, 4))
    padding = tuple(d.int(0, size // 2) for size in kernel)
    return {"kernel_size": kernel, "ceil_mode": d.flag(), **d.some(stride=d.pair(1, 4), padding=padding)}


def _pooled(function, d):
    """The pool with its indices, which ordinary networks do not use."""
    count = d.one(1, wild=(2,))
    return lambda *args, **kwargs: function(*args, **kwargs)[:count]


@draws("max_pool2d", "max_pool2d_with_indices")
def _max_pool(d, name):
    function = F.max_pool2d if name == "max_pool2d" else _pooled(F.max_pool2d_with_indices, d)
    return Call(function, (d.image(),), _window(d) | d.some(dilation=d.pair(1, 2)))


@draws("avg_pool2d")
def _avg_pool(d, _):
    options = d.some(count_include_pad=False, divisor_override=d.one(3, 1, -2))
    return Call(F.avg_pool2d, (d.image(),), _window(d) | options)


@draws("adaptive_avg_pool2d", "adaptive_max_pool2d")
def _adaptive_pool(d, name):
    x = d.image()
    size = [d.one(*range(1, side + 3), None, wild=(0, 20)) for side in x.shape[-2:]]
    with_indices = _pooled(F.adaptive_max_pool2d_with_indices, d)
    return Call(d.one(getattr(F, name), *[with_indices] * ("max" in name)), (x, d.one(size, 1)))


@draws("mean", "sum", "amax")
def _reduction(d, name):
    x = d.one(d.batch(), d.tensor(d.shape(4, 3, 2)), wild=(d.tensor(),))
    dims = d.one([(-1, -2)], [d.dim(x)], [(0, -1)], [], wild=([None], [()], [(0, 2, 3)]))
    options = d.some(dtype=d.one(torch.float32, torch.float64, wild=(torch.bfloat16,))) if name != "amax" else {}
    options |= d.some(keepdim=True) if dims else {}
    return Call(getattr(torch, name), (x, *dims), options)


@draws("max", "argmax")
def _largest(d, name):
    x, dim, _length = _along(d)
    if name == "max" and d.one(False, False, True):
        return Call(torch.max, (x, *d.one((), (T(x.shape),))))
    return Call(getattr(torch, name), (x, dim), d.some(keepdim=True))


@draws("softmax", "_softmax", "log_softmax")
def _softmax(d, name):
    x, dim, _length = _along(d)
    return Call(getattr(aten, name), (x, dim, *[False] * (name == "_softmax")))


@draws("layer_norm")
def _layer_norm(d, _):
    x = d.tensor(d.shape(4, 3, 2))
    shape = x.shape[-d.int(1, 2) :]
    return Call(F.layer_norm, (x, shape), d.some(weight=d.constant(*shape), bias=d.constant(*shape)) | {"eps": 0.1})


@draws("group_norm", "instance_norm")
def _group_norm(d, name):
    groups, each = d.int(1, 3), d.one(2, 1, 8)
    x, own = d.tensor((d.int(1, 2), groups * each, d.int(2, 9), d.int(1, 9))), d.constant(groups * each)
    return Call(getattr(F, name), (x, *[groups] * (name == "group_norm")), d.some(weight=own, bias=own) | {"eps": 0.1})


@draws("matmul", "bmm", "mm")
def _matmul(d, name):
    rows, inner, columns = (d.one(3, 1, 8, 40, wild=(0,)) for _ in range(3))
    batches = {"mm": [((), ())], "bmm": [((2,), (2,))], "matmul": [((2, 3), (2, 3)), ((2, 1), (3,)), ((2,), ())]}
    first, second = d.one(*batches[name])
    x, y = d.tensor((*first, rows, inner)), d.tensor((*second, inner, columns))
    return Call(getattr(torch, name), d.one((x, y), (x, T(y.shape, "constant")), (T(x.shape, "constant"), y)))


@draws("scaled_dot_product_attention")
def _attention(d, name):
    heads, queries, keys, width = (d.int(1, 2), d.int(1, 3)), d.int(1, 9), d.int(1, 9), d.one(4, 32)
    tensors = tuple(d.tensor((*heads, count, width)) for count in (queries, keys, keys))
    options = d.some(attn_mask=d.constant(queries, keys), scale=0.1, is_causal=d.one(False, wild=(True,)))
    return Call(getattr(F, name), tensors, options)


@draws("log", "reciprocal", "rsqrt", "sqrt")
def _of_positives(d, name):
    return Call(d.op(name), (d.one(T(d.shape(), values="positive"), wild=(d.tensor(),)),))


@draws("pow")
def _power(d, _):
    x = d.tensor()
    exponent = d.one(2, 3, -1, 0.5, 1.5, 5, 6, wild=(0, d.tensor(x.shape)))
    return Call(torch.pow, d.one((x, exponent), (1.5, x)))


@draws("maximum", "true_divide")
def _of_two(d, name):
    x = d.tensor()
    return Call(getattr(torch, name), (x, T(_broadcastable(d, x.shape), d.one("computed", "constant"))))


@draws("exp", "hardsigmoid", "hardswish", "mish", "relu", "relu6", "sigmoid", "silu", "tanh", "neg")
@draws("abs", "square", "alias", "clone", "contiguous", "detach")
def _unary(d, name):
    return Call(d.op(name), (d.tensor(),))


@draws("gelu")
def _gelu(d, name):
    return Call(d.op(name), (d.tensor(),), d.one({"approximate": "tanh"}, {"approximate": "none"}, {}))


@draws("leaky_relu")
def _leaky_relu(d, name):
    return Call(d.op(name), (d.tensor(),), d.some(negative_slope=d.number()))


@draws("elu")
def _elu(d, name):
    scales = d.some(scale=d.one(1, wild=(2,)), input_scale=d.one(1, wild=(0.5,)))
    return Call(d.op(name), (d.tensor(),), d.some(alpha=d.number()) | scales)


@draws("clamp")
def _clamp(d, name):
    low, high = (d.one(d.number(), None, wild=(d.constant(), sign * math.inf)) for sign in (-1, 1))
    return Call(d.op(name), (d.tensor(),), d.one({"min": low, "max": high}, {"min": low}, {"max": high}))


@draws("hardtanh")
def _hardtanh(d, name):
    return Call(d.op(name), (d.tensor(),), d.some(min_val=d.one(-2, 0, wild=(3,)), max_val=d.one(0.5, 6)))


@draws("prelu")
def _prelu(d, _):
    x = d.tensor()
    return Call(F.prelu, (x, d.constant(*d.one(x.shape[1:2], (1,), ()))))


def _broadcastable(d, shape):
    return tuple(d.one(size, 1) for size in shape[d.int(0, len(shape)) :])


@draws("add", "sub", "mul", "div", "rsub")
def _arithmetic(d, name):
    x = d.tensor()
    shape = _broadcastable(d, x.shape)
    others = {"rsub": [], "div": [T(shape, "constant")]}.get(
        name, [T(shape, "constant"), T(shape, "input"), T(x.shape)]
    )
    y = d.one(*others, d.number(), wild=(d.tensor(shape), T((1,) * d.int(0, 4), "constant")))
    extra = {"div": {"rounding_mode": d.one(None, wild=("floor", "trunc"))}, "mul": {}}
    options = d.some(**extra.get(name, {"alpha": d.one(1, wild=(2,))}))
    if (d.wild or name not in ("div", "rsub")) and d.flag():
        return Call(getattr(torch, name), (y, x), options)
    forms = [getattr(torch, name), *([getattr(torch.Tensor, f"{name}_")] if name != "rsub" else [])]
    return Call(d.one(*forms), (x, y), options | d.one({}, wild=({}, {}, {"out": T(x.shape)})))


@draws("cat", "concat", "concatenate")
def _cat(d, name):
    x = d.tensor(d.shape(4, 2, 3))
    rank, parts = len(x.shape), [x]
    dim = d.one(0 if rank == 3 else 1, wild=(d.dim(x) % max(rank, 1),))
    for _ in range(d.int(0, 3)):
        shape = (*x.shape[:dim], d.one(2, 8, 0), *x.shape[dim + 1 :])
        parts.insert(d.int(0, len(parts)), d.one(d.tensor(shape), T(shape, "constant"), T((0,), "constant")))
    return Call(getattr(torch, name), (parts, dim - d.one(0, rank)))


def _along(d):
    """A tensor, one of its dimensions, and the length of that."""
    x = d.tensor(d.shape(4, 2, 3, 1))
    dim = d.dim(x)
    return x, dim, x.shape[dim] if x.shape else 1


@draws("slice")
def _slice(d, _):
    x, dim, _length = _along(d)
    return Call(aten.slice, (x, dim), d.some(start=d.int(-9, 9), end=d.int(-9, 9), step=d.int(1, 3)))


@draws("narrow")
def _narrow(d, _):
    x, dim, length = _along(d)
    start = d.int(0, length)
    given = d.one(start, start - length, wild=(d.constant(dtype=torch.int64, values=start),))
    return Call(torch.narrow, (x, dim, given, d.int(0, length - start)))


@draws("index_select")
def _index_select(d, _):
    x, dim, length = _along(d)
    shape = d.one((3,), (1,), (), (0,))
    values = tuple(d.int(0, max(length - 1, 0)) for _ in range(math.prod(shape)))
    return Call(torch.index_select, (x, dim, d.constant(*shape, dtype=torch.int64, values=values)))


@draws("chunk", "split", "split_with_sizes")
def _split(d, name):
    x, dim, length = _along(d)
    cut = d.int(0, length)
    sizes = d.one([cut, length - cut], [0, cut, length - cut])
    how = {"chunk": d.int(1, 4), "split": d.one(d.int(1, 4), sizes), "split_with_sizes": sizes}[name]
    return Call(getattr(aten, name), (x, how), {"dim": dim})


@draws("upsample_nearest2d", "upsample_bilinear2d")
def _upsample(d, name):
    x, size = d.one(d.batch(), wild=(d.tensor(d.shape(4)),)), (d.int(1, 90), d.int(1, 90))
    factors = tuple(d.one(2.0, 0.5, 1.03, 1.7, 2.02, 3.3) for _ in range(2))
    corners = {"align_corners": d.flag()} if "bilinear" in name else {}
    if d.one(False, False, True):
        scales = d.some(scales_h=size[0] / max(x.shape[-2:] or [1]) if d.wild and all(x.shape) else None)
        return Call(getattr(aten, name).default, (x, size), corners | scales)
    amount = d.one({"size": size}, {"scale_factor": factors, **d.some(recompute_scale_factor=True)})
    return Call(F.interpolate, (x,), {"mode": "bilinear" if corners else "nearest", **amount, **corners})


@draws("pad")
def _pad(d, _):
    mode = d.one("constant", "reflect", "replicate", "circular")
    count = d.one(4, *[2] * (mode == "constant"), wild=(0, 2, 6))
    sides = [d.int(-4 if d.wild else -1, 3) if place < 4 else d.one(0, 1) for place in range(count)]
    x = d.one(d.batch(), wild=(d.tensor(),))
    return Call(F.pad, (x, sides, mode), d.some(value=d.one(0, wild=(1.5,))))


@draws("view", "reshape", "_unsafe_view")
def _reshape(d, name):
    x = d.tensor(d.shape(4, 2))
    images = x.shape[:1]
    others = ((-1,), (1, -1), (-1, 1), (*images, -1, 1), (1, 1, 1, 1, -1), x.shape[::-1], (), torch.int32)
    return Call(getattr(aten, name), (x, d.one((*images, -1), (*images, -1, 1, 1), x.shape, wild=others)))


@draws("flatten")
def _flatten(d, _):
    x = d.tensor(d.shape(4, 2))
    return Call(torch.flatten, (x, *d.one((1,), (1, -1), wild=((), (d.dim(x), d.dim(x))))))


@draws("squeeze")
def _squeeze(d, name):
    x = d.one(d.tensor((d.int(1, 3), d.int(1, 9), 1, 1)), wild=(d.tensor(),))
    return Call(d.op(name), (x, *d.one((-1,), (2,), ([2, 3],), wild=((), (d.dim(x),)))))


@draws("unsqueeze")
def _unsqueeze(d, name):
    # Export rejects `unsqueeze_` on an input.
    x = d.one(T(d.shape(2)), wild=(d.tensor(),))
    return Call(d.op(name), (x, d.one(-1, 2, wild=(0, 1, -2))))


@draws("expand", "expand_as")
def _expand(d, name):
    shape = d.shape()
    x = d.tensor(d.one(tuple(d.one(size, 1) for size in shape), wild=(_broadcastable(d, shape),)))
    kept = [*shape[:-1], -1] if x.shape else shape
    return Call(getattr(aten, name), (x, d.one(shape, kept) if name == "expand" else d.tensor(shape)))


@draws("stack")
def _stack(d, _):
    x = d.tensor(d.shape(3, 2, 1))
    return Call(torch.stack, ([x, d.one(T(x.shape), T(x.shape, "constant"))], d.int(0, len(x.shape))))


@draws("view_as", "reshape_as")
def _reshape_as(d, name):
    x = d.tensor()
    return Call(getattr(aten, name), (x, d.tensor(x.shape[::-1])))


@draws("unflatten", "select", "unbind", "flip", "roll", "movedim", "transpose")
def _along_one(d, name):
    x, dim, length = _along(d)
    how = {"unflatten": (dim, d.one((1, -1), (-1, 1))), "select": (dim, d.int(-length, max(length - 1, 0)))}
    how |= {"unbind": (dim,), "flip": ([dim],), "roll": ([d.int(-3, 3)], [dim])}
    return Call(getattr(aten, name), (x, *how.get(name, (dim, d.dim(x)))))


@draws("permute")
def _permute(d, _):
    x = d.tensor()
    return Call(torch.permute, (x, d.draw(st.permutations(range(len(x.shape))))))


@draws("t", "numpy_T", "mT")
def _transposed(d, name):
    return Call(getattr(aten, name), (d.tensor(d.shape(2)),))


@draws("index")
def _index(d, _):
    x = d.tensor(d.shape(4, 2, 3))
    values = tuple(d.int(0, max([*x.shape, 1, 1][1] - 1, 0)) for _ in range(3))
    return Call(lambda x, indices: x[:, indices], (x, d.constant(3, dtype=torch.int64, values=values)))


@draws("repeat")
def _repeat(d, _):
    x = d.tensor(d.shape(4, 2, 3, 1))
    return Call(aten.repeat, (x, [d.int(1, 2) for _ in x.shape]))


@draws("pixel_shuffle", "pixel_unshuffle", "channel_shuffle")
def _shuffle(d, name):
    x = d.tensor((d.int(1, 2), d.one(36, 72), d.one(6, 12), 6))
    return Call(getattr(aten, name), (x, d.one(2, 3)))


@draws("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full")
def _made_like(d, name):
    x = d.tensor()
    how = [*[x.shape] * name.startswith("new"), *[2.5] * ("full" in name)]
    return Call(lambda x: x + getattr(aten, name)(x, *how), (x,))


@draws("dropout", "feature_dropout", "alpha_dropout")
def _dropout(d, name):
    return Call(d.op(name), (d.tensor(), 0.5, d.one(False, wild=(True,))))


@draws("to", "_to_copy", "type_as")
def _cast(d, name):
    narrow = (torch.float16, torch.bfloat16, torch.int32, torch.uint8, torch.bool)
    x, dtype = d.tensor(), d.one(torch.float32, torch.float64, wild=narrow)
    like = d.one(d.tensor(), T((), "constant", torch.float32 if dtype.is_floating_point else dtype))
    if name == "to":
        return Call(torch.Tensor.to, (x, *d.one((dtype,), ("cpu",), ("cpu", dtype), (like,))), d.some(copy=True))
    return Call(aten.type_as, (x, like)) if name == "type_as" else Call(aten._to_copy, (x,), d.some(dtype=dtype))


@st.composite
def calls(draw, name, wild):
    return STRATEGIES[name](Draw(draw, wild), name)


def check(call):
    module = Calling(call)
    if not module.inputs(0):
        reject()
    # Other values than were traced, so that none can have been baked in.
    return agrees(module, module.inputs(0), module.inputs(1))


def test_every_handler_has_a_strategy():
    assert set(STRATEGIES) == set(HANDLERS)


@pytest.mark.parametrize("name", STRATEGIES)
def test_ordinary_calls_are_accepted_and_agree(name, monkeypatch):
    handler, reached = HANDLERS[name], []
    monkeypatch.setitem(HANDLERS, name, lambda *arguments: reached.append(name) or handler(*arguments))

    @seeded(EXAMPLES)
    @given(calls(name, wild=False))
    def accepted(call):
        assert check(call)

    accepted()
    assert reached, "the strategy draws another op"


@pytest.mark.parametrize("name", STRATEGIES)
@seeded(EXAMPLES)
@given(st.data())
def test_any_call_agrees_or_is_refused(name, data):
    check(data.draw(calls(name, wild=True)))


# Calls that few examples would miss, each with whether it is accepted.
RARE = {
    "prelu on a sequence": (Call(F.prelu, (T((3, 3, 2)), T((3,), "constant"))), True),
    "gelu by tanh": (
        Call(
            F.gelu,
            (
                T(
                    (8, 8),
                ),
            ),
            {"approximate": "tanh"},
        ),
        True,
    ),
    "a number less a tensor": (Call(torch.sub, (2, T((2, 3)))), True),
    "division by zero": (Call(torch.div, (T((2, 3)), 0)), True),
    "one bias for all": (Call(F.linear, (T((2, 3)), T((4, 3), "constant"), T((), "constant"))), True),
    "a concat that starts with nothing": (Call(torch.cat, ([T((0,), "constant"), T((1, 2, 3, 3))], 1)), True),
    "a pad that crops all": (Call(F.pad, (T((1, 2, 3, 3)), (-3, 2))), True),
    "one index": (Call(torch.index_select, (T((2, 3)), 1, T((), "constant", torch.int64, 2))), True),
    "a mean of all, with a dtype": (Call(torch.mean, (T((1, 2, 3, 3)),), {"dtype": torch.float32}), True),
    "a mean of nothing": (Call(torch.mean, (T((1, 2, 0, 3)), (2, 3))), False),
    "statistics from the input": (Call(F.batch_norm, (T((2, 3)), T((3,)), T((3,), values="positive"))), False),
    "a cast like integers": (Call(aten.type_as, (T((2, 3)), T((), "constant", torch.int32))), False),
}


@pytest.mark.parametrize("case", RARE)
def test_rare_calls(case):
    call, accepted = RARE[case]
    assert check(call) == accepted


VIEWS = {
    "ellipsis": lambda a: a[...],
    "every channel": lambda a: a[:, : a.shape[1]],
    "first channels": lambda a: a[:, :2],
    "last chunk": lambda a: a.chunk(2, 1)[-1],
    "narrow": lambda a: a.narrow(0, 0, 1),
    "detach": lambda a: a.detach(),
    "expand": lambda a: a.expand(a.shape),
    "expand_as": lambda a: a.expand_as(a),
    "alias": lambda a: aten.alias(a),
    "contiguous": lambda a: a.contiguous(),
    "to": lambda a: a.to(torch.float32),
    "to a copy": lambda a: a.to("cpu", copy=True),
    "type_as": lambda a: a.type_as(a),
    "dropout": lambda a: F.dropout(a, 0.5, False),
    "feature_dropout": lambda a: torch.feature_dropout(a, 0.5, False),
    "alpha_dropout": lambda a: F.alpha_dropout(a, 0.5, False),
    "flatten": lambda a: a.flatten(1),
    "reshape": lambda a: a.reshape(a.shape),
    "_unsafe_view": lambda a: aten._unsafe_view(a, a.shape),
    "clone": lambda a: a.clone(),
    "pool": lambda a: F.adaptive_avg_pool2d(a, a.shape[-2:]),
    "cat": lambda a: torch.cat([a], 1),
    "sum": lambda a: a + 1,
}
CHANGES = {
    "mul_": lambda a, _: a.mul_(2),
    "relu_": lambda a, _: F.relu(a, inplace=True),
    "add_ of an input": lambda a, other: a.add_(other),
}


def _program(steps, kept):
    def run(*tensors):
        *made, other = tensors
        for name, place in steps:
            a = made[-1 - place % len(made)]
            made.append(VIEWS[name](a) if name in VIEWS else CHANGES[name](a, other))
        return [made[place % len(made)] for place in kept]

    return run


SOURCES = ("computed", "input", "constant")
STEPS = st.tuples(st.sampled_from(list(VIEWS)) | st.sampled_from(list(CHANGES)), st.integers(0, 3))


@seeded(10 * EXAMPLES)
@given(st.sampled_from(SOURCES), st.lists(STEPS, min_size=2, max_size=6), st.lists(st.integers(0, 6), max_size=2))
def test_views_and_in_place_changes_agree_or_are_refused(source, steps, kept):
    check(Call(_program(steps, [-1, *kept]), (T((2, 4, 3, 3), source), T((), "input"))))


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("changed", ["the view", "its base"])
def test_an_in_place_change_reaches_every_tensor_that_shares_it(view, changed):
    steps = [(view, 0), ("mul_", int(changed == "its base"))]
    accepted = check(Call(_program(steps, [0, 1]), (T((2, 4, 3, 3)), T((), "input"))))
    assert accepted == (view not in ("first channels", "last chunk", "narrow", "flatten"))

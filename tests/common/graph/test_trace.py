"""Modules that a tracer gets wrong easily, and what it must leave alone."""

import copy
import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import InputError, port
from ttport.common.graph.trace import evaluation_copy, trace
from ttport.common.planner import rewriting

pytestmark = pytest.mark.usefixtures("seeded")


def assert_agrees(module, *inputs):
    graph = trace(module, inputs)
    with torch.no_grad():
        expected = module(*(x.clone() for x in inputs))
    for form in (graph, rewriting.rewritten(graph, rewriting.OPTIONAL)):
        torch.testing.assert_close(form(*inputs), expected, atol=1e-4, rtol=1e-4)
    return graph


@pytest.mark.parametrize(
    ("size", "module"), [(14, nn.Upsample(46)), (26, nn.Upsample(44)), (14, nn.AdaptiveMaxPool2d(1))], ids=str
)
def test_pixels_are_torchs_own(size, module):
    frames = torch.randn(3, 1, 8, size, size).bfloat16().float()
    with port(module, (frames[0],), backend="emulator") as ported:
        for x in frames:
            assert torch.equal(ported(x), module(x))


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("amount", [{"size": (46, 44)}, {"size": (92, 110)}, {"scale_factor": (1.03, 2.02)}], ids=str)
def test_upsampling_rounds_as_torch_does(mode, amount):
    assert_agrees(nn.Upsample(mode=mode, **amount), torch.randn(1, 4, 14, 26))


def test_a_residual_block_changes_its_tensors_in_place(network):
    def forward(self, x):
        out = self.conv(x.relu_())
        out += x
        left, right = out.chunk(2, 1)
        return torch.cat([right, F.dropout(left, 0.5, False).relu_()], 1)

    x = torch.randn(1, 8, 4, 4)
    graph = assert_agrees(network(forward, conv=nn.Conv2d(8, 8, 1)), x)
    assert [op.name for op in graph.layers] == ["relu", "conv", "add", "chunk.0", "chunk.1", "relu@2", "cat"]
    assert x.min() < 0


def test_a_constant_keeps_the_value_that_it_had_when_it_was_used(network):
    def forward(_, x):
        scale = torch.ones(4, 1, 1)
        first = x * scale
        scale[:2].mul_(3)
        return first, x * scale.type_as(x)

    assert_agrees(network(forward), torch.randn(1, 4, 2, 2))


def test_each_input_may_be_reshaped(network):
    assert_agrees(network(lambda _, x, y: (x * y, y + 1)), torch.randn(2, 3, 4, 4), torch.randn(4, 4))


def test_an_infinite_shift_stays_out_of_the_weights(network):
    module = network(lambda self, x: self.linear(x) + torch.tensor([0, -math.inf]), linear=nn.Linear(4, 2))
    assert_agrees(module, torch.randn(3, 4))


def test_integer_inputs_may_be_moved_and_cast_but_not_computed_with(network):
    image = torch.randint(256, (1, 4, 2, 2), dtype=torch.uint8)
    assert_agrees(network(lambda _, x: x[:, 1:].float() / 255), image)
    with pytest.raises(InputError, match=r"add: arithmetic in torch\.uint8"):
        trace(network(lambda _, x: x + 200), (image,))


REFUSED = {
    "a pool's indices": lambda x: F.adaptive_max_pool2d(x, 1, return_indices=True),
    "mul: an in-place change to memory": lambda x: (x[:, :2].mul_(2), x),
    "to: a cast to torch.float16": lambda x: x.half().float(),
    "view: a view as another dtype": lambda x: x.view(torch.float64),
    "elu: elu with a scale": lambda x: torch.ops.aten.elu(x, 1, 2),
    "add: add with out=": lambda x: torch.add(x, 1, out=x * 2),
    "randn: random numbers": lambda x: x + torch.randn(4),
    "uniform: random numbers": lambda x: x + torch.ones(4).uniform_(),
    "dropout: random numbers": lambda x: x + F.dropout(torch.ones(4)),
    "item: item": lambda x: x * x.max().item(),
    "nonzero: nonzero": lambda x: x.nonzero().float().relu(),
    "sort: sort": lambda x: x.sort()[0].relu_(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_refusal_names_the_layer_and_the_reason(network, message):
    with pytest.raises(InputError, match=message):
        trace(network(lambda _, x: REFUSED[message](x)), (torch.randn(1, 4, 4, 4),))


class Holder(nn.Module):
    def __init__(self, update):
        super().__init__()
        self.update, self.calls, self.plain, self.last, self.history = update, 0, torch.ones(4), None, []
        self.gain = nn.Parameter(torch.ones(4))
        self.register_buffer("total", torch.ones(4))
        self.register_buffer("unread", torch.zeros((), dtype=torch.int64))

    def forward(self, x):
        before = sum(self.history) + (0 if self.last is None else self.last)
        with torch.no_grad():
            self.update(self, x)
        return x * self.gain + self.total + self.plain + self.calls + before

    def state(self):
        return copy.deepcopy([self.state_dict(), self.calls, self.plain, self.last, self.history])


UPDATES = {
    "a buffer": ("total", lambda self, x: self.total.add_(1)),
    "a buffer, from the input": ("total", lambda self, x: self.total.add_(x[0])),
    "a buffer, through a view": ("total", lambda self, x: self.total[:2].mul_(2)),
    "a buffer, by copying": ("total", lambda self, x: self.total.copy_(x[0])),
    "a buffer, by assignment": ("total", lambda self, x: setattr(self, "total", self.total + 1)),
    "a buffer that nothing reads": ("unread", lambda self, x: self.unread.add_(1)),
    "a parameter": ("gain", lambda self, x: self.gain.mul_(2)),
    "a parameter's data": ("gain", lambda self, x: self.gain.data.mul_(2)),
    "a parameter's data, by assignment": ("gain", lambda self, x: setattr(self.gain, "data", self.gain * 2)),
    "a plain tensor": ("plain", lambda self, x: self.plain.mul_(2)),
    "a counter": ("calls", lambda self, x: setattr(self, "calls", self.calls + 1)),
    "the last frame": ("last", lambda self, x: setattr(self, "last", x)),
    "a list of frames": ("history", lambda self, x: self.history.append(x)),
}


@pytest.mark.filterwarnings("ignore:The tensor attribute")
@pytest.mark.parametrize("case", UPDATES)
def test_state_that_forward_updates_is_refused_and_untouched(case):
    name, update = UPDATES[case]
    module, x = nn.Sequential(Holder(update)), torch.randn(2, 4)
    before = module[0].state()
    with pytest.raises(InputError, match=rf"\n  0\.{name}: state that forward updates"):
        trace(module, (x,))
    with pytest.raises(InputError, match=rf"\n  0\.{name}: state that forward updates"):
        port(module, (x,), backend="emulator")(x)
    evaluation_copy(module)(x)
    port(module, (x,), backend="reference")(x)
    torch.testing.assert_close(module[0].state(), before, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:The tensor attribute")
def test_an_attribute_that_no_result_depends_on_may_be_assigned():
    module, x = Holder(lambda self, x: setattr(self, "features", x.relu())), torch.randn(2, 4)
    graph = trace(module, (x,))
    assert not hasattr(module, "features")
    torch.testing.assert_close(graph(x), module(x))


@pytest.mark.filterwarnings("ignore:The tensor attribute", "ignore::FutureWarning")
def test_a_weight_that_a_hook_computes_is_a_constant():
    assert_agrees(nn.utils.weight_norm(nn.Conv2d(3, 4, 1)), torch.randn(1, 3, 2, 2))


def test_tracing_works_in_inference_mode():
    with torch.inference_mode():
        assert_agrees(nn.Sequential(nn.Conv2d(3, 4, 1), nn.ReLU(inplace=True)), torch.randn(1, 3, 2, 2))

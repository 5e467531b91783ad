import math

import pytest
import torch
from torch import nn
from ttport.common.emulator.executor import Emulator
from ttport.common.errors import CheckFailed
from ttport.common.graph.trace import trace
from ttport.common.hardware.targets import TARGETS
from ttport.common.kernels.formats import with_formats
from ttport.common.metrics import pcc
from ttport.common.plans.rows import Row
from ttport.common.precision.cheapest import cheapest_formats

PRICES = {"bfloat4_b": 1, "bfloat8_b": 2, "bfloat16": 4, "LoFi": 1, "HiFi2": 2, "HiFi4": 4, "fp32": 1, False: 1}


def cost(_op, row):
    return sum(PRICES.get(value, 0) for value in row.given().values())


class Branches(nn.Module):
    """Two equal convs, of which the output hardly depends on one, and a second output of far smaller values."""

    def __init__(self):
        super().__init__()
        self.loud, self.quiet, self.faint = (nn.Conv2d(32, 32, 3, bias=False) for _ in range(3))
        self.act = nn.Mish()

    def forward(self, x):
        return self.act(self.loud(x)) + 0.001 * self.quiet(x), 0.001 * self.faint(x)


@pytest.fixture(scope="module")
def problem():
    torch.manual_seed(0)
    samples = torch.randn(2, 1, 32, 12, 12)
    graph = trace(Branches().eval(), (samples[0],))
    return graph, [graph.feed([x]) for x in samples]


@pytest.fixture
def search(problem):
    graph, feeds = problem

    def run(min_pcc, target="n150", fixed=None, cost=cost, kernel="ttnn"):
        """The rows, after a check of the PCC that they reach."""
        target = TARGETS[target]
        rows = {
            op.name: with_formats(op, Row(kernel=kernel if op.kind == "conv" else None), "accurate", target)
            for op in graph.layers
        }
        found = cheapest_formats(graph, rows, target, feeds, min_pcc, fixed or {}, cost)
        for feed, outputs in zip(feeds, Emulator(graph, found, target).stream(feeds), strict=True):
            assert all(pcc(x, outputs[name]) >= min_pcc for name, x in graph.collect(graph.walk(feed)).items())
        assert {name: row.given().keys() for name, row in found.items()} == {
            name: row.given().keys() for name, row in rows.items()
        }
        return found

    return run


def test_bits_go_to_the_layers_that_any_output_depends_on(search):
    rows = search(0.999)
    assert [rows[name].weights_dtype for name in ("loud", "quiet", "faint")] == ["bfloat8_b", "bfloat4_b", "bfloat8_b"]


def test_a_higher_pcc_costs_more(search):
    found = [search(min_pcc) for min_pcc in (0.9, 0.999, 0.9999, 0.99999)]
    totals = [sum(cost(None, row) for row in rows.values()) for rows in found]
    assert totals == sorted(set(totals))
    assert found[0]["loud"] == found[0]["quiet"]
    assert (found[0]["act"].approximate, found[-1]["act"].approximate) == (True, False)


def test_the_users_keys_are_kept(search):
    rows = search(0.9, fixed={"quiet": Row(weights_dtype="bfloat16")})
    assert (rows["quiet"].weights_dtype, rows["quiet"].fidelity) == ("bfloat16", "LoFi")


def test_only_what_the_target_has_is_chosen(search):
    assert {row.accumulate for row in search(0.9999, "e150").values()} == {None, "none"}


def test_a_direct_conv_gets_only_formats_that_it_has(search):
    row = search(0.9, kernel="direct")["quiet"]
    formats = Row(dtype="bfloat16", input_dtype="bfloat16", weights_dtype="bfloat8_b", fidelity="LoFi")
    assert row == formats | Row(kernel="direct", accumulate="fp32")


def test_a_row_of_infinite_cost_is_never_chosen(search):
    rows = search(0.9, cost=lambda op, row: math.inf if row.dtype == "bfloat8_b" else cost(op, row))
    assert {row.dtype for row in rows.values()} == {"bfloat16"}


@pytest.mark.parametrize(
    ("min_pcc", "fixed", "message"),
    [(1, {}, "n150 give 0.9999"), (0.999, {"loud": Row(weights_dtype="bfloat4_b")}, "that you set, give 0.9")],
)
def test_a_pcc_out_of_reach_is_an_error_that_gives_the_best(search, min_pcc, fixed, message):
    with pytest.raises(CheckFailed, match=message):
        search(min_pcc, fixed=fixed)

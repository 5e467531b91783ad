import pytest
import torch
import torch.nn.functional as F
from torch import nn
from ttport import port
from ttport.cli.options import parse_overrides
from ttport.common.errors import InputError


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def chain(overrides=None, **options):
    torch.manual_seed(0)
    network = nn.Sequential(nn.Conv2d(32, 32, 3, padding=1), nn.MaxPool2d(2), nn.Mish(), nn.Conv2d(32, 32, 1))
    return port(network, (torch.randn(1, 32, 32, 32),), backend="emulator", overrides=overrides, **options)


def verdicts(report):
    return [op.verdict for op in report.ops]


@pytest.mark.parametrize(
    "options", [{"preset": "fast"}, {"target": "e150"}, {"overrides": {"*": {"dtype": "bfloat8_b"}}}]
)
def test_ordinary_choices_are_not_blamed(options):
    assert set(verdicts(chain(**options).compare())) == {"ok"}


def test_an_inherited_error_is_told_from_an_own_one(planted):
    report = planted(chain(), "1", lambda x: x.roll(1, 1)).compare()
    assert verdicts(report) == ["ok", "ok", "wrong kernel", "inherited", "inherited"]
    assert report.suggestion == ("1.kernel=ttnn",)
    assert report["3"].cumulative_pcc < 0.9 < 0.9999 < report["3"].local_pcc
    assert report.output_pcc == pytest.approx(report["3"].cumulative_pcc, abs=1e-5)


@pytest.mark.parametrize(("name", "change"), [("0", 1.0), ("1", 0.01), ("2", torch.inf)])
def test_one_wrong_element_is_found_and_placed(planted, name, change):
    def fault(x):
        x[0, 5, 3, 7] += change
        return x

    report = planted(chain(), name, fault).compare()
    assert [op.name for op in report.blamed] == [name]
    assert report[name].infs == (change == torch.inf)
    positions, channels = map(torch.tensor, dict(report.error_maps[name]).values())
    assert (divmod(int(positions.argmax()), positions.shape[1]), channels.argmax()) == ((3, 7), 5)


def test_a_wrong_kernel_comes_before_a_larger_loss_of_precision(planted):
    report = planted(chain({"0": {"weights_dtype": "bfloat4_b"}}), "3", lambda x: x * 1.06).compare()
    assert [(op.name, op.verdict) for op in report.blamed] == [("3", "wrong kernel"), ("0", "lost precision")]
    assert report["3"].local_error < report["0"].local_error
    assert (report.worst_op, report.suggestion) == ("3", ("3.kernel=ttnn",))
    assert "1 more op is to blame" in report.finding


@pytest.mark.parametrize(
    "row", [{"weights_dtype": "bfloat4_b"}, {"dtype": "bfloat8_b", "accumulate": "none", "weights_dtype": "bfloat4_b"}]
)
def test_the_suggestion_cures_a_loss_of_precision(row):
    report = chain({"0": row}).compare()
    assert report.worst_op == "0"
    cure = parse_overrides(list(report.suggestion))
    assert chain([("0", row), *cure]).compare().worst_op is None


def test_a_large_error_is_blamed_in_any_format():
    x = torch.randn(1, 8, 8, 8, generator=torch.Generator().manual_seed(0))
    ported = port(Function(lambda x: (x + 500) - 500), (x,), backend="emulator", min_pcc=None)
    report = ported.compare()
    assert [op.verdict for op in report.blamed] == ["lost precision"]
    cure = parse_overrides(list(report.suggestion))
    cured = port(ported.module, (x,), backend="emulator", overrides=cure, min_pcc=None)
    assert cured.compare().output_pcc > 0.9999


@pytest.mark.parametrize(
    "x", [torch.zeros(1, 8, 4, 4), torch.full((1, 8, 4, 4), 0.3), torch.tensor([0.3]), torch.empty(0, 1)], ids=str
)
def test_constant_one_element_and_empty_tensors_have_a_verdict(planted, x):
    ported = port(Function(lambda x: x * 1.1), (x,), backend="emulator")
    healthy, faulty = ported.compare(), planted(ported, "mul", lambda y: y + 1).compare()
    assert (healthy.worst_op, healthy.output_pcc) == (None, 1)
    assert (faulty.worst_op, faulty.output_pcc) == (("mul", 0) if x.numel() else (None, 1))


def test_an_overflow_that_the_reference_shares_is_counted_but_not_blamed():
    report = port(Function(torch.exp), (torch.tensor([[1.0, 2, 200]]),), backend="emulator").compare()
    assert (report.worst_op, report["exp"].infs) == (None, 1)


def test_a_module_that_changes_its_input_does_not_change_the_callers():
    x = torch.linspace(-1, 1, 64).view(1, 4, 4, 4)
    report = port(Function(lambda x: F.leaky_relu(x, 0.5, inplace=True)), (x,), backend="emulator").compare(x)
    assert report.output_pcc > 0.9999
    assert x.min() == -1


def test_a_graph_that_is_not_the_modules_is_reported():
    ported = chain()
    ported(*ported.example_inputs)
    ported.module = nn.Sequential(ported.module, nn.Tanh(), nn.ReLU())
    report = ported.compare()
    assert (report.rewrites_agree, report.worst_op) == (False, None)
    assert report.output_pcc < 0.95
    assert "differs from the module" in report.finding


def test_the_reference_backend_is_refused():
    with pytest.raises(InputError, match="reference backend"):
        port(nn.ReLU(), (torch.zeros(1, 4),), backend="reference").compare()

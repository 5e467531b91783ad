"""`ttport pcc`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, format_filename

from ..common.errors import CheckFailed, InputError, PrecisionError, nearest
from ..common.notices import warn
from ..common.settings import Settings
from . import options

if TYPE_CHECKING:
    from ..common.pcc.report import Report
    from ..common.port import Ported
    from .networks import Network


@options.with_settings
def command(
    settings: Settings,
    model: options.Model,
    input_path: options.Input = None,
    module: Annotated[str | None, Option(metavar="NAME", help="Only this part, on the inputs that it gets.")] = None,
    min_pcc: Annotated[
        float | None, Option(help="Exit with 1 if an output's PCC is lower. Default: 0.99, or 0.9 for fast.")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="OLD.json", help="Show what changed since this report.", readable=False)
    ] = None,
    reproduce: Annotated[str | None, Option(metavar="OP", help="Write a test of this op in plain ttnn.")] = None,
    weights: options.Weights = None,
    size: options.Size = None,
    batch: options.Batch = 1,
    out: options.Out = Path("out/pcc"),
) -> None:
    """Compare every op with the float32 reference, and name the one that is to blame."""
    options.check_min_pcc(min_pcc)

    from ..common.pcc.page import write_page
    from ..common.pcc.report import read_report, write_report
    from ..common.pcc.terminal import print_report
    from ..common.pcc.tracker import check_backend
    from .networks import load_network

    check_backend(settings.backend)
    earlier = read_report(against) if against else None
    network = load_network(model, weights, size, batch, input_path)
    with _even_if_imprecise(network, settings, module) as ported:
        reproduction = _reproduce(ported, reproduce, out) if reproduce else None
        report = ported.compare(*(() if module else network.inputs), min_pcc=min_pcc)
    names = {"model": f"{model} ({module})" if module else model, "weights": format_filename(network.weights)}
    report = report.model_copy(update=names)
    print_report(report, earlier)
    write_report(report, out / "report.json")
    write_page(report, out / "report.html", earlier)
    print(f"Look at {format_filename(out / 'report.html')}")
    if reproduction:
        print(f"The test of {reproduce} is {format_filename(reproduction)}")
    if not report.passed:
        raise CheckFailed(_failure(report))


def _even_if_imprecise(network: "Network", settings: Settings, module: str | None) -> "Ported":
    """A network that no formats bring up to the floor is the one that most needs a report."""
    ported = network.port(settings, module)
    try:
        ported.planning  # noqa: B018
    except PrecisionError as error:
        warn(f"{error} This report is of the formats as they were.")
        return network.port(replace(settings, min_pcc=None), module)
    return ported


def _reproduce(ported: "Ported", name: str, out: Path) -> Path:
    """`name` is an op, or a layer that was merged into one."""
    from ..common.export.reproduce import write_reproduction

    ops = {layer: op.name for op in ported.graph.layers for layer in op.covers}
    ops |= {op.name: op.name for op in ported.graph.layers}
    if name not in ops:
        raise InputError(f"--reproduce {name}: the device computes no such op.{nearest(name, ops)}")
    return write_reproduction(ported, ops[name], out)


def _failure(report: "Report") -> str:
    from ..common.pcc.report import Verdict

    if report.output_pcc < (report.min_pcc or 0):
        return f"The output PCC, {report.output_pcc:.6f}, is below --min-pcc {report.min_pcc}."
    # PCC is blind to scale, to offset and to a faint channel, so a wrong result can reach any minimum.
    if report.worst_op and report[report.worst_op].verdict is Verdict.WRONG_KERNEL:
        return f"The output PCC reaches --min-pcc {report.min_pcc}, but {report.worst_op} is a wrong kernel."
    return f"The output PCC reaches --min-pcc {report.min_pcc}, but the report fails, for the reason above."

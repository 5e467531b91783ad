"""`ttport export`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option, format_filename

from ..common.settings import Settings
from . import options


@options.with_settings
def command(
    settings: Settings,
    model: options.Model,
    input_path: options.Input = None,
    min_pcc: Annotated[float, Option(help="The script exits with 1 if an output's PCC is lower.")] = 0.99,
    weights: options.Weights = None,
    size: options.Size = None,
    batch: options.Batch = 1,
    out: options.Out = Path("out/export"),
) -> None:
    """Write a standalone script in plain ttnn that prints its PCC and frames per second. Opens no device."""
    options.check_min_pcc(min_pcc)

    from ..common.export.model import export_model
    from .networks import load_network

    network = load_network(model, weights, size, batch, input_path)
    ported = network.port(replace(settings, whole_batch=True))
    script = export_model(ported, model, format_filename(network.weights), min_pcc, out)
    print(f"Wrote {format_filename(script)}, with its data beside it. Its header says how to run it.")
    if ported.target.stand_in:
        print("It is for tt-metal v0.55. Its calls were checked against that source, but never run on an e150.")

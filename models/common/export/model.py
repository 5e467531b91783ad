"""A whole network as a standalone script."""

from pathlib import Path

import torch

from ..device.opening import TRACE_BYTES
from ..errors import InputError
from ..subject import Subject
from .grayskull import for_grayskull
from .listing import identifier
from .script import write_script


def export_model(ported: Subject, name: str, weights: str, min_pcc: float, out_dir: Path) -> Path:
    """The script runs on the example inputs. For the e150 it is written for tt-metal v0.55."""
    graph, target, inputs = ported.graph, ported.target, ported.example_inputs
    if not graph.layers:
        raise InputError(f"{name} computes nothing, so there is nothing to export.")
    with torch.no_grad():
        expected = graph.as_outputs(ported.module(*(x.clone() for x in inputs)))
    if target.stand_in:
        program, l1_small_bytes = for_grayskull(graph, ported.planning.plan().layers, target)
        template, options = "grayskull", {"l1_small_bytes": l1_small_bytes}
    else:
        program, template, options = ported.program, "model", {"trace_bytes": TRACE_BYTES}
    shapes = " and ".join("x".join(map(str, x.shape)) for x in inputs)
    return write_script(
        template,
        out_dir / f"{identifier(name)}_{target.name}.py",
        program,
        target,
        graph.feed(inputs),
        expected,
        title=f"{name} on {shapes} (weights: {weights})",
        batch=next(iter(program.inputs.values())).shape[0],
        min_pcc=min_pcc,
        **options,
    )

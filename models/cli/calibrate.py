"""`ttport calibrate`."""

from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from ..common.errors import InputError
from ..common.settings import Settings
from . import options

# Each with the sharding that its layers take where they can. None leaves that to the planner.
_USUAL = (("unet", None), ("unet", "block"), ("yolov4-tiny", None), ("yolov4-tiny", "height"), ("yolov4", None))


@options.with_settings
def command(
    settings: Settings,
    models: Annotated[list[str] | None, Argument(help="The networks to time. Default: the bundled ones.")] = None,
    frames: Annotated[int, Option(min=1, help="Passes to time on a card.")] = 200,
    size: options.Size = None,
    batch: options.Batch = 1,
) -> None:
    """Time layers on a card or a timed simulator, and refit the rates that the planner prices them with."""
    import numpy as np

    from ..common.bench.fitting import Sample, fit, write_rates
    from ..common.bench.measure import layer_times
    from ..common.machine.cost import calibrated_file, shipped_rates
    from ..common.planner.search import schedule
    from .networks import load_network, shape_only

    samples: list[Sample] = []
    for model, prefer in [(model, None) for model in models] if models else _USUAL:
        ported = load_network(model, shape_only(model, None), size, batch).port(
            replace(settings, replan=True, min_pcc=None)
        )
        if ported.backend not in ("card", "simulator"):
            raise InputError(f"The {ported.backend} backend times nothing. Choose card or simulator.")
        target = ported.target
        choices = schedule(ported.graph, ported.planning.rows, target, prefer)
        times = layer_times(ported, choices, frames, only_real_time=True)
        clocks_per_unit = 1e9 * target.ghz if ported.backend == "card" else 1
        samples += [(choice.works, times[choice.job.op.name] * clocks_per_unit) for choice in choices]
        print(f"Timed {len(choices)} layers of {model}, {f'by {prefer}' if prefer else 'as planned'}.", flush=True)
    result = fit(shipped_rates(), samples, target)
    write_rates(result.rates, path := calibrated_file(target.arch))
    print(
        f"Backend: {ported.backend}. Fitted to {result.fitted} distinct layers. On {len(result.after)} others the "
        f"median error went from {np.median(result.before):.1%} to {np.median(result.after):.1%}."
    )
    print(f"Plans and estimates for this chip now use {path}. Delete it to go back to the shipped rates.")

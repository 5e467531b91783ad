"""`ttport plan`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Option

from ..common.errors import InputError
from ..common.settings import Settings
from . import options

_REPEATS = 20


@options.with_settings
def command(
    settings: Settings,
    model: options.Model,
    min_pcc: Annotated[
        float | None, Option(min=0, max=1, help="Also search for the cheapest formats that keep this output PCC.")
    ] = None,
    sample: Annotated[list[Path] | None, Option(help="An input for --min-pcc. Repeatable.", readable=False)] = None,
    measure: Annotated[bool, Option(help="Time the best candidates on the card or the simulator.")] = False,
    mock: options.Mock = True,
    weights: options.Weights = None,
    size: options.Size = None,
    batch: options.Batch = 1,
    out: Annotated[Path, Option(help="The file to write.")] = Path("plan.toml"),
) -> None:
    """Choose every layer's sharding for the whole network, and write the plan."""
    # With --min-pcc the search below chooses the formats, in place of the usual check.
    settings = replace(settings, replan=True, min_pcc=settings.min_pcc if min_pcc is None else None)

    from ..common.bench.measure import layer_times
    from ..common.planner.tuning import fastest_measured, search_formats
    from ..common.plans.plan import write_plan
    from .networks import load_network, shape_only
    from .planned import confirm, summary

    if sample and min_pcc is None:
        raise InputError("--sample gives the inputs for --min-pcc, so give that too.")
    weights = shape_only(model, weights) if min_pcc is None else weights
    network = load_network(model, weights, size, batch)
    ported = network.port(settings)
    if measure and ported.backend not in ("card", "simulator"):
        raise InputError("--measure needs a card, or --backend simulator.")
    if measure:
        ported.opening()  # A card's self-test may rule a kernel out.
    planning = ported.planning
    if min_pcc is not None:
        samples = [network.read(path) for path in sample] if sample else [network.inputs]
        search_formats(planning, list(map(ported.graph.feed, samples)), min_pcc)
        print(f"These formats keep PCC {min_pcc} on {len(samples)} sample(s) in the emulator.")
    choices = (
        fastest_measured(planning, lambda one: layer_times(ported, one, _REPEATS)) if measure else planning.choices
    )
    print(summary(ported, choices))
    write_plan(planning.plan_of(choices).model_copy(update={"checked": confirm(ported, choices, mock)}), out)
    print(f"Written to {out}")

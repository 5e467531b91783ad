"""`ttport check`."""

from dataclasses import replace
from typing import Annotated

from typer import Option

from ..common.errors import CheckFailed, DoesNotFitError
from ..common.settings import Settings
from . import options


@options.with_settings
def command(
    settings: Settings,
    model: options.Model,
    module: Annotated[str | None, Option(help="Only this part of the network, such as neck.")] = None,
    mock: options.Mock = True,
    weights: options.Weights = None,
    size: options.Size = None,
    batch: options.Batch = 1,
) -> None:
    """Does this plan fit the target? Shows each layer's sharding, L1 and estimated time, and what --set changes."""

    from .networks import load_network, shape_only
    from .planned import confirm, print_changes, print_layers, summary

    network = load_network(model, shape_only(model, weights), size, batch)
    ported = network.port(settings, module)
    try:
        choices = ported.planning.choices
        print_layers(ported, choices)
        if settings.overrides:
            print_changes(network.port(replace(settings, overrides={}), module), ported)
        print(summary(ported, choices))
        confirm(ported, choices, mock)
    except DoesNotFitError as error:
        raise CheckFailed(str(error)) from None

"""Options that several commands share. Nothing here may import torch."""

import re
from collections.abc import Callable
from functools import wraps
from inspect import Signature, signature
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from ..common.errors import InputError
from ..common.settings import MinPcc, Settings

Model = Annotated[
    str, Argument(help="unet, yolov4, yolov4-tiny, a darknet .cfg file, an .onnx file, or package.module:factory.")
]
Input = Annotated[
    Path | None, Argument(metavar="[INPUT]", help="A photo or a scan. Default: a bundled one.", readable=False)
]
Backend = Annotated[str, Option(help="auto, card, simulator, emulator or reference.")]
Target = Annotated[str | None, Option(help="n150, e150, n300 or p150. Default: the card found, else n150.")]
DeviceId = Annotated[str, Option(metavar="N|all", help="Which card to open. `all` spreads frames over the cards.")]
Size = Annotated[str | None, Option(metavar="HxW", help="The network's input size.")]
Batch = Annotated[int, Option(min=1, help="Frames per pass.")]
Weights = Annotated[str | None, Option(help="A checkpoint file, or the name of a published one.")]
PlanFile = Annotated[Path | None, Option("--plan", help="A plan file to use instead of the default one.")]
Preset = Annotated[str, Option(help="accurate or fast.")]
Set = Annotated[list[str] | None, Option("--set", metavar="GLOB.KEY=VALUE", help="Override the plan. Repeatable.")]
Out = Annotated[Path, Option(help="The folder to write to.")]
Mock = Annotated[bool, Option(help="Confirm the fit on ttnn's mock device.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object instead.")]


def parse_size(text: str | None, default: tuple[int, int]) -> tuple[int, int]:
    if text is None:
        return default
    match = re.fullmatch(r"([1-9]\d*)(?:[xX]([1-9]\d*))?", text)
    if not match:
        raise InputError(f"--size {text}: expected HEIGHTxWIDTH, such as 480x640.")
    return int(match[1]), int(match[2] or match[1])


def check_min_pcc(min_pcc: float | None) -> None:
    if min_pcc is not None and not -1 <= min_pcc <= 1:
        raise InputError(f"--min-pcc {min_pcc}: a PCC lies between -1 and 1, such as 0.99.")


def parse_overrides(assignments: list[str] | None) -> list[tuple[str, dict[str, Any]]]:
    """In the order given, since the later of two wins."""
    overrides = []
    for assignment in assignments or []:
        match = re.fullmatch(r"\s*(.+)\.(\w+)\s*=\s*(\S+)\s*", assignment)
        if not match:
            raise InputError(f"--set {assignment}: expected LAYER_GLOB.KEY=VALUE, such as 'neck.*.shard=block'.")
        overrides.append((match[1], {match[2]: match[3]}))
    return overrides


def _settings(
    backend: Backend = "auto",
    target: Target = None,
    device_id: DeviceId = "0",
    plan: PlanFile = None,
    preset: Preset = "accurate",
    overrides: Set = None,
    keep_formats: Annotated[
        bool, Option("--keep-formats", help="Skip the check of precision, which raises number formats where needed.")
    ] = False,
    guard: Annotated[
        bool, Option("--guard", help="On the simulator, check that kernels keep to their buffers.")
    ] = False,
) -> Settings:
    min_pcc: MinPcc = None if keep_formats else "preset"
    card: Any = int(device_id) if device_id.isdecimal() else device_id
    return Settings(backend, target, card, plan, preset, parse_overrides(overrides), guard=guard, min_pcc=min_pcc)


def with_settings(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the options that say how to run a network, as its first parameter."""
    shared = signature(_settings).parameters

    @wraps(command)
    def run(**values: Any) -> None:
        command(_settings(**{name: values.pop(name) for name in shared}), **values)

    parameters = [*list(signature(command).parameters.values())[1:], *shared.values()]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run

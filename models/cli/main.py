"""The `ttport` entry point. Command modules import torch inside their functions, so that `--help` is quick."""

import sys
from importlib import import_module

import typer

from ..common.errors import TtportError
from ..common.notices import as_plain_lines

# Each is a module of this package with a function `command`.
COMMANDS = (
    "segment",
    "detect",
    "pcc",
    "plan",
    "check",
    "export",
    "bench",
    "eval",
    "train",
    "calibrate",
    "selftest",
    "doctor",
    "setup",
)


def _app() -> typer.Typer:
    app = typer.Typer(
        help="YOLOv4, the brain-MRI UNet and your own CNNs on Tenstorrent cards.",
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
    )
    for name in COMMANDS:
        app.command(name)(import_module(f"{__package__}.{name}").command)
    return app


def main(arguments: list[str] | None = None) -> None:
    as_plain_lines()
    try:
        _app()(arguments, prog_name="ttport")
    except TtportError as error:
        print(f"ttport: {error}", file=sys.stderr)
        sys.exit(error.exit_code)

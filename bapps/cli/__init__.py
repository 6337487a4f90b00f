"""The `bapps` command.

Each module of this package holds a `typer.Typer` named `app`. They import what a command needs
inside the command, so that `bapps --help` answers at once.
"""

import importlib
import os
import pkgutil
import sys

import typer

from bapps._support.console import note

app = typer.Typer(
    help="Build, load, score and publish BAPPS-style perceptual similarity datasets.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for _module in pkgutil.iter_modules(__path__):
    app.add_typer(importlib.import_module(f"{__name__}.{_module.name}").app)


def main() -> None:
    try:
        app(prog_name="bapps")
    except (ValueError, OSError) as error:
        if os.environ.get("BAPPS_DEBUG"):
            raise
        note(f"error: {error}")
        sys.exit(1)

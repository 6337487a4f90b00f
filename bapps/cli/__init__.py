"""The `bapps` command. It parses arguments, calls one public function, and prints the result.

The other modules here each hold a `typer.Typer` named `app`. `bapps` loads its functions on first
use, so that `bapps --help` answers at once.
"""

import importlib
import io
import os
import pkgutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import bapps
from bapps._support.console import note

# As `bapps --help` lists the commands.
_GROUPS = {
    "Main commands": ("build", "eval", "train", "distance", "study"),
    "Getting and sharing datasets": ("download", "import", "export", "publish"),
    "Looking at a dataset": ("info", "report", "verify"),
    "More on metrics": ("correlate", "compare", "label", "distil", "kmeans"),
    "More on distortions": ("distort", "generators"),
}


class _Grouped(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        for group, names in _GROUPS.items():
            for name in names:
                vars(self.commands[name])["rich_help_panel"] = group
        order = [name for names in _GROUPS.values() for name in names]
        return sorted(self.commands, key=order.index)


app = typer.Typer(
    cls=_Grouped, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)
for _module in pkgutil.iter_modules(__path__):
    if _module.name != "options":
        app.add_typer(importlib.import_module(f"{__name__}.{_module.name}").app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"bapps {bapps.__version__}")
        raise typer.Exit


@app.callback()
def _bapps(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Build, load, score and publish BAPPS-style perceptual similarity datasets."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows writes redirected output in a code page that lacks σ, and most file names.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="bapps")
    except Exception as error:
        if os.environ.get("BAPPS_DEBUG") or not _is_refusal(error):
            raise
        note(f"error: {error}")
        sys.exit(1)


def _is_refusal(error: Exception) -> bool:
    """Whether the message says it all. A fault in a user's code, or ours, needs its traceback."""
    # Looked up, not imported: a command that needs no distortions must not load them.
    of_distortions = getattr(sys.modules.get("distortions.errors"), "SpecError", ())
    return isinstance(error, (bapps.BappsError, OSError, of_distortions))

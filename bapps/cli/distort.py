from pathlib import Path
from typing import Annotated

import typer

import bapps
from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.user_code import run_file
from bapps.cli.options import Plugins, Workers, out_option

app = typer.Typer()


@app.command()
def distort(
    images: Annotated[
        list[Path] | None,
        typer.Argument(metavar="IMAGE...", help="Image files, or folders of them."),
    ] = None,
    out: Annotated[Path, out_option("A folder, or one .png file.")] = Path("distorted"),
    terms: Annotated[
        list[str] | None,
        typer.Option(
            "--distortion",
            "-d",
            metavar="NAME[:SETTINGS]",
            help="jpeg, jpeg:0.4, or motion_blur:length=9,angle=0..90. Repeat it to chain.",
            show_default="traditional",
        ),
    ] = None,
    severity: Annotated[
        str | None,
        typer.Option(
            "--severity",
            "-s",
            metavar="X|LOW..HIGH",
            help="From 0 (barely visible) to 1 (gross).",
            show_default="drawn",
        ),
    ] = None,
    sweep: Annotated[
        int | None,
        typer.Option(metavar="N", help="Write N severities, from 0 to 1."),
    ] = None,
    seed: int = 0,
    recipe: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Repeat the recipe in a JSON file or an earlier result."),
    ] = None,
    plugins: Plugins = None,
    workers: Workers = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON a file.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the operators.")] = False,
) -> None:
    """Distort images. Each result is a PNG file that holds its recipe."""
    if listing:
        _list_operators(plugins or [])
        return
    if not images:
        raise BappsError("name an image or a folder; --list shows the operators")
    files, left_out = bapps.distort(
        images,
        out,
        terms,
        severity=severity,
        sweep=sweep,
        seed=seed,
        recipe=recipe,
        plugins=plugins or (),
        workers=workers,
    )
    for file in files:
        print(file.to_json() if as_json else f"{file.path}\t{file.recipe}")
    for reason in left_out.values():
        note(reason)
    if left_out:
        raise BappsError(f"images left out: {len(left_out)}")


def _list_operators(plugins: list[Path]) -> None:
    from distortions import Graded
    from distortions.registry import OPERATORS, names, newest

    for plugin in plugins:
        run_file(plugin)
    for name in names():
        cls = OPERATORS[newest(name)]
        print(f"{name}({', '.join(cls.parameters)})\n    {cls.summary()}")
        for key, kind in cls.parameters.items():
            if isinstance(kind, Graded):
                ranges = [f"{k[0]:g} to {k[-1]:g}" for k in (kind.knots, kind.otherwise) if k]
                print(f"    {key} at severity 0 to 1: {', or as often '.join(ranges)}")

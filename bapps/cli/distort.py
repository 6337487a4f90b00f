from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bapps._support.console import note, progress
from bapps._support.errors import BappsError
from bapps.cli.options import Plugins, out_option

if TYPE_CHECKING:
    from distortions import Distortion, Recipe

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
        typer.Option(min=2, max=101, metavar="N", help="Write N severities, from 0 to 1."),
    ] = None,
    seed: int = 0,
    recipe: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Repeat the recipe in a JSON file or an earlier result."),
    ] = None,
    plugins: Plugins = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print a line of JSON a file.")] = False,
    listing: Annotated[bool, typer.Option("--list", help="List the operators.")] = False,
) -> None:
    """Distort images. Each result is a PNG file that holds its recipe."""
    from bapps._support.threads import in_threads
    from bapps.building import distorting
    from bapps.building.request import load_plugins

    load_plugins(plugins or [])
    if listing:
        _list_operators()
        return
    if not images:
        raise BappsError("name an image or a folder; --list shows the operators")
    if recipe is None:
        variants = _variants(terms or ["traditional"], severity, sweep, seed)
    elif terms or severity or sweep:
        raise BappsError("a recipe fixes everything: leave out -d, --severity and --sweep")
    else:
        stored = distorting.read_recipe(recipe)
        variants = {"": lambda name: stored}
    jobs = distorting.plan(images, out, variants)
    faults = []
    with progress("Distorting", len(jobs)) as advance:
        for fault in in_threads(distorting.write, jobs):
            faults += [fault] if fault else []
            advance(1)
    for job in jobs:
        for target, used in job.targets.items():
            if target.exists():
                line = distorting.as_json_line(job.source, target, used)
                print(line if as_json else f"{target}\t{used}")
    if len(faults) == len(jobs) == 1:
        raise BappsError(faults[0])
    if faults:
        note("\n".join(faults))
        raise BappsError(f"{len(faults)} of {len(jobs)} images were left out")


def _variants(
    terms: list[str], severity: str | None, sweep: int | None, seed: int
) -> "dict[str, Callable[[str], Recipe]]":
    from bapps.building.distorting import parse_distortion, parse_value

    if severity and sweep:
        raise BappsError("give --severity or --sweep, not both")
    if (severity or sweep) and all(":" in term for term in terms):
        raise BappsError("--severity and --sweep need a -d without settings of its own to act on")
    levels = {"": parse_value(severity) if severity else None}
    if sweep:
        levels = {
            f"-{step / (sweep - 1):.2f}": round(step / (sweep - 1), 4) for step in range(sweep)
        }

    def draw(distortion: "Distortion", name: str) -> "Recipe":
        return distortion.sample((seed, name))

    return {end: partial(draw, parse_distortion(terms, level)) for end, level in levels.items()}


def _list_operators() -> None:
    import distortions
    from distortions.registry import OPERATORS

    for name in distortions.names():
        cls = OPERATORS[name]
        print(f"{name}({', '.join(cls.parameters)})\n    {cls.summary()}")

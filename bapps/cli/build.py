from pathlib import Path
from typing import Annotated

import typer

import bapps
from bapps.cli.options import (
    Device,
    Only,
    Photos,
    Plugins,
    SourceArgument,
    Videos,
    Workers,
    out_option,
)

app = typer.Typer()


@app.command()
def build(
    manifest: Annotated[
        str,
        typer.Argument(
            help="A TOML file, a shipped name (demo, paper), or a dataset to regenerate."
        ),
    ],
    out: Annotated[Path, out_option("The dataset's folder.", "DIR")],
    photos: Photos = None,
    videos: Videos = None,
    scale: Annotated[float, typer.Option(help="Multiplies every row count.")] = 1.0,
    seed: Annotated[int | None, typer.Option(help="Replaces the manifest's seed.")] = None,
    only: Only = None,
    plugins: Plugins = None,
    workers: Workers = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDR", help="Run on Dask.")] = None,
    device: Device = None,
    validate: Annotated[bool, typer.Option(help="Measure a sample, and write the report.")] = True,
) -> None:
    """Build a dataset from photos. The same command resumes, extends or repairs it."""
    from bapps.building.executors import forking

    with forking():
        store = bapps.build(
            manifest,
            out,
            photos=_by_split(photos or []),
            videos=videos or (),
            scale=scale,
            seed=seed,
            only=only or (),
            plugins=plugins or (),
            workers=workers,
            scheduler=scheduler,
            device=device,
        )
    print(bapps.info(store))
    if validate:
        from bapps.reporting.validation import validate as run_validation

        run_validation(store.root, device)


@app.command()
def verify(
    source: SourceArgument,
    replay: Annotated[
        bool, typer.Option("--replay", help="Recompute rows from their recipes.")
    ] = False,
    photos: Photos = None,
    videos: Videos = None,
    plugins: Plugins = None,
    workers: Workers = None,
    device: Device = None,
) -> None:
    """Check a dataset's shards, weights, labels, votes and splits."""
    result = bapps.verify(
        source,
        replay=replay,
        photos=[folder for folders in _by_split(photos or []).values() for folder in folders],
        videos=videos or (),
        plugins=plugins or (),
        workers=workers,
        device=device,
    )
    print(result)
    if result.faults:
        raise bapps.BappsError(f"{source} failed verification: {result.faults[0]}")


def _by_split(photos: list[str]) -> dict[str | None, list[str]]:
    folders: dict[str | None, list[str]] = {}
    for given in photos:
        split, named, folder = given.partition("=")
        if named and not Path(given).exists():
            folders.setdefault(split, []).append(folder)
        else:
            folders.setdefault(None, []).append(given)
    return folders

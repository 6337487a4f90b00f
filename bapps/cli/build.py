from pathlib import Path
from typing import Annotated

import typer

import bapps
from bapps.cli.options import Photos, Plugins, Videos, Workers, out_option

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
    only: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Subsets to build.")
    ] = None,
    plugins: Plugins = None,
    workers: Workers = None,
    scheduler: Annotated[str | None, typer.Option(metavar="ADDR", help="Run on Dask.")] = None,
    validate: Annotated[bool, typer.Option(help="Measure a sample, and write the report.")] = True,
) -> None:
    """Build a dataset from photos. The same command resumes, extends or repairs it."""
    from bapps.building.run import build

    store = build(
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
        fork=True,
    )
    print(bapps.info(store))
    if validate:
        from bapps.reporting.validation import validate as run_validation

        run_validation(out)


@app.command()
def verify(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A dataset.")],
    replay: Annotated[
        bool, typer.Option("--replay", help="Recompute rows from their recipes.")
    ] = False,
    photos: Photos = None,
    videos: Videos = None,
    plugins: Plugins = None,
    workers: Workers = None,
) -> None:
    """Check a dataset's hashes, shapes, labels and splits."""
    from bapps._support.errors import BappsError
    from bapps.building.checks import check_store
    from bapps.store.folder import Store

    if not replay and (photos or videos or plugins):
        raise BappsError("--photos, --videos and --plugin go with --replay")
    store = Store(folder)
    faults = check_store(store)
    if replay and not faults:
        from bapps.building.replay import replay_store

        folders = [Path(f) for given in _by_split(photos or []).values() for f in given]
        faults = replay_store(store, folders, videos or [], plugins or [], workers)
    for fault in faults:
        print(fault)
    if faults:
        raise BappsError(f"{folder} failed verification: {faults[0]}")
    rows = sum(subset.rows for subset in store.index.subsets.values())
    replayed = "; every generated row replays exactly" if replay else ""
    print(f"{rows:,} rows: hashes, shapes, labels and splits are sound{replayed}")
    print(f"fingerprint {store.index.fingerprint}")


def _by_split(photos: list[str]) -> dict[str | None, list[str]]:
    folders: dict[str | None, list[str]] = {}
    for given in photos:
        split, named, folder = given.partition("=")
        if named and not Path(given).exists():
            folders.setdefault(split, []).append(folder)
        else:
            folders.setdefault(None, []).append(given)
    return folders

from typing import Annotated

import typer

import bapps
from bapps.cli.options import SourceArgument, Workers

app = typer.Typer()


@app.command()
def publish(
    source: SourceArgument,
    repo: Annotated[str, typer.Argument(metavar="REPO", help="The repository, as user/name.")],
    public: Annotated[bool, typer.Option("--public", help="Let everyone see it.")] = False,
    license: Annotated[
        str | None,
        typer.Option("--license", "--licence", metavar="ID", help="Such as cc-by-4.0."),
    ] = None,
    hdf5: Annotated[
        bool | None, typer.Option(help="Send the HDF5 shards too. By default, as last time.")
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and send nothing.")
    ] = False,
    workers: Workers = None,
) -> None:
    """Upload a dataset to the Hugging Face Hub, with its card. Private unless --public."""
    upload = bapps.publish(
        source, repo, public=public, license=license, hdf5=hdf5, dry_run=dry_run, workers=workers
    )
    print(upload)

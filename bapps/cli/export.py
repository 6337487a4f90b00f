from pathlib import Path
from typing import Annotated

import typer

import bapps
from bapps.cli.options import Only, SourceArgument, Workers, out_option

app = typer.Typer()


@app.command()
def export(
    source: SourceArgument,
    out: Annotated[Path, out_option("A new or empty folder.", "DIR")],
    format: Annotated[
        str,
        typer.Option(
            metavar="parquet|folders",
            help="The Hugging Face Hub's layout, or the official BAPPS one.",
        ),
    ] = "parquet",
    only: Only = None,
    workers: Workers = None,
) -> None:
    """Write a dataset as Parquet or as official folders. `bapps import` reads both back."""
    print(bapps.export(source, out, format, workers, only=only or "*"))

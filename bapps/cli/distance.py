"""`bapps distance`."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import bapps
from bapps.cli.options import (
    AsCsv,
    AsJson,
    Device,
    HigherIsCloser,
    Metrics,
    MoreMetrics,
    ValueRange,
    all_metrics,
    check_one_format,
)

app = typer.Typer()


@app.command()
def distance(
    truth: Annotated[Path, typer.Argument(help="An image, or a folder of them.")],
    output: Annotated[Path, typer.Argument(help="Likewise. Files pair by name.")],
    metrics: Metrics = None,
    more_metrics: MoreMetrics = None,
    crop: Annotated[
        bool, typer.Option("--crop", help="Allow trimmed borders, and compare what is left.")
    ] = False,
    heat_map: Annotated[
        Path | None,
        typer.Option(
            "--map",
            metavar="PATH",
            help="Save the first metric's heat map: a .png or .npy file, or for folders a folder.",
        ),
    ] = None,
    map_top: Annotated[
        float | None, typer.Option(min=0, help="The distance drawn brightest; else each map's own.")
    ] = None,
    higher_is_closer: HigherIsCloser = False,
    value_range: ValueRange = None,
    device: Device = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Measure how far apart two images are, or the images of two folders. Lower is closer."""
    check_one_format(as_json, as_csv)
    with redirect_stdout(sys.stderr):  # What a user's metric prints must not spoil the data.
        result = bapps.distance(
            truth,
            output,
            all_metrics(metrics, more_metrics),
            crop=crop,
            heat_map=heat_map,
            map_top=map_top,
            value_range=value_range,
            higher_is_closer=higher_is_closer,
            device=device,
        )
    if as_csv:
        result.write_csv(sys.stdout)
    else:
        print(result.to_json() if as_json else result)

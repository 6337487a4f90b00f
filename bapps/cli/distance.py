"""`bapps distance` and `bapps correlate`, which read image files."""

import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

import bapps
from bapps._support.console import note
from bapps.cli.options import (
    AsCsv,
    AsJson,
    Device,
    HigherIsCloser,
    Metrics,
    MoreMetrics,
    OwnBackbone,
    ValueRange,
    all_metrics,
    check_one_format,
    with_backbone,
)

app = typer.Typer()

Crop = Annotated[
    bool, typer.Option("--crop", help="Allow trimmed borders, and compare what is left.")
]
White = Annotated[
    int | None, typer.Option(help="The value of white in 16-bit files: 4095 for 12-bit data.")
]


@app.command()
def distance(
    truth: Annotated[Path, typer.Argument(help="An image, or a folder of them.")],
    output: Annotated[Path, typer.Argument(help="Likewise. Files pair by name.")],
    metrics: Metrics = None,
    more_metrics: MoreMetrics = None,
    pattern: Annotated[
        str | None,
        typer.Option(help="How names pair, if that is unclear: '{}_rec', or '{}_gt={}_rec'."),
    ] = None,
    crop: Crop = False,
    luma: Annotated[
        bool, typer.Option("--luma", help="Compare BT.601 luma, as super-resolution papers do.")
    ] = False,
    shave: Annotated[
        int, typer.Option(metavar="PIXELS", help="Leave out a border of this width.")
    ] = 0,
    white: White = None,
    heat_map: Annotated[
        Path | None,
        typer.Option(
            "--map",
            metavar="PATH",
            help="Save the first metric's heat map: a .png or .npy file, or for folders a folder.",
        ),
    ] = None,
    map_top: Annotated[
        float | None, typer.Option(help="The distance drawn brightest; else each map's own.")
    ] = None,
    backbone: OwnBackbone = None,
    higher_is_closer: HigherIsCloser = False,
    value_range: ValueRange = None,
    device: Device = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Compare two images or two folders: PSNR in dB, the SSIM index, LPIPS and others."""
    check_one_format(as_json, as_csv)
    with redirect_stdout(sys.stderr):  # What a user's metric prints must not spoil the data.
        result = bapps.distance(
            truth,
            output,
            with_backbone(all_metrics(metrics, more_metrics), backbone),
            pattern=pattern,
            crop=crop,
            luma=luma,
            shave=shave,
            white=white,
            heat_map=heat_map,
            map_top=map_top,
            value_range=value_range,
            higher_is_closer=higher_is_closer,
            device=device,
        )
    if as_csv or (result.is_one_number and not as_json):
        note(result.caption)
    if as_csv:
        result.write_csv(sys.stdout)
    else:
        print(result.to_json() if as_json else result)


@app.command()
def correlate(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SCORES",
            help="The folder of TID2013, KADID-10k, PIPAL or LIVE; or a CSV file with the columns "
            "reference, distorted and score.",
        ),
    ],
    metrics: Metrics = None,
    more_metrics: MoreMetrics = None,
    better: Annotated[
        str | None,
        typer.Option(
            metavar="higher|lower",
            help="Which of a table's scores are better, if PSNR cannot tell.",
        ),
    ] = None,
    crop: Crop = False,
    white: White = None,
    backbone: OwnBackbone = None,
    higher_is_closer: HigherIsCloser = False,
    value_range: ValueRange = None,
    device: Device = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Correlate metrics with people's opinion scores: SRCC, KRCC and PLCC."""
    check_one_format(as_json, as_csv)
    with redirect_stdout(sys.stderr):
        result = bapps.correlate(
            with_backbone(all_metrics(metrics, more_metrics), backbone),
            source,
            better=better,
            crop=crop,
            white=white,
            value_range=value_range,
            higher_is_closer=higher_is_closer,
            device=device,
        )
    if as_csv:
        result.write_csv(sys.stdout)
        for line in result.notes:
            note(line)
    else:
        print(result.to_json() if as_json else result)

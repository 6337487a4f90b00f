from pathlib import Path
from typing import Annotated

import typer

import bapps
from bapps.cli import options

app = typer.Typer()


@app.command()
def report(
    source: options.SourceArgument,
    more_metrics: options.MoreMetrics = None,
    out: Annotated[Path, options.out_option("The page to write.")] = Path("report.html"),
    metrics: options.Metrics = None,
    only: options.Only = None,
    labels: options.LabelSet = None,
    rows: Annotated[
        int | None, typer.Option(help="Rows to measure in each subset. By default, 2,000 in all.")
    ] = None,
    value_range: options.ValueRange = None,
    higher_is_closer: options.HigherIsCloser = False,
    device: options.Device = None,
) -> None:
    """Write one HTML page, which opens offline: pictures, a plain reading, distances and scores."""
    chosen = list(dict.fromkeys(options.all_metrics(metrics, more_metrics))) or None
    path = bapps.report(
        source,
        out,
        metrics=chosen,
        only=only or "*",
        labels=labels,
        rows=rows,
        value_range=value_range,
        higher_is_closer=higher_is_closer,
        device=device,
    )
    print(f"Report: {path}")

"""`bapps eval` and `bapps label`."""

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
    LabelSet,
    Metrics,
    MoreMetrics,
    Only,
    OwnBackbone,
    SourceArgument,
    ValueRange,
    all_metrics,
    check_one_format,
    with_backbone,
)

app = typer.Typer()


@app.command("eval")
def evaluate(
    source: SourceArgument,
    metrics: Metrics = None,
    more_metrics: MoreMetrics = None,
    only: Only = None,
    labels: LabelSet = None,
    by: Annotated[
        list[str] | None,
        typer.Option(metavar="distortion|severity", help="Break the scores down by recipe."),
    ] = None,
    paired: Annotated[
        bool, typer.Option("--paired", help="Print paired tests for more than two metrics too.")
    ] = False,
    distances: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save every row's distances as CSV.")
    ] = None,
    backbone: OwnBackbone = None,
    higher_is_closer: HigherIsCloser = False,
    value_range: ValueRange = None,
    device: Device = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Score metrics against a dataset's labels, and test each against the first."""
    check_one_format(as_json, as_csv)
    with redirect_stdout(sys.stderr):  # What a user's metric prints must not spoil the data.
        result = bapps.evaluate(
            with_backbone(all_metrics(metrics, more_metrics), backbone),
            source,
            only=only or "*",
            labels=labels,
            by=by,
            paired=paired,
            distances=distances,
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


@app.command()
def label(
    source: SourceArgument,
    metrics: Metrics = None,
    more_metrics: MoreMetrics = None,
    only: Only = None,
    backbone: OwnBackbone = None,
    higher_is_closer: HigherIsCloser = False,
    value_range: ValueRange = None,
    device: Device = None,
) -> None:
    """Write each metric's soft labels, as the label set model:METRIC."""
    label_sets = bapps.label(
        source,
        with_backbone(all_metrics(metrics, more_metrics), backbone),
        only=only or "*",
        value_range=value_range,
        higher_is_closer=higher_is_closer,
        device=device,
    )
    options = " or ".join(f"--labels {name}" for name in label_sets)
    note(f"The rows are model-labelled. To use these labels, pass {options}")

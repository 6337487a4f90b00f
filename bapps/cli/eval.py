import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from bapps._support.errors import BappsError
from bapps.cli.options import AsCsv, AsJson, Device, Metrics, MoreMetrics, all_metrics

app = typer.Typer()

HigherIsCloser = Annotated[
    bool, typer.Option("--higher-is-closer", help="Your own function is a similarity.")
]
ValueRange = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LOW HIGH", help="Give your own function floats, not uint8."),
]


def check_output(as_json: bool, as_csv: bool, *new_files: Path | None) -> None:
    if as_json and as_csv:
        raise BappsError("choose one of --json and --csv")
    for path in new_files:
        if path and path.exists():
            raise BappsError(f"{path} already exists: give another name, or remove it")


@app.command("eval")
def evaluate_command(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A dataset with labels.")],
    metrics: Metrics,
    more_metrics: MoreMetrics = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="GLOB", help="Score only these subsets.")
    ] = None,
    labels: Annotated[
        str | None, typer.Option(metavar="NAME", help="A label set; people's by default.")
    ] = None,
    distances: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save every row's distances as CSV.")
    ] = None,
    higher_is_closer: HigherIsCloser = False,
    value_range: ValueRange = None,
    device: Device = None,
    as_json: AsJson = False,
    as_csv: AsCsv = False,
) -> None:
    """Score metrics against a dataset's labels, and test each against the first."""
    from bapps.loading.opening import open_store

    check_output(as_json, as_csv, distances)
    store = open_store(folder, only or "*")

    from bapps import evaluation
    from bapps._support.files import atomic

    with redirect_stdout(sys.stderr):  # what a user's metric prints must not spoil the data
        result = evaluation.evaluate(
            all_metrics(metrics, more_metrics),
            *evaluation.each_subset(store, only or "*", labels, value_range),
            higher_is_closer=higher_is_closer,
            device=device,
        )
    if as_csv:
        evaluation.write_csv(result, sys.stdout)
    else:
        print(evaluation.to_json(result) if as_json else evaluation.to_table(result))
    if distances:
        with atomic(distances) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            evaluation.write_distances(result, file)

import json
import statistics
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

import typer

from bapps._support.console import note, progress
from bapps._support.errors import BappsError
from bapps.cli.eval import HigherIsCloser, ValueRange, check_output
from bapps.cli.options import AsCsv, AsJson, Device, Metrics, MoreMetrics, all_metrics

app = typer.Typer()


@app.command()
def distance(
    first: Annotated[Path, typer.Argument(metavar="A", help="An image, or a folder of them.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="Likewise. Files pair by name.")],
    metrics: Metrics,
    more_metrics: MoreMetrics = None,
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
    from bapps.evaluation import files
    from bapps.evaluation.candidates import named_candidates

    pairs, unpaired = files.find_pairs(first, second)
    maps = {
        pair: heat_map / f"{pair.name}.png" if first.is_dir() else heat_map
        for pair in pairs
        if heat_map
    }
    if any(path.suffix.lower() not in files.MAP_SUFFIXES for path in maps.values()):
        raise BappsError(f"a heat map is saved as .png or .npy, not as {heat_map}")
    if heat_map and first.is_dir() and heat_map.is_file():
        raise BappsError(f"{heat_map} is a file, and the maps of two folders need a folder")
    check_output(as_json, as_csv, *maps.values())
    for path in unpaired:
        note(f"left out {path}: it has no partner of the same name, or more than one")

    with redirect_stdout(sys.stderr):  # what a user's metric prints must not spoil the data
        chosen = named_candidates(all_metrics(metrics, more_metrics), higher_is_closer, device)
    values: dict[str, list[float]] = {each.name: [] for each in chosen}
    with redirect_stdout(sys.stderr), progress("Comparing", len(pairs)) as advance:
        for batch in files.read_batches(pairs):
            for each in chosen:
                values[each.name] += files.batch_distances(each, batch, value_range)
            if maps:
                files.write_maps(chosen[0], batch, [maps[pair] for pair in batch.pairs], map_top)
            advance(len(batch.pairs))
    _print([pair.name for pair in pairs], values, as_json, as_csv)


def _print(names: list[str], values: dict[str, list[float]], as_json: bool, as_csv: bool) -> None:
    from bapps._support.console import aligned
    from bapps._support.tables import write_table

    lines = list(zip(names, *values.values(), strict=True))
    means = {metric: statistics.fmean(column) for metric, column in values.items()}
    if as_json:
        entries = [
            {"file": name, "metric": metric, "distance": column[row]}
            for row, name in enumerate(names)
            for metric, column in values.items()
        ]
        print(json.dumps({"distances": entries, "means": means}, indent=1))
    elif as_csv:
        write_table(sys.stdout, ["file", *values], lines)
    elif len(names) == len(values) == 1:
        print(f"{lines[0][1]:.6f}")
    else:
        lines += [("mean", *means.values())] * (len(names) > 1)
        figures = ([name, *(f"{value:.6f}" for value in rest)] for name, *rest in lines)
        print(aligned([["file", *values], *figures]))

from pathlib import Path
from typing import Annotated

import typer

from bapps.cli.options import out_option

app = typer.Typer()


@app.command()
def report(
    source: Annotated[str, typer.Argument(metavar="DIR", help="A dataset.")],
    output: Annotated[Path, out_option("The page to write.")] = Path("report.html"),
    metrics: Annotated[
        list[str] | None,
        typer.Option(
            "--metric",
            "-m",
            help="A metric; repeat it for more. By default, the usual ones at hand.",
        ),
    ] = None,
    labels: Annotated[
        str | None, typer.Option(metavar="NAME", help="The label set. By default, people's.")
    ] = None,
    rows: Annotated[
        int | None, typer.Option(help="Rows to measure in each subset. By default, 2,000 in all.")
    ] = None,
) -> None:
    """Write one HTML page, which opens offline: contact sheets, distances and scores."""
    from bapps.reporting.page import write_report

    write_report(source, output.expanduser(), metrics or (), labels, rows)
    print(f"Report: {output}")

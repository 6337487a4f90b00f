from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def export(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A dataset.")],
    out: Annotated[Path, typer.Option("--out", "-o", help="A new or empty folder.")],
    layout: Annotated[
        str,
        typer.Option(
            "--format",
            metavar="parquet|folders",
            help="The Hugging Face Hub's layout, or the official BAPPS one.",
        ),
    ] = "parquet",
    workers: Annotated[
        int | None, typer.Option(min=1, help="Threads.", show_default="all cores")
    ] = None,
) -> None:
    """Write a dataset as Parquet or as official folders. `bapps import` reads both back."""
    from bapps.loading.opening import open_store
    from bapps.publishing import exporting

    subsets = exporting.export(open_store(folder), out, layout, workers).subsets.values()
    print(f"Exported {sum(subset.rows for subset in subsets):,} rows to {out}")
    if layout == "parquet":
        print(f"Configs: {', '.join(dict.fromkeys(subset.config for subset in subsets))}")

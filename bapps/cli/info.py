import json

import typer

import bapps
from bapps.cli.options import AsJson, SourceArgument

app = typer.Typer()


@app.command()
def info(source: SourceArgument, as_json: AsJson = False) -> None:
    """Show a dataset's subsets, labels, fingerprint and skipped files."""
    summary = bapps.info(source)
    print(json.dumps(summary, indent=1) if as_json else summary)

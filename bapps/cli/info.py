from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()


@app.command()
def info(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A dataset.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show a dataset's subsets, labels, fingerprint and skipped files."""
    import json

    from bapps.loading.summary import print_summary, summarise
    from bapps.store.folder import Store

    store = Store(folder)
    if as_json:
        print(json.dumps(summarise(store), indent=1))
    else:
        print_summary(store)

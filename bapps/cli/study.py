from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer()
study = typer.Typer(help="Collect people's judgments in a browser.", no_args_is_help=True)
app.add_typer(study, name="study")

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A dataset.")]
Only = Annotated[
    list[str] | None, typer.Option(metavar="GLOB", help="These subsets only. May be repeated.")
]


@study.command()
def serve(
    folder: Folder,
    only: Only = None,
    settings: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="TOML: consent, instructions, completion and more."),
    ] = None,
    votes: Annotated[
        int | None, typer.Option(help="People for each row. By default 2 (train), 5, or 3 (JND).")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(help="Rows for each session. By default 100, or 160 (JND).")
    ] = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
) -> None:
    """Serve the 2AFC and JND studies of a dataset, and print a link to each."""
    from bapps.study import serving
    from bapps.study.settings import read_settings

    chosen = read_settings(settings, votes=votes, trials=trials)
    serving.serve(folder, only or (), chosen, host, port)


@study.command()
def collect(
    folder: Folder,
    only: Only = None,
    labels: Annotated[str, typer.Option(metavar="NAME", help="The label set to write.")] = "human",
    min_pass: Annotated[
        float | None,
        typer.Option(
            min=0, max=1, help="Drop people below this sentinel pass rate. By default the server's."
        ),
    ] = None,
    min_votes: Annotated[int, typer.Option(min=1, help="Label rows with this many votes.")] = 1,
    exclude: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Drop this person. May be repeated.")
    ] = None,
    imports: Annotated[
        list[Path] | None,
        typer.Option("--import", metavar="FILE", help="Add a CSV of votes gathered elsewhere."),
    ] = None,
    forget: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Take back an import.")
    ] = None,
    export: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the votes as CSV, with pseudonyms.")
    ] = None,
    participants: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Write a private CSV of ids, pass rates and codes."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Screen the participants, write the labels, and show progress. Safe during a study."""
    import json

    from bapps.study import collecting, summary

    collection = collecting.collect(
        folder,
        only=only or (),
        labels=labels,
        min_pass=min_pass,
        min_votes=min_votes,
        exclude=exclude or (),
        imports=imports or (),
        forget=forget or (),
        export=export,
        participants=participants,
    )
    if as_json:
        print(json.dumps(summary.summarise(collection), indent=1))
    else:
        summary.print_summary(collection)

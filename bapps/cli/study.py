import dataclasses
import json
import signal
from pathlib import Path
from typing import Annotated

import typer

import bapps
from bapps.cli.options import AsJson, ChoiceIsWorse, Device, HigherIsCloser, Only, ValueRange

app = typer.Typer()
study = typer.Typer(help="Collect people's judgments in a browser.", no_args_is_help=True)
app.add_typer(study, name="study")

FolderArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A dataset's folder.")]


@study.command()
def serve(
    folder: FolderArgument,
    only: Only = None,
    rows: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Only these rows: an id a line, or a CSV column `id`."),
    ] = None,
    compare: Annotated[
        tuple[str, str] | None,
        typer.Option(metavar="METRIC METRIC", help="Only rows on which these two disagree."),
    ] = None,
    budget: Annotated[
        int | None, typer.Option(metavar="VOTES", help="Stop at this many votes that count.")
    ] = None,
    seed: Annotated[int, typer.Option(help="Of the sample for --compare or --budget.")] = 0,
    votes: Annotated[
        int | None, typer.Option(help="People for each row. By default 2 (train), 5, or 3 (JND).")
    ] = None,
    trials: Annotated[
        int | None, typer.Option(help="Rows for each session. By default 100, or 160 (JND).")
    ] = None,
    settings: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="TOML: consent, instructions, completion and more."),
    ] = None,
    host: Annotated[str, typer.Option(help="0.0.0.0 lets other machines in.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = 8000,
    value_range: ValueRange = None,
    higher_is_closer: HigherIsCloser = False,
    device: Device = None,
) -> None:
    """Serve the 2AFC and JND studies of a dataset, and print a link to each."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # `kill` stops it as Ctrl+C does.
    bapps.study.serve(
        folder,
        only=only or (),
        rows=rows,
        compare=compare,
        budget=budget,
        seed=seed,
        votes=votes,
        trials=trials,
        settings=settings,
        host=host,
        port=port,
        value_range=value_range,
        higher_is_closer=higher_is_closer,
        device=device,
    )


@study.command()
def status(folder: FolderArgument, as_json: AsJson = False) -> None:
    """Show the votes in and to go, the people, and the sessions still needed. Writes nothing."""
    now = bapps.study.status(folder)
    print(json.dumps(dataclasses.asdict(now), indent=1) if as_json else now)


@study.command()
def collect(
    folder: FolderArgument,
    only: Only = None,
    labels: Annotated[str, typer.Option(metavar="NAME", help="The label set to write.")] = "human",
    min_pass: Annotated[
        float | None,
        typer.Option(help="Drop people below this sentinel pass rate. By default the server's."),
    ] = None,
    min_votes: Annotated[int, typer.Option(help="Label rows with this many votes.")] = 1,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Drop this person, for good. May be repeated."),
    ] = None,
    readmit: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Take back an exclusion.")
    ] = None,
    imports: Annotated[
        list[Path] | None,
        typer.Option("--import", metavar="FILE", help="Add a CSV of votes gathered elsewhere."),
    ] = None,
    choice_is_worse: ChoiceIsWorse = False,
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
    as_json: AsJson = False,
) -> None:
    """Screen the participants and write the labels. Safe during a study."""
    collection = bapps.study.collect(
        folder,
        only=only or (),
        labels=labels,
        min_pass=min_pass,
        min_votes=min_votes,
        exclude=exclude or (),
        readmit=readmit or (),
        imports=imports or (),
        choice_is_worse=choice_is_worse,
        forget=forget or (),
        export=export,
        participants=participants,
    )
    print(json.dumps(collection.without_identities(), indent=1) if as_json else collection)

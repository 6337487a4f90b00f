from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import bapps
from bapps.cli.options import ChoiceIsWorse, Only, Workers, out_option

if TYPE_CHECKING:
    from bapps.formats.importing import Imported

app = typer.Typer()

Out = Annotated[Path, out_option("A new folder, or a dataset to add to.", "DIR")]
Size = Annotated[
    int | None,
    typer.Option(
        help="Resize every image to a square of this side.",
        show_default="the images' own size; 64 for official files",
    ),
]
Resample = Annotated[
    str | None,
    typer.Option(
        metavar="bilinear|nearest|bicubic",
        help="Bilinear gives the reference loader's pixels; nearest gives the native patches.",
        show_default="bilinear, or bicubic for NIGHTS",
    ),
]


@app.command("import")
def import_(
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="SOURCE...",
            help="An official folder or .tar.gz, NIGHTS, a CSV file, an export, or hf://datasets/….",
        ),
    ],
    out: Out,
    size: Size = None,
    resample: Resample = None,
    only: Only = None,
    name: Annotated[
        str | None, typer.Option(metavar="KIND/SPLIT/NAME", help="Rename the one subset.")
    ] = None,
    labels: Annotated[
        str, typer.Option(help="The label set to fill. Use model:NAME for a model's labels.")
    ] = "human",
    min_votes: Annotated[
        int | None,
        typer.Option(min=0, help="Leave out CSV rows with fewer.", show_default="6 for NIGHTS"),
    ] = None,
    choice_is_worse: ChoiceIsWorse = False,
    workers: Workers = None,
) -> None:
    """Import BAPPS, NIGHTS, your own triplets or pairs, or an export."""
    imported = bapps.import_dataset(
        sources,
        out,
        size=size,
        resample=resample,
        only=only or "*",
        name=name,
        labels=labels,
        min_votes=min_votes,
        choice_is_worse=choice_is_worse,
        workers=workers,
    )
    _report(imported)


@app.command()
def download(
    part: Annotated[str, typer.Argument(help="val (1.1 GB), train (5.3 GB), jnd (0.2 GB) or all.")],
    out: Out,
    url: Annotated[
        str | None, typer.Option(help="A mirror: the folder of the archives, or one archive.")
    ] = None,
    size: Size = None,
    resample: Resample = None,
    workers: Workers = None,
) -> None:
    """Download the original BAPPS and import it."""
    _report(bapps.download(part, out, url=url, size=size, resample=resample, workers=workers))


def _report(imported: "Imported") -> None:
    print(bapps.info(imported))
    outcomes = imported.outcomes
    for outcome in dict.fromkeys(outcomes.values()):
        print(f"{outcome}: {', '.join(name for name in outcomes if outcomes[name] == outcome)}")

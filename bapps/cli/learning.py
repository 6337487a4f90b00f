"""Commands that learn a metric."""

from pathlib import Path
from typing import Annotated

import typer

import bapps
from bapps._support.console import note
from bapps.cli.options import Device, LabelSet, SourceArgument, out_option

app = typer.Typer()

Sources = Annotated[
    list[str], typer.Argument(metavar="DATASET...", help="One or more datasets of 2AFC triplets.")
]
MetricFile = Annotated[Path, out_option("A new .safetensors file.", "FILE")]
TrainOnly = Annotated[
    list[str] | None,
    typer.Option(
        "--only", metavar="GLOB", help="Train on these; else the train split, or all labelled rows."
    ),
]
HeldOut = Annotated[
    list[str] | None,
    typer.Option(
        "--hold-out",
        metavar="GLOB",
        help="Validate on these; else the val split, or a fifth of the rows.",
    ),
]
Epochs = Annotated[int, typer.Option(help="The rate falls to zero over the second half.")]
Rate = Annotated[
    float | None, typer.Option(help="The learning rate; else one that suits the number of steps.")
]


def _numbers(given: list[str]) -> list[int]:
    try:
        return [int(number) for part in given for number in part.split(",")]
    except ValueError as error:
        raise typer.BadParameter("write numbers, as in 0,1", param_hint="--taps") from error


@app.command()
def train(
    sources: Sources,
    out: MetricFile,
    backbone: Annotated[
        str,
        typer.Option(
            help="alex, vgg, squeeze, dino, dinov2, timm:MODEL, kmeans, random, mini, a metric "
            "to start from, or your own as FILE.py:NAME."
        ),
    ] = "alex",
    taps: Annotated[
        list[str] | None,
        typer.Option(metavar="0,1,...", help="Compare only these of its layers, counted from 0."),
    ] = None,
    mode: Annotated[
        str, typer.Option(help="lin: channel weights only; tune: the backbone too; or scratch.")
    ] = "lin",
    labels: LabelSet = None,
    only: TrainOnly = None,
    held_out: HeldOut = None,
    epochs: Epochs = 10,
    batch_size: int = 50,
    rate: Rate = None,
    seed: int = 0,
    device: Device = None,
    curve: Annotated[Path | None, typer.Option(help="Draw the learning curve here.")] = None,
    lpips: Annotated[
        Path | None, typer.Option(help="Also write lin's weights as a .pth for the lpips package.")
    ] = None,
) -> None:
    """Train a metric on labelled triplets. Run it again to continue where it stopped."""
    trained = bapps.train(
        sources,
        out,
        backbone=backbone,
        taps=_numbers(taps) if taps else None,
        mode=mode,
        labels=labels,
        only=only,
        held_out=held_out,
        settings=bapps.learning.loop.Settings(epochs, batch_size, rate, seed),
        device=device,
        curve=curve,
        lpips=lpips,
    )
    print(trained)


@app.command()
def kmeans(
    photos: Annotated[Path, typer.Argument(help="A folder of photos.")],
    out: MetricFile,
    seed: int = 0,
) -> None:
    """Make an unsupervised metric: AlexNet with filters from k-means on your photos."""
    note(f"Wrote {bapps.kmeans(photos, out, seed=seed)}: give it as a metric, or as a backbone")


@app.command()
def distil(
    sources: Sources,
    out: MetricFile,
    teacher: Annotated[
        str, typer.Option("--metric", "-m", help="The feature metric to imitate.")
    ] = "lpips-vgg",
    epochs: int = 24,
    batch_size: int = 16,
    rate: Annotated[float, typer.Option(help="The learning rate.")] = 0.05,
    seed: int = 0,
    device: Device = None,
) -> None:
    """Teach a small network to imitate a metric, as mini was made. No labels are needed."""
    settings = bapps.learning.loop.Settings(epochs, batch_size, rate, seed)
    print(bapps.distil(sources, out, teacher=teacher, settings=settings, device=device))


@app.command()
def compare(
    source: SourceArgument,
    out: Annotated[Path, out_option("A folder for the results.", "DIR")],
    backbones: Annotated[
        list[str] | None,
        typer.Option("--backbone", help="Names or FILE.py:NAME; else alex, vgg and squeeze."),
    ] = None,
    families: Annotated[
        list[str] | None,
        typer.Option(
            "--family",
            help="Only these: low-level, random, unsupervised, self-supervised, supervised, lin, "
            "tune, scratch.",
        ),
    ] = None,
    labels: LabelSet = None,
    only: TrainOnly = None,
    held_out: HeldOut = None,
    epochs: Epochs = 10,
    batch_size: int = 50,
    rate: Rate = None,
    seed: int = 0,
    device: Device = None,
) -> None:
    """Run the paper's comparison of metrics on held-out rows, and draw its chart."""
    compared = bapps.compare(
        source,
        out,
        backbones=backbones,
        families=families,
        labels=labels,
        only=only,
        held_out=held_out,
        settings=bapps.learning.loop.Settings(epochs, batch_size, rate, seed),
        device=device,
    )
    print(compared)
    note(f"The chart is {compared.chart}")

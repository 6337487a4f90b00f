"""`bapps generators`: list a zoo, or train one."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich.table import Table

import bapps
from bapps._support.console import note, results
from bapps.cli.options import Device, out_option

if TYPE_CHECKING:
    from generators import Generator

app = typer.Typer()
commands = typer.Typer(help="List and train the CNN generators.", no_args_is_help=True)
app.add_typer(commands, name="generators")


@commands.command("list")
def list_zoo(
    zoo: Annotated[
        Path | None, typer.Argument(help="A zoo's folder; else the shipped one.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print every setting, hash and training record.")
    ] = False,
) -> None:
    """Show each generator's input, network, losses and PSNR."""
    from generators import read_zoo

    generators = read_zoo(zoo)
    if as_json:
        entries = [
            {**asdict(each.settings), "sha256": each.sha256, "record": each.record}
            for each in generators
        ]
        print(json.dumps(entries, indent=2))
        return
    table = Table("name", "input", "upsampling", "losses", "dB in", "dB out", box=None)
    for generator in generators:
        table.add_row(*_cells(generator))
    results.print(table)


def _cells(generator: "Generator") -> list[str]:
    settings, learning = generator.settings, generator.settings.learning
    weights = {"L1": learning.l1, "VGG": learning.perceptual, "GAN": learning.adversarial}
    decibels = (generator.record[key] for key in ("input_psnr", "psnr"))
    return [
        settings.name,
        f"{settings.corruption} {settings.level or ''}",
        settings.architecture.upsampling,
        "+".join(name for name, weight in weights.items() if weight),
        *("" if value is None else f"{value:.1f}" for value in decibels),
    ]


@commands.command()
def train(
    photos: Annotated[Path, typer.Argument(help="A folder of photos.")],
    out: Annotated[Path, out_option("The zoo's folder.")],
    count: Annotated[int, typer.Option(help="How many generators; raise it to add more.")] = 96,
    size: Annotated[float, typer.Option(help="Multiplies each network's channels.")] = 1.0,
    effort: Annotated[float, typer.Option(help="Multiplies each network's steps.")] = 1.0,
    seed: int = 0,
    hold_out: Annotated[
        int, typer.Option(min=0, help="Measure on the last N photos, and do not train on them.")
    ] = 0,
    device: Device = None,
) -> None:
    """Train a zoo on your photos. Run it again to continue where it stopped."""
    zoo = bapps.train_generators(
        photos,
        out,
        count=count,
        size=size,
        effort=effort,
        seed=seed,
        hold_out=hold_out,
        device=device,
    )
    note(f"{len(zoo)} generators are in {out}. In a manifest:")
    note(f'  distortion = {{ name = "cnn", zoo = {json.dumps(str(out.resolve()))} }}')

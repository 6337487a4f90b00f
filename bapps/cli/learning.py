"""Commands that label rows with a metric, and that learn one."""

from pathlib import Path
from typing import Annotated

import typer

from bapps._support.console import note
from bapps.cli.options import out_option

app = typer.Typer()

Source = Annotated[str, typer.Argument(metavar="DIR", help="A dataset with 2AFC triplets.")]
Output = Annotated[Path, out_option("A new .safetensors file.")]
LabelSet = Annotated[str | None, typer.Option(help="Such as model:lpips-vgg; else people's.")]
Subsets = Annotated[
    list[str] | None,
    typer.Option("--only", help="Train on these; else the train split, or all labelled rows."),
]
HeldOut = Annotated[
    list[str] | None,
    typer.Option(
        "--hold-out", help="Validate on these; else the val split, or a fifth of the rows."
    ),
]
Epochs = Annotated[int, typer.Option(help="The rate falls to zero over the second half.")]
Rate = Annotated[float, typer.Option(help="The learning rate.")]
Device = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda:1; by default CUDA if there is one.")
]


@app.command()
def label(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A dataset.")],
    metric: Annotated[str, typer.Option("--metric", "-m", help="A metric's name or file.")],
    subsets: Annotated[list[str] | None, typer.Option("--only", help="Only these.")] = None,
    device: Device = None,
) -> None:
    """Write a metric's soft labels, as the label set model:METRIC."""
    from bapps import metrics
    from bapps.evaluation import labelling
    from bapps.learning.loop import place

    labeller = metrics.metric(metric)
    place(labeller, device)
    label_set = labelling.label(folder, labeller, subsets or "*")
    note(f"The rows are model-labelled. To use these labels, pass --labels {label_set}")


@app.command()
def train(
    source: Source,
    output: Output,
    backbone: Annotated[
        str,
        typer.Option(
            help="alex, vgg, squeeze, dino, dinov2, timm:MODEL, kmeans, random, mini, or a metric "
            "to start from."
        ),
    ] = "alex",
    mode: Annotated[
        str, typer.Option(help="lin: channel weights only; tune: the backbone too; or scratch.")
    ] = "lin",
    labels: LabelSet = None,
    subsets: Subsets = None,
    held_out: HeldOut = None,
    epochs: Epochs = 10,
    batch_size: int = 50,
    rate: Rate = 1e-4,
    seed: int = 0,
    device: Device = None,
    curve: Annotated[Path | None, typer.Option(help="Draw the learning curve here.")] = None,
    lpips: Annotated[
        Path | None, typer.Option(help="Also write lin's weights as a .pth for the lpips package.")
    ] = None,
) -> None:
    """Train a metric on labelled triplets. Run it again to continue where it stopped."""
    from bapps.learning import charts, training
    from bapps.learning.loop import Settings
    from bapps.metrics import metric_file as checkpoint

    if curve:
        charts.check_chart_path(curve)
    if lpips:
        checkpoint.check_for_lpips(backbone, mode, lpips)
    record = training.train(
        source,
        output,
        backbone=backbone,
        mode=mode,
        labels=labels,
        subsets=subsets,
        held_out=held_out,
        settings=Settings(epochs, batch_size, rate, seed),
        device=device,
    )
    if curve:
        charts.draw_curve(record, curve)
    if lpips:
        checkpoint.save_for_lpips(output, lpips)
    before, after = (100 * record["curve"][epoch]["score"] for epoch in (0, -1))
    rows = f"{record['data']['held_out']['rows']:,} held-out {record['labels']['origin']} rows"
    print(f"{output}: 2AFC went from {before:.1f}% to {after:.1f}% on {rows}")


@app.command()
def kmeans(
    photos: Annotated[Path, typer.Argument(help="A folder of photos.")],
    output: Output,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1)] = 0,
) -> None:
    """Make an unsupervised metric: AlexNet with filters from k-means on your photos."""
    from bapps._support.staging import check_new
    from bapps.learning.kmeans import kmeans_metric, photo_patches
    from bapps.metrics.metric_file import save_metric

    check_new(output)
    found = kmeans_metric(photo_patches(photos, seed), seed)
    save_metric(found, output, {"backbone": found.name, "settings": {"seed": seed}})
    note(f"Wrote {output}: give it as a metric, or as a backbone")


@app.command()
def distil(
    source: Source,
    output: Output,
    teacher: Annotated[
        str, typer.Option("--metric", "-m", help="The feature metric to imitate.")
    ] = "lpips-vgg",
    epochs: int = 24,
    rate: Rate = 0.05,
    seed: int = 0,
    device: Device = None,
) -> None:
    """Teach a small network to imitate a metric, as mini was made. No labels are needed."""
    from dataclasses import replace

    from bapps.learning import distillation

    settings = replace(distillation.DEFAULTS, epochs=epochs, rate=rate, seed=seed)
    record = distillation.distil(source, output, teacher=teacher, settings=settings, device=device)
    for subset, found in record["fidelity"].items():
        print(
            f"{subset}: rank correlation {found['rank_correlation']:.3f}, "
            f"same side in {found['same_side']:.1%} of {found['rows']:,} triplets"
        )


@app.command()
def compare(
    source: Source,
    output: Annotated[Path, out_option("A folder for the results.")],
    backbones: Annotated[
        list[str] | None,
        typer.Option("--backbone", help="Score and train these; else alex, vgg and squeeze."),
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
    subsets: Subsets = None,
    held_out: HeldOut = None,
    epochs: Epochs = 10,
    batch_size: int = 50,
    rate: Rate = 1e-4,
    seed: int = 0,
    device: Device = None,
) -> None:
    """Run the paper's comparison of metrics on held-out rows, and draw its chart."""
    from bapps.learning import comparison
    from bapps.learning.loop import Settings

    compared = comparison.compare(
        source,
        output,
        backbones=backbones or comparison.BACKBONES,
        families=families or comparison.FAMILIES,
        labels=labels,
        subsets=subsets,
        held_out=held_out,
        settings=Settings(epochs, batch_size, rate, seed),
        device=device,
    )
    print(compared)
    note(f"The chart is {output / comparison.CHART_FILE}")

"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from bapps._support.errors import BappsError


def out_option(help: str, metavar: str = "PATH") -> Any:
    """Where a command writes. Every command takes all three spellings."""
    return typer.Option("--out", "--output", "-o", metavar=metavar, help=help)


SourceArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATASET", help="A dataset's folder, or anything that `bapps import` reads."
    ),
]
Only = Annotated[
    list[str] | None,
    typer.Option("--only", metavar="GLOB", help="Only the subsets that match. May be repeated."),
]
LabelSet = Annotated[
    str | None,
    typer.Option(
        "--labels",
        metavar="NAME",
        help="A label set, such as model:ssim. By default people's.",
    ),
]
Metrics = Annotated[
    list[str] | None,
    typer.Option(
        "--metric",
        "-m",
        metavar="METRIC...",
        help="Names such as ssim or lpips-vgg, trained files, or your own module:function.",
    ),
]
# An option takes one value, so in `-m l2 ssim` the later names arrive as arguments.
MoreMetrics = Annotated[list[str] | None, typer.Argument(hidden=True, metavar="METRIC")]
Photos = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[SPLIT=]DIR", help="A folder of photos, for all splits or one. May be repeated."
    ),
]
Videos = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="A video, or a folder of videos or frames. May be repeated."),
]
Plugins = Annotated[
    list[Path] | None,
    typer.Option("--plugin", metavar="FILE", help="A Python file of your own operators."),
]
Workers = Annotated[
    int | None, typer.Option(min=1, help="How many cores to use.", show_default="all")
]
Device = Annotated[
    str | None, typer.Option(help="Such as cpu or cuda:1. By default CUDA, if there is one.")
]
OwnBackbone = Annotated[
    str | None,
    typer.Option(metavar="FILE.py:NAME", help="Your backbone, for files that were trained on it."),
]
HigherIsCloser = Annotated[
    bool, typer.Option("--higher-is-closer", help="Your own function is a similarity.")
]
ValueRange = Annotated[
    tuple[float, float] | None,
    typer.Option(metavar="LOW HIGH", help="The pixel range that your own function expects."),
]
ChoiceIsWorse = Annotated[
    bool,
    typer.Option("--choice-is-worse", help="A CSV file's answers name the worse of the two sides."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


def all_metrics(metrics: list[str] | None, more: list[str] | None) -> list[str]:
    """The metrics of `-m l2 ssim` and of `-m l2 -m ssim` alike."""
    if more and not metrics:
        raise BappsError(f"unexpected argument {more[0]}: metrics come after -m")
    return [*(metrics or ()), *(more or ())]


def with_backbone(metrics: list[str], backbone: str | None) -> list[Any]:
    """The metrics, with `backbone` for each file that was trained on one of the user's own."""
    if backbone is None:
        return metrics
    from bapps.learning.checkpoint import Trained  # It imports torch, which is slow.
    from bapps.metrics.metric_file import needs_backbone

    own = {
        name: Trained(Path(name), {}, backbone) for name in metrics if needs_backbone(Path(name))
    }
    if not own:
        raise BappsError("--backbone has no effect: no metric is a file that needs your own")
    return [own.get(name, name) for name in metrics]


def check_one_format(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise BappsError("choose one of --json and --csv")

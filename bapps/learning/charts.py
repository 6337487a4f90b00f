"""The learning curve and the comparison, as pictures."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bapps._support.errors import BappsError, unknown
from bapps._support.files import atomic
from bapps._support.staging import check_new
from bapps.evaluation import Evaluation
from bapps.metrics.metric_file import Record


def check_chart_path(path: Path) -> None:
    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise BappsError(f"{path}: {unknown('picture format', path.suffix[1:], formats)}")
    check_new(path)


def draw_curve(record: Record, path: Path) -> None:
    """Draw the training loss and the held-out score, epoch by epoch."""
    curve, labels = record["curve"], record["labels"]
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    title = (
        f"{record['backbone']}, {record['mode']}. Labels: {_named(labels['set'], labels['origin'])}"
    )
    figure.suptitle(title, parse_math=False)
    losses, scores = figure.subplots(1, 2, sharex=True)
    losses.plot(range(1, len(curve)), [point["loss"] for point in curve[1:]], marker="o")
    losses.set(xlabel="epoch", ylabel="training loss")
    scores.plot([100 * point["score"] for point in curve], marker="o")
    scores.set(
        xlabel="epoch", ylabel=f"2AFC on {record['data']['held_out']['rows']:,} held-out rows (%)"
    )
    scores.xaxis.set_major_locator(MaxNLocator(integer=True))
    _save(figure, path)


def draw_comparison(
    evaluation: Evaluation, families: Mapping[str, str], left_out: Iterable[str], path: Path
) -> None:
    """Draw a bar for each metric, coloured by family, with a panel for each mean over subsets."""
    scores = {(s.subset, s.metric): s for s in (*evaluation.scores, *evaluation.means)}
    ceilings = {score.subset: 100 * score.score for score in evaluation.ceilings}
    lines = _panels(evaluation)
    figure = Figure(
        figsize=(3 + 4.5 * len(lines), 1.8 + 0.27 * len(families)), layout="constrained"
    )
    panels = figure.subplots(1, len(lines), sharey=True, squeeze=False)[0]
    for panel, line in zip(panels, lines, strict=True):
        for number, family in enumerate(dict.fromkeys(families.values())):
            members = [scores[line, name] for name in families if families[name] == family]
            panel.barh(
                [score.metric.replace("$", r"\$") for score in members],
                [100 * score.score for score in members],
                xerr=[
                    [100 * max(0, score.score - score.low) for score in members],
                    [100 * max(0, score.high - score.score) for score in members],
                ],
                color=f"C{number}",
                label=family,
            )
        if line in ceilings:
            panel.axvline(ceilings[line], color="black", linestyle="--", label="human ceiling")
        lowest = min(scores[line, name].low for name in families)
        panel.set(xlabel="2AFC score (%), 95% interval", xlim=(min(50, 100 * lowest), None))
        panel.set_title(
            f"{line}\n{members[0].rows:,} rows, {members[0].view} view", parse_math=False
        )
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(
        f"Held-out rows. Labels: {_named(members[0].labels, members[0].origin)}", parse_math=False
    )
    if missing := ", ".join(left_out):
        figure.supxlabel(f"Left out: {missing}", fontsize="small", parse_math=False, wrap=True)
    _save(figure, path)


def _panels(evaluation: Evaluation) -> list[str]:
    """The means, and any subset that is in none of them."""
    means = {line: parts for line, parts in evaluation.groups.items() if len(parts) > 1}
    averaged = {part.subset for parts in means.values() for part in parts}
    return [line for line in evaluation.groups if line not in averaged]


def _named(label_set: str, origin: str) -> str:
    return label_set if label_set == origin else f"{label_set} ({origin})"


def _save(figure: Figure, path: Path) -> None:
    with atomic(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=150)

"""The learning curve and the comparison, as pictures."""

from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from matplotlib.backend_bases import FigureCanvasBase
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bapps._support.errors import BappsError, unknown
from bapps._support.files import atomic
from bapps._support.staging import check_new
from bapps.evaluation import Evaluation
from bapps.evaluation.results import TableLine
from bapps.metrics.trained_on import Header
from bapps.photos.own_pictures import PNG_MARK
from bapps.store.labels import HUMAN, describe_labels


def check_chart_path(path: Path) -> None:
    formats = FigureCanvasBase.get_supported_filetypes()
    if path.suffix[1:].lower() not in formats:
        raise BappsError(f"{path}: {unknown('picture format', path.suffix[1:], formats)}")
    check_new(path)


def draw_curve(record: Header, path: Path) -> None:
    """Draw the training loss and the held-out score, epoch by epoch."""
    curve, labels = record["curve"], record["labels"]
    named = labels["set"] if labels["set"] == HUMAN else f"{labels['set']} ({labels['origin']})"
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    title = f"{record['backbone']}, {record['mode']}. Labels: {named}"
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
    lines = _panels(evaluation)
    figure = Figure(
        figsize=(3 + 4.5 * len(lines), 1.8 + 0.27 * len(families)), layout="constrained"
    )
    panels = figure.subplots(1, len(lines), sharey=True, squeeze=False)[0]
    for panel, line in zip(panels, lines, strict=True):
        scores = {name: line.score(name) for name in families}
        # A score without an interval is drawn without whiskers.
        figures = {name: np.array([s.score, s.low, s.high], float) for name, s in scores.items()}
        for number, family in enumerate(dict.fromkeys(families.values())):
            members = [name for name in families if families[name] == family]
            score, low, high = 100 * np.array([figures[name] for name in members]).T
            names = [name.replace("$", r"\$") for name in members]
            panel.barh(
                names, score, xerr=[score - low, high - score], color=f"C{number}", label=family
            )
        if (top := line.top()) and top.score:
            panel.axvline(100 * top.score, color="black", linestyle="--", label=top.metric)
        lowest = 100 * np.nanmin(list(figures.values()))
        panel.set(xlabel="2AFC score (%), 95% interval", xlim=(min(50, lowest - 1), None))
        about = scores[members[0]]
        panel.set_title(f"{line.title}\n{about.rows:,} rows, {about.view} view", parse_math=False)
    panels[0].invert_yaxis()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(f"Held-out rows. Labels: {describe_labels(about.labels)}", parse_math=False)
    if missing := ", ".join(left_out):
        figure.supxlabel(f"Left out: {missing}", fontsize="small", parse_math=False, wrap=True)
    _save(figure, path)


def _panels(evaluation: Evaluation) -> list[TableLine]:
    """The means, and any subset that is in none of them."""
    averaged = {part.title for line in evaluation.lines if line.parts[1:] for part in line.parts}
    return [line for line in evaluation.lines if line.title not in averaged]


def _save(figure: Figure, path: Path) -> None:
    form = path.suffix[1:].lower()
    marks = dict([PNG_MARK]) if form == "png" else None
    with atomic(path) as partial:
        figure.savefig(partial, format=form, dpi=150, metadata=marks)

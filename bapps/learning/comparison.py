"""The paper's comparison: which features agree with the labels, and does training help?"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bapps.console import note
from bapps.errors import BappsError, unknown
from bapps.evaluation import Evaluation, evaluate, to_json
from bapps.evaluation.output import aligned
from bapps.learning.backbones import KMEANS, SELF_SUPERVISED
from bapps.learning.charts import draw_comparison
from bapps.learning.checkpoint import check_new
from bapps.learning.loop import Settings, place
from bapps.learning.split import Patterns, Split, labelled_split
from bapps.learning.training import MODES, PAPER, fit, starting_point
from bapps.loading.dataset import Patches
from bapps.metrics import Metric, metric
from bapps.metrics.trunks import ARCHITECTURES
from bapps.sources import open_store
from bapps.store.files import write_text

UNTRAINED = {
    "low-level": ("l2", "ssim", "fsim"),
    "random": ("random",),
    "unsupervised": (KMEANS,),
    "self-supervised": tuple(SELF_SUPERVISED),
}
BACKBONES = tuple(ARCHITECTURES)
FAMILIES = (*UNTRAINED, "supervised", *MODES)
SCORES_FILE, CHART_FILE = "scores.json", "chart.png"


class Compared(NamedTuple):
    evaluation: Evaluation
    families: dict[str, str]
    """The family of each metric that was scored."""
    left_out: dict[str, str]
    """Why each of the others could not be had."""

    def __str__(self) -> str:
        """A line for each metric, with its mean over the held-out subsets."""
        lines = [
            (family, name, f"{100 * self.evaluation.score(metric=name):.1f}")
            for name, family in self.families.items()
        ]
        lines += [("left out", name, reason) for name, reason in self.left_out.items()]
        origin = self.evaluation.measured[0].origin
        return aligned([("family", "metric", f"2AFC on held-out {origin} rows (%)"), *lines])


def compare(
    source: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    backbones: Sequence[str] = BACKBONES,
    families: Sequence[str] = FAMILIES,
    labels: str | None = None,
    subsets: Patterns | None = None,
    held_out: Patterns | None = None,
    settings: Settings = PAPER,
    device: str | None = None,
) -> Compared:
    """Score every family of metrics on the same held-out rows, and draw the chart.

    `backbones` are scored as they are, and trained in each mode. The folder `output` gets the
    scores, the chart and the trained metrics; a killed run resumes there. See `train` for the rest.
    """
    folder = Path(output)
    for family in set(families) - set(FAMILIES):
        raise BappsError(unknown("family", family, FAMILIES))
    check_new(folder / SCORES_FILE)
    check_new(folder / CHART_FILE)
    split = labelled_split(open_store(source), labels, subsets, held_out)
    for backbone in backbones:  # a misspelt name is refused now, not after hours
        starting_point(backbone, "scratch", split.training, settings.seed)

    metrics: dict[str, Metric] = {}
    family_of, left_out = {}, {}
    for family in (family for family in FAMILIES if family in families):
        for member in UNTRAINED.get(family, backbones):
            title = f"{Path(member).name}-{family}" if family in MODES else Path(member).name
            try:
                found = _start(member, family, split, settings.seed)
            except BappsError as error:
                left_out[title] = str(error)
                note(f"{title} is left out")
                continue
            if family in MODES:
                path = folder / f"{title.replace(':', '-')}.safetensors"
                fit(found, family, split, path, settings, device)
                found = metric(path)
            place(found, device)
            metrics[title], family_of[title] = found, family

    evaluation = evaluate(metrics, Patches(split.held_out))
    write_text(folder / SCORES_FILE, to_json(evaluation) + "\n")
    draw_comparison(evaluation, family_of, left_out, folder / CHART_FILE)
    return Compared(evaluation, family_of, left_out)


def _start(name: str, family: str, split: Split, seed: int) -> Metric:
    if family in MODES or name == KMEANS:
        found: Metric = starting_point(
            name, family if family in MODES else "lin", split.training, seed
        )
    else:
        found = metric(name)
    if split.held_out.size < found.min_size:
        raise BappsError(f"it needs patches of at least {found.min_size} px")
    if family not in MODES and split.held_out.label_set == f"model:{found.name}":
        raise BappsError("the labels are its own")
    return found

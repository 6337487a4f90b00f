"""The paper's comparison: which features agree with the labels, and does training help?"""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, cast

from bapps._support.console import aligned, note
from bapps._support.errors import BappsError, unknown
from bapps._support.files import write_text
from bapps._support.staging import check_new
from bapps.evaluation import Evaluation, candidate, evaluate, to_json
from bapps.evaluation.run import made_labels
from bapps.learning.charts import draw_comparison
from bapps.learning.loop import Settings, place
from bapps.learning.split import Split, labelled_split
from bapps.learning.training import MODES, PAPER, fit, starting_point
from bapps.loading.dataset import Dataset
from bapps.loading.opening import open_store
from bapps.metrics import FeatureDistance, Metric, metric
from bapps.metrics.backbones import KMEANS, SELF_SUPERVISED, is_random
from bapps.metrics.trunks import ARCHITECTURES
from bapps.store.subsets import Patterns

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
    for family, name in _entrants(backbones, families):
        title = f"{Path(name).name}-{family}" if family in MODES else Path(name).name
        try:
            found = _before_training(name, family, split, settings.seed)
        except BappsError as error:
            left_out[title] = str(error)
            note(f"{title} is left out")
            continue
        if family in MODES:
            path = folder / f"{title.replace(':', '-')}.safetensors"
            fit(cast(FeatureDistance, found), family, split, path, settings, device)
            found = metric(path)
        place(found, device)
        metrics[title], family_of[title] = found, family
    if not metrics:
        raise BappsError(f"every metric was left out: {'; '.join(left_out.values())}")

    evaluation = evaluate(metrics, Dataset(split.held_out))
    write_text(folder / SCORES_FILE, to_json(evaluation) + "\n")
    draw_comparison(evaluation, family_of, left_out, folder / CHART_FILE)
    return Compared(evaluation, family_of, left_out)


def _entrants(backbones: Sequence[str], families: Sequence[str]) -> list[tuple[str, str]]:
    """Each family's members, in the paper's order."""
    family_of = {name: family for family, names in UNTRAINED.items() for name in names}
    for name in backbones:
        family_of.setdefault(name, "random" if is_random(name) else "supervised")
    entrants = [(family, name) for name, family in family_of.items()]
    entrants += itertools.product(MODES, dict.fromkeys(backbones))
    wanted = (entrant for entrant in entrants if entrant[0] in families)
    return sorted(wanted, key=lambda entrant: FAMILIES.index(entrant[0]))


def _before_training(name: str, family: str, split: Split, seed: int) -> Metric:
    rows = split.held_out
    found: Metric
    if family in MODES or name == KMEANS:
        found = starting_point(name, family if family in MODES else "lin", split.training, seed)
    else:
        found = metric(name)
        if any(made_labels(candidate(found), subset, rows) for subset in rows.subsets):
            raise BappsError("the labels are its own")
    if rows.size < found.min_size:
        raise BappsError(f"it needs patches of at least {found.min_size} px")
    return found

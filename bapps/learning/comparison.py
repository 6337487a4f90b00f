"""The paper's comparison: which features agree with the labels, and does training help?"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bapps._support.console import aligned, note
from bapps._support.devices import choose_device
from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path, write_text
from bapps._support.staging import check_new
from bapps.evaluation import Evaluation, candidate, evaluate
from bapps.evaluation.candidates import Candidate
from bapps.evaluation.conventions import Function
from bapps.evaluation.leakage import made_labels
from bapps.evaluation.printing import Captioned, as_html, percent
from bapps.evaluation.results import TableLine
from bapps.learning.charts import draw_comparison
from bapps.learning.loop import Settings
from bapps.learning.split import Split, labelled_split
from bapps.learning.training import MODES, PAPER, fit, starting_point
from bapps.loading.dataset import Dataset
from bapps.loading.opening import DatasetLike
from bapps.metrics import FeatureDistance, Metric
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


@dataclass(frozen=True, repr=False)
class Compared:
    """What `compare` returns. It prints each metric's mean over the held-out subsets."""

    evaluation: Evaluation
    families: dict[str, str]
    """The family of each metric that was scored."""
    left_out: dict[str, str]
    """Why each of the others could not be had."""
    chart: Path

    def __repr__(self) -> str:
        return "\n".join([aligned(self._lines()), *self.evaluation.notes])

    def _repr_html_(self) -> str:
        return as_html([Captioned("", self._lines())], self.evaluation.notes)

    def _lines(self) -> list[list[str]]:
        mean = TableLine("the mean", list(self.evaluation.measured))
        scores = {name: mean.score(name) for name in self.families}
        origin = next(iter(scores.values())).origin
        return [
            ["family", "metric", f"2AFC on held-out {origin} rows (%)"],
            *([family, name, percent(scores[name])] for name, family in self.families.items()),
            *(["left out", name, reason] for name, reason in self.left_out.items()),
        ]


def compare(
    source: DatasetLike,
    out: AnyPath,
    *,
    backbones: str | Sequence[str] | None = None,
    families: str | Sequence[str] | None = None,
    labels: str | None = None,
    only: Patterns | None = None,
    held_out: Patterns | None = None,
    settings: Settings = PAPER,
    device: str | None = None,
) -> Compared:
    """Score every family of metrics on the same held-out rows, and draw the paper's chart.

    Args:
        source: A dataset with labelled triplets, or a selection of its rows.
        out: A folder for the scores, the chart and the trained metrics. A killed run resumes there.
        backbones: These are scored as they are, and trained in each mode. By default `alex`, `vgg`
            and `squeeze`.
        families: Only these of `FAMILIES`.
        labels: The label set. By default the one that `source` was loaded with, or else people's.
        only: The subsets to train on, as in `train`.
        held_out: The subsets to score on, as in `train`.
        settings: The epochs, batch size, learning rate and seed.
        device: By default CUDA where there is one.

    Returns:
        The scores, each metric's family, and the metrics that could not be had.

    Example:
        >>> bapps.compare("data", "comparison", families=["low-level"]).families
        {'l2': 'low-level', 'ssim': 'low-level', 'fsim': 'low-level'}
    """
    folder = as_path(out)
    backbones = [backbones] if isinstance(backbones, str) else backbones or BACKBONES
    families = [families] if isinstance(families, str) else families or FAMILIES
    if wrong := sorted(set(families) - set(FAMILIES)):
        raise BappsError(unknown("family", wrong[0], FAMILIES))
    check_new(folder / SCORES_FILE)
    check_new(folder / CHART_FILE)
    split = labelled_split(source, labels, only, held_out)
    for backbone in backbones:  # A misspelt name is refused now, not after hours.
        starting_point(backbone, "scratch", split.training, settings.seed)

    metrics: dict[str, Candidate] = {}
    family_of, left_out, place = {}, {}, str(choose_device(device))
    for family, name in _entrants(backbones, families):
        title = f"{Path(name).name}-{family}" if family in MODES else Path(name).name
        try:
            found = _before_training(name, family, split, settings.seed)
        except BappsError as error:
            left_out[title] = str(error)
            note(f"{title} is left out")
            continue
        if family in MODES and isinstance(found, FeatureDistance):
            path = folder / f"{title.replace(':', '-')}.safetensors"
            metrics[title] = candidate(
                fit(found, family, split, path, settings, place), device=place
            )
        else:
            metrics[title] = candidate(found, device=place)
        family_of[title] = family
    if not metrics:
        raise BappsError(f"every metric was left out: {'; '.join(left_out.values())}")

    evaluation = evaluate(metrics, *map(Dataset, split.held_out.parts))
    write_text(folder / SCORES_FILE, evaluation.to_json() + "\n")
    draw_comparison(evaluation, family_of, left_out, folder / CHART_FILE)
    return Compared(evaluation, family_of, left_out, folder / CHART_FILE)


def _entrants(backbones: Sequence[str], families: Sequence[str]) -> list[tuple[str, str]]:
    """Each family's members, in the paper's order."""
    family_of = {name: family for family, names in UNTRAINED.items() for name in names}
    for name in backbones:
        family_of.setdefault(name, "random" if is_random(name) else "supervised")
    entrants = [(family, name) for name, family in family_of.items()]
    entrants += itertools.product(MODES, dict.fromkeys(backbones))
    wanted = (entrant for entrant in entrants if entrant[0] in families)
    return sorted(wanted, key=lambda entrant: FAMILIES.index(entrant[0]))


def _before_training(name: str, family: str, split: Split, seed: int) -> Function:
    found: Function
    if family in MODES or name == KMEANS:
        found = starting_point(name, family if family in MODES else "lin", split.training, seed)
    else:
        as_it_is = candidate(name, device="cpu")
        if any(made_labels(as_it_is, rows) for rows in split.held_out.parts):
            raise BappsError("the labels are its own")
        found = as_it_is.function
    if isinstance(found, Metric) and split.held_out.size < found.min_size:
        raise BappsError(f"it needs patches of at least {found.min_size} px")
    return found

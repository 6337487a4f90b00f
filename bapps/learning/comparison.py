"""The paper's comparison: which features agree with the labels, and does training help?"""

import itertools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from bapps._support.console import aligned, note
from bapps._support.devices import choose_device
from bapps._support.errors import BappsError, unknown
from bapps._support.files import AnyPath, as_path, write_text
from bapps._support.staging import check_new
from bapps.evaluation import Evaluation, candidate, evaluate
from bapps.evaluation.candidates import Candidate
from bapps.evaluation.leakage import made_labels
from bapps.evaluation.printing import Captioned, as_html, percent
from bapps.evaluation.results import TableLine
from bapps.learning.charts import draw_comparison
from bapps.learning.loop import PAPER, Settings
from bapps.learning.split import Split, labelled_split
from bapps.learning.training import MODES, check_trainable, fit, own_backbone, starting_point
from bapps.loading.dataset import Dataset
from bapps.loading.opening import DatasetLike
from bapps.metrics import FeatureDistance, Metric, metric
from bapps.metrics.backbones import KMEANS, SELF_SUPERVISED, is_random
from bapps.metrics.own_backbones import OwnBackbone, is_own, own_metric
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
Given = AnyPath | OwnBackbone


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
        origin, top = next(iter(scores.values())).origin, mean.top()
        return [
            ["family", "metric", f"2AFC on held-out {origin} rows (%)"],
            *([family, name, percent(scores[name])] for name, family in self.families.items()),
            *(["left out", name, reason] for name, reason in self.left_out.items()),
            *([["", top.metric, percent(top)]] if top else []),
        ]


def compare(
    source: DatasetLike,
    out: AnyPath,
    *,
    backbones: Given | Sequence[Given] | Mapping[str, Given] | None = None,
    families: str | Sequence[str] | None = None,
    labels: str | None = None,
    only: Patterns | None = None,
    held_out: Patterns | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    rate: float | None = None,
    seed: int | None = None,
    settings: Settings = PAPER,
    device: str | None = None,
) -> Compared:
    """Score every family of metrics on the same held-out rows, and draw the paper's chart.

    Args:
        source: A dataset with labelled triplets, or a selection of its rows.
        out: A folder for the scores, the chart and the trained metrics. A killed run resumes there.
        backbones: These are scored as they are, and trained in each mode. By default `alex`, `vgg`
            and `squeeze`. Each is anything that `train` takes, and a dict gives them names.
        families: Only these of `FAMILIES`.
        labels: The label set. By default the one that `source` was loaded with, or else people's.
        only: The subsets to train on, as in `train`.
        held_out: The subsets to score on, as in `train`.
        epochs, batch_size, rate, seed, settings: As in `train`.
        device: By default CUDA where there is one.

    Returns:
        The scores, each metric's family, and the metrics that could not be had.

    Example:
        >>> bapps.compare("data", "comparison", families=["low-level"]).families
        {'l2': 'low-level', 'ssim': 'low-level', 'fsim': 'low-level'}
    """
    folder = as_path(out)
    settings = settings.but(epochs=epochs, batch_size=batch_size, rate=rate, seed=seed)
    families = [families] if isinstance(families, str) else families or FAMILIES
    if wrong := sorted(set(families) - set(FAMILIES)):
        raise BappsError(unknown("family", wrong[0], FAMILIES))
    check_new(folder / SCORES_FILE)
    check_new(folder / CHART_FILE)
    split = labelled_split(source, labels, only, held_out)
    named = _named(BACKBONES if backbones is None else backbones, split, settings.seed)

    metrics: dict[str, Candidate] = {}
    family_of, left_out, place = {}, {}, str(choose_device(device))
    for family, name in _entrants(list(named), families):
        title, given = f"{name}-{family}" if family in MODES else name, named.get(name, name)
        try:
            found = _before_training(given, family, split, settings.seed, place)
        except BappsError as error:
            left_out[title] = str(error)
            note(f"{title} is left out")
            continue
        if family in MODES and isinstance(found, FeatureDistance):
            path = folder / (re.sub(r"[:/\\]", "-", title) + ".safetensors")
            fit(found, family, split, path, settings, place)
            found = metric(path, backbone=own_backbone(given))
        metrics[title], family_of[title] = candidate(found, device=place), family
    if not metrics:
        raise BappsError(f"every metric was left out: {'; '.join(left_out.values())}")

    evaluation = evaluate(metrics, *map(Dataset, split.held_out.parts))
    write_text(folder / SCORES_FILE, evaluation.to_json() + "\n")
    draw_comparison(evaluation, family_of, left_out, folder / CHART_FILE)
    return Compared(evaluation, family_of, left_out, folder / CHART_FILE)


def _named(backbones: Any, split: Split, seed: int) -> dict[str, Given]:
    """The backbones by name. One that cannot be built is refused now, and not after hours."""
    listed = backbones if isinstance(backbones, list | tuple) else [backbones]
    pairs = backbones.items() if isinstance(backbones, Mapping) else [(None, b) for b in listed]
    named: dict[str, Given] = {}
    for title, given in pairs:
        start = starting_point(given, "scratch", split.training, seed)
        if named.setdefault(title or start.name, given) != given:
            raise BappsError(f"two backbones are called {start.name}: name them in a dict")
    return named


def _entrants(backbones: Sequence[str], families: Sequence[str]) -> list[tuple[str, str]]:
    """Each family's members, in the paper's order."""
    family_of = {name: family for family, names in UNTRAINED.items() for name in names}
    for name in backbones:
        family_of.setdefault(name, "random" if is_random(name) else "supervised")
    entrants = [(family, name) for name, family in family_of.items()]
    entrants += itertools.product(MODES, dict.fromkeys(backbones))
    wanted = (entrant for entrant in entrants if entrant[0] in families)
    return sorted(wanted, key=lambda entrant: FAMILIES.index(entrant[0]))


def _before_training(given: Given, family: str, split: Split, seed: int, device: str) -> Metric:
    found: Metric
    if family in MODES or given == KMEANS:
        mode = family if family in MODES else "lin"
        found = starting_point(given, mode, split.training, seed).to(device)
        check_trainable(found, mode, split.training)
        return found
    found = own_metric(given, seed) if is_own(given) else metric(cast(AnyPath, given))
    if min(split.held_out.shape) < found.min_size:
        raise BappsError(f"it needs patches of at least {found.min_size} px")
    if any(made_labels(candidate(found), rows) for rows in split.held_out.parts):
        raise BappsError("the labels are its own")
    return found

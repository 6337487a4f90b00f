"""Measuring a bounded sample of a dataset, once, for everything that is printed or drawn."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bapps import metrics
from bapps._support.console import note, progress
from bapps._support.errors import BappsError
from bapps.evaluation import Candidate, candidate
from bapps.evaluation.distances import measure as distances_of
from bapps.evaluation.leakage import made_labels
from bapps.loading.examples import Example, draw, examples
from bapps.reporting.census import sample_size
from bapps.store.folder import Store
from bapps.store.labels import label_sets
from bapps.store.rows import Positions, Rows

USUAL_METRICS = ("l2", "ssim", "mini", "lpips-alex", "lpips-vgg")

# In rows of 64 px, shared among the subsets. VGG costs thirty times as much as AlexNet.
_SLOW_ROWS = 200
_SLOW_METRICS = {"lpips-vgg", "vgg", "dists"}


@dataclass
class Sample:
    """Some rows of one subset, in random order."""

    subset: str
    rows: Rows
    provenance: list[dict[str, Any]]
    distances: dict[str, np.ndarray] = field(default_factory=dict)
    """By metric: n×2 for triplets, n×1 for pairs. A slow metric has only the first rows."""
    scored: list[Candidate] = field(default_factory=list)
    """The metrics that may be scored on these labels: all but one that made them."""

    @property
    def labels(self) -> np.ndarray:
        """Those of the labelled rows, which come first."""
        return self.rows.labelled().table["label"]

    def examples(self, positions: Positions) -> list[Example]:
        return [
            replace(row, distances={m: d[at] for m, d in self.distances.items() if at < len(d)})
            for at, row in zip(positions, examples(self.rows, positions), strict=True)
        ]

    def first(self, count: int) -> list[Example]:
        return self.examples(range(min(count, len(self.rows))))


def usual_metrics(fetch: Sequence[str] = ()) -> list[Candidate]:
    """The usual metrics that need no download, and those of `fetch` whose download succeeds."""
    found = []
    for name in USUAL_METRICS:
        if name in fetch or metrics.at_hand(name):
            try:
                found.append(candidate(name))
            except BappsError as error:
                note(f"{name} is left out: {error}")
    return found


def measure(
    store: Store,
    chosen: Sequence[Candidate],
    labels: str | None = None,
    rows_a_subset: int | None = None,
) -> list[Sample]:
    """Load each subset as a user would, draw its sample, and measure it with each metric."""
    subsets, labels = store.index.subsets, labels or store.label_set
    chosen = [metric.within(None) for metric in chosen]
    # Subsets without the label set are shown unlabelled. If none has it, the loader says so.
    holders = [name for name in subsets if labels in label_sets(store.root, name)] or subsets
    samples, work = [], []
    for name, subset in subsets.items():
        rows = store.rows(name, labels) if name in holders else store.unlabelled(name)
        rows.label_set = labels or rows.label_set
        rows = draw(rows, rows_a_subset or sample_size(store, name))
        sample = Sample(name, rows, rows.provenance(range(len(rows))))
        samples.append(sample)
        for metric in chosen:
            limited = metric.name in _SLOW_METRICS and not rows_a_subset
            count = min(len(rows), sample_size(store, name, _SLOW_ROWS)) if limited else len(rows)
            if subset.size >= getattr(metric.function, "min_size", 1):
                work.append((sample, metric, count))
                if not made_labels(metric, rows):
                    sample.scored.append(metric)
    with progress("Measuring a sample", len(work)) as advance:
        for sample, metric, count in work:
            sample.distances[metric.name] = _distances(metric, sample.rows, count)
            advance(1)
    return samples


def _distances(metric: Candidate, rows: Rows, count: int) -> np.ndarray:
    distances = distances_of(metric, rows.take(np.arange(count)))
    if not np.isfinite(distances).all():
        raise BappsError(f"{metric.name} gave an infinite distance on {rows.subsets[0]}")
    return distances

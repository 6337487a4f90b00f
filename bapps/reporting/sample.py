"""Measuring a bounded sample of a dataset once, and what its distances say."""

import itertools
from collections import defaultdict
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from bapps import metrics
from bapps._support.console import note, progress
from bapps._support.errors import BappsError
from bapps.evaluation import Candidate, candidate
from bapps.evaluation.distances import measure as distances_of
from bapps.evaluation.scores import agreement
from bapps.loading.examples import Example, draw, examples
from bapps.reporting.summary import FEWEST_ROWS, sample_size
from bapps.store.folder import Store
from bapps.store.labels import label_sets
from bapps.store.provenance import steps_of
from bapps.store.rows import Positions, Rows
from bapps.store.subsets import Kind

USUAL_METRICS = ("l2", "ssim", "mini", "lpips-alex")


@dataclass
class Sample:
    """Some rows of one subset, the labelled ones first. Every metric has measured all of them."""

    subset: str
    rows: Rows
    provenance: list[dict[str, Any]]
    distances: dict[str, np.ndarray] = field(default_factory=dict)
    """By metric: n×2 for triplets, n×1 for pairs."""
    metrics: list[Candidate] = field(default_factory=list)
    regardless_of_labels: "Sample | None" = None
    """A second sample, where this one holds more than its share of labelled rows."""

    @classmethod
    def drawn(cls, subset: str, rows: Rows, count: int) -> Self:
        rows = draw(rows, count)
        return cls(subset, rows, rows.provenance(range(len(rows))))

    @property
    def typical(self) -> "Sample":
        """The sample that describes the subset. Labelled rows may have been picked as odd ones."""
        return self.regardless_of_labels or self

    @property
    def labels(self) -> np.ndarray:
        """The labels of the labelled rows."""
        return self.rows.labelled().table["label"]

    def examples(self, positions: Positions) -> list[Example]:
        return [
            replace(row, distances={metric: d[at] for metric, d in self.distances.items()})
            for at, row in zip(positions, examples(self.rows, positions), strict=True)
        ]

    def first(self, count: int, rather_not: Container[str] = ()) -> list[Example]:
        """The first rows. Those with an id in `rather_not` come only if there are no others."""
        ids = self.rows.ids()
        return self.examples(sorted(range(len(ids)), key=lambda at: ids[at] in rather_not)[:count])

    def thresholds(self) -> dict[str, float]:
        """For JND pairs: the distance up to which each metric is taken to say "same".

        A metric has no threshold of its own, so it calls as many pairs the same as the labels do.
        """
        if self.rows.kind is not Kind.JND or len(labels := self.labels) < FEWEST_ROWS:
            return {}
        labelled = {metric: d[: len(labels)] for metric, d in self.distances.items()}
        return {metric: float(np.quantile(d, labels.mean())) for metric, d in labelled.items()}

    def shares_won(self) -> list[np.ndarray]:
        """For each metric that has an answer: each labelled row's share of votes for it."""
        labels, count = self.labels, len(self.labels)
        if self.rows.kind is Kind.TWO_AFC:
            found = self.distances.values() if count else ()
            return [agreement(d[:count, 0], d[:count, 1], labels) for d in found]
        return [
            np.where(self.distances[metric][:count, 0] <= threshold, labels, 1 - labels)
            for metric, threshold in self.thresholds().items()
        ]


Samples = Sequence[Sample]


def usual_metrics(device: str | None = None) -> list[Candidate]:
    """The default metrics, but for those whose weights would have to be fetched."""
    return [candidate(name, device=device) for name in USUAL_METRICS if metrics.at_hand(name)]


def measure(
    store: Store,
    chosen: Sequence[Candidate],
    labels: str | None = None,
    rows_a_subset: int | None = None,
) -> list[Sample]:
    """Load each subset as a user would, draw its sample, and measure it with each metric."""
    subsets, labels = store.index.subsets, labels or store.label_set
    # Subsets without the label set are shown unlabelled. If none has it, the loader says so.
    holders = [name for name in subsets if labels in label_sets(store.root, name)] or subsets
    samples = []
    for name in subsets:
        rows = store.rows(name, labels) if name in holders else store.unlabelled(name)
        rows.label_set = labels or rows.label_set
        count = rows_a_subset or sample_size(store, name)
        samples.append(sample := Sample.drawn(name, rows, count))
        if count < len(rows) and 0 < len(rows.labelled()) < len(rows):
            sample.regardless_of_labels = Sample.drawn(name, store.unlabelled(name), count)
    add_distances([*samples, *(s.typical for s in samples if s.regardless_of_labels)], chosen)
    return samples


def add_distances(samples: Samples, chosen: Sequence[Candidate]) -> None:
    work = []
    for metric in (metric.within(None) for metric in chosen):
        least = getattr(metric.function, "min_size", 1)
        fitting = [sample for sample in samples if min(sample.rows.shape) >= least]
        work += [(sample, metric) for sample in fitting]
        if len(fitting) < len(samples):
            note(f"{metric.name} is left out where pictures are under {least} px")
    with progress("Measuring a sample", sum(len(sample.rows) for sample, _ in work)) as advance:
        for sample, metric in work:
            sample.distances[metric.name] = distances_of(metric, sample.rows, advance)
            if not np.isfinite(sample.distances[metric.name]).all():
                raise BappsError(f"{metric.name} gave an infinite distance on {sample.subset}")
            sample.metrics.append(metric)


def metric_names(samples: Samples) -> list[str]:
    return list(dict.fromkeys(name for sample in samples for name in sample.distances))


class Agreement(NamedTuple):
    share: float
    choices: int


def agreements(samples: Samples) -> dict[tuple[str, str], Agreement]:
    """For each two metrics, how often they find the same side closer.

    A dataset of JND pairs has no sides; there, the choice is between two pairs.
    """
    samples = [sample for sample in samples if sample.rows.kind is Kind.TWO_AFC] or samples
    alike: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for sample in samples:
        choices = {
            metric: np.sign(np.diff(d.ravel()[: d.size // 2 * 2].reshape(-1, 2))).ravel()
            for metric, d in sample.distances.items()
        }
        for first, second in itertools.combinations(choices, 2):
            alike[first, second] += (choices[first] == choices[second]).tolist()
    enough = {pair: found for pair, found in alike.items() if len(found) >= FEWEST_ROWS}
    return {pair: Agreement(float(np.mean(found)), len(found)) for pair, found in enough.items()}


def by_severity(samples: Samples, metric: str) -> dict[str, np.ndarray]:
    """By operator: n×2 (severity, distance), of the patches in which it is the severest step."""
    points = defaultdict(list)
    for sample in (sample for sample in samples if metric in sample.distances):
        for row, found in zip(sample.provenance, sample.distances[metric], strict=True):
            for pair, distance in zip(sample.rows.kind.distances.values(), found, strict=True):
                # A distance belongs to a recipe only if the other patch is clean.
                made = [steps for column in pair if (steps := steps_of(row, column))]
                if len(made) == 1 and all(step.severity is not None for step in made[0]):
                    severest = max(made[0], key=lambda step: step.severity or 0)
                    points[severest.op].append((severest.severity, distance))
    return {op: np.array(points[op]) for op in sorted(points)}


def disagreements(samples: Samples, count: int) -> list[Example]:
    """The rows whose votes go against most metrics: by their number of votes, then the worst."""
    found = []
    for sample in samples:
        if shares := sample.shares_won():
            won, votes = np.mean(shares, axis=0), sample.rows.table["votes"]
            found += [(-votes[at], won[at], at, sample) for at in np.flatnonzero(won < 0.5 - 1e-6)]
    # Ties go by position in the sample, which is random, so that no subset is favoured.
    found.sort(key=lambda entry: entry[:3])
    return [sample.examples([int(at)])[0] for *_, at, sample in found[:count]]

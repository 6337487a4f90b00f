"""What the measured samples say."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bapps.evaluation.scores import agreement
from bapps.loading.examples import Example
from bapps.reporting.reference import QUANTILES
from bapps.reporting.sampling import Sample
from bapps.store.provenance import steps_of
from bapps.store.subsets import SIDES

Samples = Sequence[Sample]


def metric_names(samples: Samples) -> list[str]:
    return list(dict.fromkeys(name for sample in samples for name in sample.distances))


def quantiles(distances: np.ndarray) -> tuple[float, ...]:
    return tuple(np.quantile(distances, QUANTILES).tolist())


def pooled(samples: Samples, metric: str) -> np.ndarray:
    return np.concatenate([s.distances[metric].ravel() for s in samples if metric in s.distances])


class Agreement(NamedTuple):
    share: float
    choices: int


def agreements(samples: Samples) -> dict[tuple[str, str], Agreement]:
    """For each two metrics, how often they find the same side closer.

    A dataset of JND pairs has no sides; there, the choice is between two pairs.
    """
    samples = [sample for sample in samples if sample.rows.kind.has_reference] or samples
    alike: dict[tuple[str, str], list[bool]] = defaultdict(list)
    for sample in samples:
        choices = {
            metric: np.sign(np.diff(d.ravel()[: d.size // 2 * 2].reshape(-1, 2))).ravel()
            for metric, d in sample.distances.items()
        }
        for first, second in itertools.combinations(choices, 2):
            both = zip(choices[first], choices[second], strict=False)
            alike[first, second] += [a == b for a, b in both]
    return {pair: Agreement(float(np.mean(a)), len(a)) for pair, a in alike.items() if a}


def by_severity(samples: Samples, metric: str) -> dict[str, np.ndarray]:
    """By operator: n×2 (severity, distance), of the patches in which it is the severest step."""
    points = defaultdict(list)
    for sample in samples:
        for row, found in zip(sample.provenance, sample.distances.get(metric, []), strict=False):
            sides = [steps_of(row, side) for side in SIDES]
            if not sample.rows.kind.has_reference:
                # A pair's one distance belongs to a recipe only if the other side is clean.
                sides = [sides[0] + sides[1] if not all(sides) else []]
            for steps, distance in zip(sides, found, strict=True):
                if steps and all(step.severity is not None for step in steps):
                    severest = max(steps, key=lambda step: step.severity or 0)
                    points[severest.op].append((severest.severity, distance))
    return {op: np.array(points[op]) for op in sorted(points)}


def disagreements(samples: Samples, count: int) -> list[Example]:
    """The labelled rows on which most of the votes go against most of the metrics, worst first."""
    found = []
    for sample in samples:
        if not len(sample.labels) or not sample.distances:
            continue
        earned = np.full((len(sample.distances), len(sample.labels)), np.nan)
        for number, distances in enumerate(sample.distances.values()):
            known = min(len(distances), len(sample.labels))
            earned[number, :known] = _earned(distances[:known], sample.labels[:known])
        mean = np.ma.masked_invalid(earned).mean(axis=0).filled(1)
        found += [(mean[at], int(at), sample) for at in np.flatnonzero(mean < 0.5)]
    # Ties go by position in the sample, which is random, so that no subset is favoured.
    found.sort(key=lambda entry: entry[:2])
    return [sample.examples([at])[0] for _, at, sample in found[:count]]


def _earned(distances: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each row's share of votes for the metric's answer."""
    if distances.shape[1] == 2:
        return agreement(distances[:, 0], distances[:, 1], labels)
    return np.where(distances[:, 0] <= _threshold(distances, labels), labels, 1 - labels)


def thresholds(sample: Sample) -> dict[str, float]:
    """For labelled JND pairs: the distance up to which each metric is taken to say "same"."""
    if sample.rows.kind.has_reference or not len(sample.labels):
        return {}
    known = {metric: d[: len(sample.labels)] for metric, d in sample.distances.items()}
    return {metric: _threshold(d, sample.labels[: len(d)]) for metric, d in known.items()}


def _threshold(distances: np.ndarray, labels: np.ndarray) -> float:
    """A metric has no threshold of its own: let it call as many pairs the same as people did."""
    return float(np.quantile(distances, labels.mean()))

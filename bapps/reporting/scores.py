"""How well each metric matches the labels of a sample."""

from typing import NamedTuple

from bapps.evaluation import score_with_interval
from bapps.evaluation.scores import human_agreement
from bapps.reporting.findings import Samples
from bapps.reporting.sampling import Sample
from bapps.store.labels import origin_of


class Score(NamedTuple):
    score: float
    low: float
    high: float
    rows: int


class Scoreboard(NamedTuple):
    subset: str
    kind: str
    scores: dict[str, Score]
    ceiling: float | None


def scoreboards(samples: Samples) -> list[Scoreboard]:
    boards = (Scoreboard(s.subset, s.rows.kind, _scores(s), _ceiling(s)) for s in samples)
    return [board for board in boards if board.scores]


def _scores(sample: Sample) -> dict[str, Score]:
    """Every metric's, but for one that made the labels itself."""
    scores = {}
    for metric, distances in sample.distances.items():
        if metric in sample.labellers:
            continue
        labels = sample.labels[: len(distances)].astype(float)
        # Without a pair that was called the same, there is no precision to measure.
        if labels.any() if sample.rows.kind == "jnd" else len(labels):
            figures = score_with_interval(distances[: len(labels)], labels)
            scores[metric] = Score(*figures, len(labels))
    return scores


def _ceiling(sample: Sample) -> float | None:
    """How often two people agree. A row with one vote would always agree with itself."""
    if sample.rows.kind != "2afc" or origin_of(sample.rows.label_set) != "human":
        return None
    table = sample.rows.labelled().table
    shares = table["label"][table["votes"] != 1]
    return float(human_agreement(shares).mean()) if len(shares) else None

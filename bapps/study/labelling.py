"""From raw votes to labels."""

import sqlite3
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from bapps._support.errors import BappsError
from bapps.store.labels import Labels, read_labels, write_labels
from bapps.study.database import label_source
from bapps.study.screening import PASSING

COUNTED = f"""trials t JOIN sessions s ON s.id = t.session JOIN people p ON p.id = s.person
WHERE t.role = 'row' AND t.choice IS NOT NULL AND {PASSING}"""
"""What follows FROM in a query over the votes that count. It needs `screening.screen` first."""


def tally(db: sqlite3.Connection, subset: str) -> Labels:
    # "0" is the character after "/", so this range is the subset's part of the index.
    counts = db.execute(
        f"""SELECT t.row, avg(t.choice), count(*) FROM {COUNTED}
        AND t.row > ?1 || '/' AND t.row < ?1 || '0' GROUP BY t.row""",
        [subset],
    ).fetchall()
    names = np.array([row[len(subset) + 1 :].encode() for row, _, _ in counts], bytes)
    values = np.array([share for _, share, _ in counts], float)
    return Labels(names, values, np.array([votes for *_, votes in counts], int), label_source(db))


def agreement(labels: Labels) -> float | None:
    """The chance that two different people who judged a row gave the same answer."""
    several = labels.votes > 1
    share, votes = labels.values[several], labels.votes[several]
    disagreement = 2 * share * (1 - share) * votes / (votes - 1)
    return float(1 - disagreement.mean()) if several.any() else None


def other_source(root: Path, label_set: str, subset: str, source: str) -> str | None:
    """Where a subset's present labels come from, if not from `source`."""
    present = read_labels(root, label_set, subset)
    return present.source if present and present.source != source else None


def write_all(root: Path, label_set: str, tallies: Mapping[str, Labels], min_votes: int) -> None:
    """Write every subset's labels, or none if one would replace labels from elsewhere."""
    ours = {}
    for subset, labels in tallies.items():
        if not (other := other_source(root, label_set, subset, labels.source)):
            kept = labels.votes >= min_votes
            columns = (labels.names[kept], labels.values[kept], labels.votes[kept])
            ours[subset] = Labels(*columns, labels.source)
        elif len(labels.names):
            raise BappsError(
                f"{subset} already has the labels {label_set!r} from {other}, which stay: "
                "name another set, as in --labels my-study, or choose subsets with --only"
            )
    for subset, labels in ours.items():
        write_labels(root, label_set, subset, labels)

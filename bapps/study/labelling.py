"""From raw votes to labels."""

import sqlite3
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bapps._support.errors import BappsError
from bapps.store.folder import Store
from bapps.store.labels import Labels
from bapps.study.choosing import LISTED, samples_of
from bapps.study.database import label_source
from bapps.study.plan import other_source
from bapps.study.screening import COUNTED_VOTES

# "0" is the character after "/", so this range is one subset's part of the index.
_VOTES_BY_ROW = f"{COUNTED_VOTES} AND t.row > ?1 || '/' AND t.row < ?1 || '0' GROUP BY t.row"


def tally(db: sqlite3.Connection, subset: str) -> Labels:
    query = f"SELECT t.row, avg(t.choice), count(*) FROM {_VOTES_BY_ROW}"
    counts = db.execute(query, [subset]).fetchall()
    names = _names(subset, [row for row, _, _ in counts])
    values = np.array([share for _, share, _ in counts], float)
    return Labels(names, values, np.array([votes for *_, votes in counts], int), label_source(db))


def agreement(db: sqlite3.Connection, subset: str) -> float | None:
    """The chance that two different votes on a row agree. "Not sure" counts as a coin toss."""
    return db.execute(
        f"""SELECT avg(1 - 2 * (yes * (n - yes) - halves) / (n * (n - 1))) FROM (
            SELECT count(*) AS n, total(choice) AS yes, total(choice * (1 - choice)) AS halves
            FROM {_VOTES_BY_ROW} HAVING n > 1
        )""",
        [subset],
    ).fetchone()[0]


def label_sets_for(
    db: sqlite3.Connection, store: Store, subset: str, label_set: str, labels: Labels
) -> dict[str, Labels]:
    """A subset's labels under the name `label_set`, marked with how their rows were picked.

    Rows that were picked in several ways are together a fair sample for no comparison of metrics.
    Each comparison then gets a further label set, of its own sample.
    """
    samples = samples_of(db, subset)
    choice = None
    if samples and len(labels.names) < store.count(subset):
        choice = samples[0].choice if len(samples) == 1 else LISTED
    sets = {label_set: replace(labels, choice=choice)}
    for ids, choice in samples:
        if len(samples) > 1 and choice != LISTED:
            sample = some_of(labels, np.isin(labels.names, _names(subset, ids)))
            sets[f"{label_set}:{'-vs-'.join(choice['metrics'])}"] = replace(sample, choice=choice)
    return sets


def some_of(labels: Labels, kept: np.ndarray) -> Labels:
    names, values, votes = labels.names[kept], labels.values[kept], labels.votes[kept]
    return replace(labels, names=names, values=values, votes=votes)


def write_all(store: Store, files: dict[tuple[str, str], Labels]) -> None:
    """Write labels by label set and subset: all, or none if one would replace another source's."""
    ours = {}
    for (label_set, subset), labels in files.items():
        if not (other := other_source(store, label_set, subset, labels.source)):
            ours[label_set, subset] = labels
        elif len(labels.names):
            raise BappsError(
                f"{subset} already has the labels {label_set!r} from {other}, which stay: "
                "name another set, as in --labels my-study, or choose subsets with --only"
            )
    for (label_set, subset), labels in ours.items():
        store.write_labels(label_set, subset, labels)


def _names(subset: str, ids: Sequence[str]) -> np.ndarray:
    return np.array([row[len(subset) + 1 :].encode() for row in ids], bytes)

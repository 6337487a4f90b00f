"""Screening the participants and writing the labels."""

import sqlite3
import time
from collections.abc import Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from typing import Any

import numpy as np

from bapps._support.console import aligned, note
from bapps._support.errors import BappsError
from bapps._support.files import AnyPath, AnyPaths, as_paths
from bapps.loading.opening import DatasetLike
from bapps.store.folder import Store
from bapps.store.labels import HUMAN, Labels
from bapps.store.subsets import Patterns
from bapps.study import votes_csv
from bapps.study.binding import RowsById, check_pixels, folder_of_study
from bapps.study.database import label_source, open_database, path_of, snapshot, transaction
from bapps.study.plan import LISTED, Plan, other_source, samples_of
from bapps.study.progress import Status, status_of
from bapps.study.screening import COUNTED_VOTES, IN_TIME, standing_of
from bapps.study.settings import target_of

_MOST_KEPT_SHOWN = 10
# A subset's ids begin with its name and "/". Unlike LIKE, a range up to the next character, "0",
# finds them through the index.
_VOTES_BY_ROW = (
    f"{COUNTED_VOTES} AND t.row > :subset || '/' AND t.row < :subset || '0' GROUP BY t.row"
)


@dataclass(frozen=True)
class LabelledSubset:
    subset: str
    rows: int
    target: int
    labelled: int
    complete: int
    """Rows that have reached the target."""
    votes: int
    agreement: float | None
    """The chance that two votes on one row agree. None if no row has two."""


@dataclass(frozen=True)
class Participant:
    """One person in one kind of study."""

    observer: str
    participant: str
    """Their id on the recruiting platform: for paying them, and never for publication."""
    study: str
    votes: int
    sentinels: int
    pass_rate: float | None
    counted: bool
    completion_codes: str
    too_fast: int
    """How many of their votes came too soon to count."""
    reason: str
    """Why their votes do not count. Empty if they do."""


_PARTICIPANT_COLUMNS = [field.name for field in fields(Participant)]


@dataclass(frozen=True)
class Collection:
    """What `collect` found. Printing it names people by their pseudonyms only."""

    labels: str
    min_pass: float
    subsets: list[LabelledSubset]
    participants: list[Participant]
    comparisons: list[str]
    """Further label sets, each with the sample for one comparison of two metrics."""
    status: Status

    def without_identities(self) -> dict[str, Any]:
        figures = asdict(self)
        for person in figures["participants"]:
            del person["participant"], person["completion_codes"]
        return figures

    def __str__(self) -> str:
        parts = [str(self.status)]
        ordered = sorted(self.participants, key=lambda person: person.pass_rate or 0)
        shown = [p for p in ordered if not p.counted]
        shown += [p for p in ordered if p.counted and p.pass_rate is not None][:_MOST_KEPT_SHOWN]
        if shown:
            table = [["observer", "study", "votes", "too fast", "sentinels", "pass rate", "kept"]]
            for p in shown:
                counts = (f"{count:,}" for count in (p.votes, p.too_fast, p.sentinels))
                kept = "yes" if p.counted else f"no: {p.reason}"
                table.append([p.observer, p.study.upper(), *counts, _percent(p.pass_rate), kept])
            threshold = _percent(self.min_pass)
            parts.append(f"The lowest pass rates (threshold {threshold}):\n{aligned(table)}")
        table = [["subset", "labelled", "of", "agreement"]]
        for s in (s for s in self.subsets if s.labelled):
            table.append([s.subset, f"{s.labelled:,}", f"{s.rows:,}", _percent(s.agreement)])
        if labelled := sum(subset.labelled for subset in self.subsets):
            parts.append(f"The label set {self.labels!r} has {labelled:,} rows:\n{aligned(table)}")
        else:
            parts.append("No row has a label yet. --min-pass and --min-votes decide what counts.")
        parts += [f"For the comparison, evaluate with --labels {name}" for name in self.comparisons]
        return "\n\n".join(parts)


def collect(
    source: DatasetLike,
    *,
    only: Patterns = (),
    labels: str = HUMAN,
    min_pass: float | None = None,
    min_votes: int = 1,
    exclude: str | Sequence[str] = (),
    readmit: str | Sequence[str] = (),
    imports: AnyPaths = (),
    choice_is_worse: bool = False,
    forget: AnyPaths = (),
    export: AnyPath | None = None,
    participants: AnyPath | None = None,
) -> Collection:
    """Write a dataset's labels afresh from its raw votes. It is safe while the server runs.

    Args:
        source: The dataset's folder, or what `bapps.build` or `bapps.load` returned.
        only: The subsets to label. By default all.
        labels: The label set to write. Labels from another source are never replaced.
        min_pass: The sentinel pass rate that a person needs. By default the server's.
        min_votes: How many votes a row needs for a label.
        exclude: People to drop, now and in every later run, by platform id or pseudonym.
        readmit: People whose exclusion is to end.
        imports: CSV files of votes to add.
        choice_is_worse: Their answers name the side that is less like the reference.
        forget: CSV files whose votes are to be taken out again.
        export: A CSV file for the votes that count, under pseudonyms.
        participants: A private CSV file for the people's ids, pass rates and completion codes.

    Returns:
        Figures for each subset and each person, and the study's status.

    Example:
        >>> with open("votes.csv", "w") as file:
        ...     print("observer,scene,choice", file=file)
        ...     print("script,2afc/val/mix/000003,p1", file=file)
        >>> done = bapps.study.collect("data", imports="votes.csv", labels="model:scripted")
        >>> [(each.subset, each.labelled) for each in done.subsets if each.votes]
        [('2afc/val/mix', 1)]
    """
    dataset = RowsById(folder_of_study(source))
    store, subsets = dataset.store, dataset.store.subsets(only or "*")
    if min_votes < 1 or not 0 <= (min_pass or 0) <= 1:
        raise BappsError("min_votes must be at least 1, and min_pass a share from 0 to 1")
    if choice_is_worse and not imports:
        raise BappsError("--choice-is-worse applies only to the files of --import")
    if not imports and not path_of(store.root).exists():
        raise BappsError(
            f"{store.root} has no votes: run `bapps study serve`, or give --import FILE"
        )
    votes_file = votes_csv.replaceable(export, votes_csv.VOTE_COLUMNS)
    people_file = votes_csv.replaceable(participants, _PARTICIPANT_COLUMNS)
    if votes_file and votes_file == people_file:
        raise BappsError("--export and --participants need a file each")

    with open_database(store.root) as db, transaction(db):
        check_pixels(db, dataset)
        notes = [votes_csv.forget_import(db, path.name) for path in as_paths(forget)]
        for path in as_paths(imports):
            notes.append(votes_csv.import_votes(db, dataset, subsets, path, choice_is_worse))
        _set_excluded(db, exclude, True)
        _set_excluded(db, readmit, False)
    for line in notes:
        note(line)

    # One snapshot, so that labels, files and figures agree while votes keep coming.
    with snapshot(store.root) as db:
        dataset = RowsById(store.root)  # It may have grown, and the new rows may have votes.
        plan = Plan.stored(db)
        plan = plan if min_pass is None else plan.model_copy(update={"min_pass": min_pass})
        status, people = status_of(db, dataset, plan, time.time()), _participants(db, plan.min_pass)
        files: dict[tuple[str, str], Labels] = {}
        figures = []
        for subset in subsets:
            counted = _tally(db, subset)
            kept = _some_of(counted, counted.votes >= min_votes)
            sets = _label_sets_for(db, dataset.store, subset, labels, kept)
            files |= {(name, subset): held for name, held in sets.items()}
            target = target_of(subset, plan.votes)
            figures.append(
                LabelledSubset(
                    subset=subset,
                    rows=store.count(subset),
                    target=target,
                    labelled=len(kept.names),
                    complete=int((counted.votes >= target).sum()),
                    votes=int(counted.votes.sum()),
                    agreement=_agreement(db, subset),
                )
            )
        _write_all(dataset.store, files)
        if votes_file:
            votes = votes_csv.vote_rows(db, subsets)
            votes_csv.save(votes_file, votes_csv.VOTE_COLUMNS, votes)
    if people_file:
        votes_csv.save(people_file, _PARTICIPANT_COLUMNS, map(astuple, people))
    comparisons = sorted({name for name, _ in files} - {labels})
    return Collection(labels, plan.min_pass, figures, people, comparisons, status)


def _set_excluded(db: sqlite3.Connection, names: str | Sequence[str], excluded: bool) -> None:
    for name in [names] if isinstance(names, str) else names:
        change = "UPDATE people SET excluded = ? WHERE ? IN (name, pseudonym)"
        if not db.execute(change, [excluded, name]).rowcount:
            raise BappsError(f"nobody is called {name!r}: --participants FILE lists everyone")


def _participants(db: sqlite3.Connection, min_pass: float) -> list[Participant]:
    votes = "SELECT count(choice) FROM trials t WHERE session = s.id AND role = 'row'"
    people = db.execute(
        f"""SELECT person, pseudonym, name, kind, excluded, max(state = 'open') AS is_working,
        group_concat(iif(state = 'done', code, NULL), ' ') AS codes,
        sum(({votes})) AS votes, sum(({votes} AND NOT {IN_TIME})) AS too_fast
        FROM sessions s JOIN people p ON p.id = s.person GROUP BY person, kind"""
    )
    found = []
    for person in people.fetchall():
        standing = standing_of(db, person["person"], person["kind"])
        reason = standing.fault(min_pass)
        if reason and person["is_working"]:
            reason = "still at work"
        if person["excluded"]:
            reason = "excluded with --exclude"
        found.append(
            Participant(
                observer=person["pseudonym"],
                participant=person["name"],
                study=person["kind"],
                votes=person["votes"],
                sentinels=standing.answered,
                pass_rate=standing.rate,
                counted=not reason,
                completion_codes=person["codes"] or "",
                too_fast=person["too_fast"],
                reason=reason,
            )
        )
    return found


def _tally(db: sqlite3.Connection, subset: str) -> Labels:
    query = f"SELECT t.row, avg(t.choice), count(*) FROM {_VOTES_BY_ROW}"
    counts = db.execute(query, {"subset": subset}).fetchall()
    names = _names(subset, [row for row, _, _ in counts])
    values = np.array([share for _, share, _ in counts], float)
    return Labels(names, values, np.array([votes for *_, votes in counts], int), label_source(db))


def _agreement(db: sqlite3.Connection, subset: str) -> float | None:
    """The chance that two different votes on a row agree. "Not sure" counts as a coin toss."""
    return db.execute(
        f"""SELECT avg(1 - 2 * (yes * (n - yes) - halves) / (n * (n - 1))) FROM (
            SELECT count(*) AS n, total(choice) AS yes, total(choice * (1 - choice)) AS halves
            FROM {_VOTES_BY_ROW} HAVING n > 1
        )""",
        {"subset": subset},
    ).fetchone()[0]


def _label_sets_for(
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
            sample = _some_of(labels, np.isin(labels.names, _names(subset, ids)))
            sets[f"{label_set}:{'-vs-'.join(choice['metrics'])}"] = replace(sample, choice=choice)
    return sets


def _some_of(labels: Labels, kept: np.ndarray) -> Labels:
    names, values, votes = labels.names[kept], labels.values[kept], labels.votes[kept]
    return replace(labels, names=names, values=values, votes=votes)


def _write_all(store: Store, files: dict[tuple[str, str], Labels]) -> None:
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


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"

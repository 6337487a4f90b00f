"""How far a study is."""

import sqlite3
import time
from collections import Counter
from dataclasses import dataclass

from bapps._support.console import aligned
from bapps.loading.opening import DatasetLike
from bapps.study.binding import RowsById, check_pixels, folder_of_study
from bapps.study.database import snapshot
from bapps.study.plan import Plan
from bapps.study.queue import RowQueue
from bapps.study.screening import AWAITS_SCREENING, COUNTED_VOTES, screen


@dataclass(frozen=True)
class SubsetStatus:
    subset: str
    rows: int
    """How many of the subset's rows are served."""
    target: int
    complete: int
    """Rows that have reached the target."""
    votes: int
    to_go: int
    """The votes that would bring every served row to the target, whatever the budget."""


@dataclass(frozen=True)
class Status:
    """How far a study is. Printing it gives what `bapps study status` prints.

    A person who takes part in both kinds of study is counted once in each.
    """

    votes: int
    """The votes that count, on the rows that are served."""
    awaiting: int
    """Further votes, by people at work, that will count once those people pass the screening."""
    to_go: int
    budget: int | None
    complete: bool
    finished: int
    working: int
    gone: int
    """People who did not get to the end of a session."""
    dropped: int
    """People who finished and failed the screening, or were excluded."""
    sessions_needed: int
    """New sessions that would complete the study, if everyone finishes and passes."""
    sessions_by_kind: dict[str, int]
    subsets: list[SubsetStatus]

    def __str__(self) -> str:
        table = [["subset", "rows", "target", "complete", "votes", "to go"]]
        for s in self.subsets:
            counts = (s.rows, s.target, s.complete, s.votes, s.to_go)
            table.append([s.subset, *(f"{count:,}" for count in counts)])
        if self.budget:  # A budget is shared among the subsets, so none has its own votes to go.
            table = [line[:-1] for line in table]
        share = self.votes * 100 // max(1, self.votes + self.to_go)
        within = f", within a budget of {self.budget:,}" if self.budget else ""
        awaiting = f" Awaiting screening: {self.awaiting:,} more." if self.awaiting else ""
        kinds = ", ".join(f"{n:,} {kind.upper()}" for kind, n in self.sessions_by_kind.items())
        needed = f"Sessions still needed: {self.sessions_needed:,}" + (
            f" ({kinds})" if kinds else ""
        )
        return (
            f"{aligned(table)}\n"
            f"Votes: {self.votes:,} in ({share}%), {self.to_go:,} to go{within}.{awaiting}\n"
            f"People: {self.finished:,} finished, {self.working:,} working, {self.gone:,} gone, "
            f"{self.dropped:,} dropped.\n"
            f"{'The study is complete' if self.complete else needed}."
        )


def status(source: DatasetLike) -> Status:
    """Say how far a dataset's study is, by the options that it was last served with.

    This writes nothing, and works while the server runs. Before the first server, it tells what a
    study with the default settings would take.

    Args:
        source: The dataset's folder, or what `bapps.build` or `bapps.load` returned.

    Returns:
        The votes in and to go, the people by what became of them, and the sessions still needed.

    Example:
        >>> now = bapps.study.status("data")
        >>> now.votes, now.to_go, now.sessions_needed
        (0, 240, 8)
    """
    dataset = RowsById(folder_of_study(source))
    with snapshot(dataset.store.root) as db:
        check_pixels(db, dataset)
        return status_of(db, dataset, Plan.stored(db), time.time())


def status_of(db: sqlite3.Connection, dataset: RowsById, plan: Plan, now: float) -> Status:
    """`db` must be a snapshot: people who fell silent are marked in it, and all are screened."""
    silent = "UPDATE sessions SET state = 'away' WHERE state = 'open' AND seen < ?"
    db.execute(silent, [now - 60 * plan.abandon_minutes])
    screen(db, plan.min_pass)
    needed = RowQueue(db, plan, plan.rows(db, dataset)).sessions_needed()
    by_subset = db.execute(
        f"""SELECT subset, count(*), target, sum(votes >= target), sum(votes),
            sum(max(0, target - votes))
        FROM (
            SELECT subset, target,
                (SELECT count(*) FROM {COUNTED_VOTES} AND t.row = queue.row) AS votes
            FROM queue
        ) GROUP BY subset"""
    )
    subsets = [SubsetStatus(*figures) for figures in by_subset]
    votes, to_go = sum(s.votes for s in subsets), sum(s.to_go for s in subsets)
    if plan.budget is not None:
        to_go = max(0, min(to_go, plan.budget - votes))
    (awaiting,) = db.execute(
        f"""SELECT count(*) FROM trials t JOIN sessions s ON s.id = t.session
        WHERE t.role = 'row' AND t.row IN (SELECT row FROM queue) AND {AWAITS_SCREENING}"""
    ).fetchone()
    people = _people(db)
    return Status(
        votes=votes,
        awaiting=awaiting,
        to_go=to_go,
        budget=plan.budget,
        complete=not to_go and not people["working"],
        finished=people["finished"],
        working=people["working"],
        gone=people["gone"],
        dropped=people["dropped"],
        sessions_needed=sum(needed.values()),
        sessions_by_kind=needed,
        subsets=subsets,
    )


def _people(db: sqlite3.Connection) -> Counter[str]:
    states = db.execute(
        """SELECT CASE
            WHEN excluded THEN 'dropped'
            WHEN max(state = 'open') THEN 'working'
            WHEN NOT max(state = 'done' AND answered = total) THEN 'gone'
            WHEN (person, kind) IN failing THEN 'dropped'
            ELSE 'finished' END
        FROM sessions JOIN people ON people.id = person GROUP BY person, kind"""
    )
    return Counter(state for (state,) in states)

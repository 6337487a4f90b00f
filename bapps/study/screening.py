"""Which votes count. The server, `status` and `collect` judge by the same rules.

A sentinel is a trial with an obvious answer, mixed in among the rows to catch the inattentive.
"""

import math
import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from bapps.store.subsets import Kind
from bapps.study.stimuli import RIGHT_CHOICE, ROW, answer_of

LEAST_RESPONSE_MS = 300
"""Nobody compares three pictures in less. JND is exempt: its pair is seen before the question."""

# Parts of SQL queries, on a trial `t` of a session `s`. `COUNTS` needs `screen` to have run.
IN_TIME = f"(s.kind = '{Kind.JND}' OR t.response_ms ISNULL OR t.response_ms >= {LEAST_RESPONSE_MS})"
COUNTS = f"""(t.choice NOTNULL AND {IN_TIME}
AND NOT EXISTS (SELECT 1 FROM failing f WHERE f.person = s.person AND f.kind = s.kind))"""
"""The trial has an answer that counts."""
AWAITS_SCREENING = f"""(t.choice NOTNULL AND {IN_TIME} AND NOT {COUNTS} AND EXISTS (
    SELECT 1 FROM sessions o WHERE o.person = s.person AND o.kind = s.kind AND o.state = 'open'
))"""
"""The trial's answer does not count yet, and its person is still at work."""
COUNTED_VOTES = f"""trials t JOIN sessions s ON s.id = t.session JOIN people p ON p.id = s.person
WHERE t.role = 'row' AND {COUNTS}"""
"""What follows FROM in a query over the votes that count."""

_MOST_LUCK = 0.02
# Nobody who looks gives the same answer to this many trials.
_TRIALS_ON_ONE_KEY = 10


@dataclass
class Standing:
    """How one person did in one kind of study."""

    due: int = 0
    """How many sentinels they must meet to be judged by their rate alone: one session's."""
    results: dict[str, list[bool]] = field(default_factory=lambda: defaultdict(list))
    """Right or wrong, by type of sentinel."""
    sentinel_answers: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How many sentinels had each pair of a right answer and a given one."""
    answers: Counter[str] = field(default_factory=Counter)
    """How often they gave each answer, to sentinels and rows alike."""
    was_hasty: bool = False
    """Whether they answered a sentinel too fast for it to count."""

    def add(self, role: str, right: str, given: str, times: int = 1) -> None:
        self.results[role] += [given == right] * times
        self.sentinel_answers[right, given] += times

    @property
    def answered(self) -> int:
        return self.sentinel_answers.total()

    @property
    def rate(self) -> float | None:
        """The share of right answers to sentinels, with equal weight on each type of sentinel.

        Without the weights, someone who always says "same" would get 32 of 40 right in JND.
        """
        return round(fmean(map(fmean, self.results.values())), 9) if self.results else None

    def fault(self, min_pass: float) -> str:
        """Why the person's votes do not count. Empty if they do."""
        if not self.due or not min_pass:
            return ""
        if len(self.answers) == 1 and self.answers.total() >= _TRIALS_ON_ONE_KEY:
            return "gave one answer throughout"
        if self.rate is not None and self.rate < min_pass:
            return "missed too many sentinels"
        if self.answered < self.due and (not self.answered or self._luck() > _MOST_LUCK):
            return "answered too few sentinels in time" if self.was_hasty else "stopped too early"
        return ""

    def _luck(self) -> float:
        """The chance of doing this well without looking, whichever key a person favours.

        This is Fisher's exact test. It decides on people who have not yet met all their sentinels.
        """
        table = self.sentinel_answers
        key = min(right for right, _ in table)
        was_right = sum(count for (right, _), count in table.items() if right == key)
        pressed = sum(count for (_, given), count in table.items() if given == key)
        as_good = (
            math.comb(was_right, hits) * math.comb(self.answered - was_right, pressed - hits)
            for hits in range(table[key, key], pressed + 1)
        )
        return sum(as_good) / math.comb(self.answered, pressed)


def standing_of(db: sqlite3.Connection, person: int, kind: str) -> Standing:
    standing, dealt = Standing(), Counter[int]()
    alike = db.execute(
        f"""SELECT s.id, role, swapped, choice, {IN_TIME} AS in_time, count(*)
        FROM sessions s JOIN trials t ON t.session = s.id
        WHERE person = ? AND kind = ? AND token NOTNULL
        GROUP BY s.id, role, swapped, choice, in_time""",
        [person, kind],
    )
    for session, role, swapped, choice, in_time, times in alike:
        if role != ROW:
            dealt[session] += times
        if choice is None or not in_time:
            standing.was_hasty |= role != ROW and not in_time
            continue
        given = answer_of(kind, choice, swapped)
        standing.answers[given] += times
        if role != ROW:
            standing.add(role, answer_of(kind, RIGHT_CHOICE[role], swapped), given, times)
    standing.due = min(dealt.values(), default=0)
    return standing


def screen(db: sqlite3.Connection, min_pass: float) -> None:
    """Fill the temporary table `failing` with everyone whose votes do not count."""
    db.execute(
        "CREATE TEMP TABLE IF NOT EXISTS failing (person INT, kind TEXT, UNIQUE (person, kind))"
    )
    for person, kind in db.execute("SELECT DISTINCT person, kind FROM sessions").fetchall():
        rescreen(db, person, kind, min_pass)


def rescreen(db: sqlite3.Connection, person: int, kind: str, min_pass: float) -> None:
    """Bring one person's entry in `failing` up to date."""
    (is_excluded,) = db.execute("SELECT excluded FROM people WHERE id = ?", [person]).fetchone()
    if is_excluded or standing_of(db, person, kind).fault(min_pass):
        db.execute("INSERT OR IGNORE INTO failing VALUES (?, ?)", [person, kind])
    else:
        db.execute("DELETE FROM failing WHERE person = ? AND kind = ?", [person, kind])

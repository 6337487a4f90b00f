"""What `bapps study collect` prints. It names people by pseudonym only."""

from dataclasses import asdict
from statistics import fmean
from typing import Any

from rich.table import Column, Table

from bapps._support.console import results
from bapps.study.collecting import Collection, Participant

_MOST_PEOPLE_SHOWN = 10


def summarise(collection: Collection) -> dict[str, Any]:
    summary = asdict(collection)
    for person in summary["participants"]:
        del person["participant"], person["completion_codes"]
    return summary


def print_summary(collection: Collection) -> None:
    table = _table("subset", "rows", "labelled", "complete", "target", "votes", "agreement")
    for s in collection.subsets:
        counts = (f"{count:,}" for count in (s.rows, s.labelled, s.complete, s.target, s.votes))
        table.add_row(s.subset, *counts, _percent(s.agreement))
    results.print(table)
    for kind in sorted({person.study for person in collection.participants}):
        people = [person for person in collection.participants if person.study == kind]
        _print_people(kind, people, collection.min_pass)
    labelled = sum(subset.labelled for subset in collection.subsets)
    print(f"\nThe label set {collection.labels!r} has {labelled:,} rows from these votes.")
    if not labelled and any(person.votes for person in collection.participants):
        print("To count more of the votes, lower --min-pass or --min-votes.")


def _print_people(kind: str, people: list[Participant], min_pass: float) -> None:
    kept = sum(person.counted for person in people)
    waiting = sum(not person.counted and not person.sentinels for person in people)
    print(
        f"\n{kind.upper()} participants: {kept:,} kept, {len(people) - kept - waiting:,} dropped, "
        f"{waiting:,} yet to answer a sentinel"
    )
    tested = [(person.pass_rate, person) for person in people if person.pass_rate is not None]
    if not tested:
        return
    mean = fmean(rate for rate, _ in tested)
    print(f"Sentinel pass rate: {_percent(mean)} on average, threshold {_percent(min_pass)}")
    table = _table("lowest rates", "votes", "sentinels", "pass rate", "kept")
    for rate, person in sorted(tested, key=lambda pair: pair[0])[:_MOST_PEOPLE_SHOWN]:
        counts = (f"{person.votes:,}", f"{person.sentinels:,}")
        table.add_row(person.observer, *counts, _percent(rate), "yes" if person.counted else "no")
    results.print(table)


def _table(first: str, *others: str) -> Table:
    figures = (Column(name, justify="right") for name in others)
    return Table(Column(first, overflow="fold"), *figures, box=None)


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"

"""Tables with a line for each response: what an answer means, and how answers add up to a row.

`bapps import` and `bapps study collect --import` both read answers here.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PureWindowsPath

from bapps._support.tables import Line
from bapps.store.subsets import SIDES, Kind

CHOICE = "choice"
ALIASES = {
    **dict.fromkeys(["answer", "response"], CHOICE),
    **dict.fromkeys(["ref_path", "reference", "reference_path", "img_pivot"], "ref"),
    **dict.fromkeys(["p0_path", "left", "left_path", "img_left"], "p0"),
    **dict.fromkeys(["p1_path", "right", "right_path", "img_right"], "p1"),
}
"""Other names of the answer's column, and of those that hold the images' paths."""
UNDECIDED = 0.5
_UNDECIDED_WORDS = ("notsure", "unsure", "tie")


def vote_of(line: Line, kind: Kind) -> float:
    """A line's answer: 1 for its own p1 or for "same", 0 for the opposite, 0.5 for "not sure"."""
    given, paths = line.text(CHOICE), [line.text(side) for side in SIDES]
    votes = dict(zip(kind.answers, (0.0, 1.0), strict=True))
    word = re.sub(r"[\s_-]", "", given.casefold())
    # "Left" means nothing where the line does not say which image stood there.
    has_sides = kind is Kind.TWO_AFC and all(paths)
    if has_sides:
        votes = {"left": 0.0, "right": 1.0} | votes
        if given in paths:
            word = ("left", "right")[paths.index(given)]
        elif word in SIDES and PureWindowsPath(other := paths[word == "p0"]).parent.name == word:
            place = ("left", "right")[word == "p1"]
            raise line.fault(
                f"choice is {given!r}, which may mean the {place} image, or else {other}: "
                "write left or right"
            )
    if word in _UNDECIDED_WORDS:
        return UNDECIDED
    if word in votes:
        # With one image on both sides, a vote for either is a vote for both.
        return UNDECIDED if has_sides and paths[0] == paths[1] else votes[word]
    problem = f"choice is {given!r}, and this row takes {', '.join(votes)} or 'not sure'"
    if kind is Kind.JND and all(paths):
        problem += "; triplets need a column 'ref'"
    elif has_sides and len(word) == 1:
        problem += ": a code may stand for the left side in one study, and the right in another"
    raise line.fault(problem)


def either_way(files: Sequence[str]) -> tuple[str, ...]:
    """A row's files, which end with its two sides, in an order that ignores their places."""
    return (*files[:-2], *sorted(files[-2:]))


def tallied(
    lines: Iterable[Line],
    kind: Kind,
    subset_of: Callable[[Line], str],
    files_of: Callable[[Line], Sequence[str]],
) -> Iterator[Line]:
    """The first line of each row, with the label and the number of votes of all its responses.

    A row's p0 is the image that stood on the left in that first line.
    """
    rows: dict[Hashable, tuple[Line, Sequence[str], list[float]]] = {}
    for line in lines:
        files, vote = files_of(line), vote_of(line, kind)
        _, placed, votes = rows.setdefault((subset_of(line), either_way(files)), (line, files, []))
        votes.append(vote if files == placed else kind.swapped(vote))
    for line, _, votes in rows.values():
        tally = {kind.label: repr(sum(votes) / len(votes)), "votes": str(len(votes))}
        # In such a table, a column `id` numbers the responses or the questions, and not the rows.
        yield replace(line, cells={c: t for c, t in line.cells.items() if c != "id"} | tally)

"""Tables with a line for each response: what an answer means, and how answers add up to a row.

`bapps import` and `bapps study collect --import` both read answers here.
"""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace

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
    given, votes = line.text(CHOICE), dict(zip(kind.answers, (0.0, 1.0), strict=True))
    # "Left" means nothing where the line does not say which image stood there.
    if kind is Kind.TWO_AFC and all(map(line.text, SIDES)):
        votes = {"left": 0.0, "right": 1.0} | votes
    votes |= dict.fromkeys(_UNDECIDED_WORDS, UNDECIDED)
    if (word := re.sub(r"[\s_-]", "", given.casefold())) in votes:
        return votes[word]
    allowed = ", ".join(word for word, vote in votes.items() if vote != UNDECIDED)
    hint = "; triplets need a column 'ref'" if kind is Kind.JND and line.text("p0") else ""
    raise line.fault(f"choice is {given!r}, and this row takes {allowed} or 'not sure'{hint}")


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
        # An id there names a response or a question, and not a row.
        yield replace(line, cells={c: t for c, t in line.cells.items() if c != "id"} | tally)

"""Finding each output's ground truth by name, as restoration tools name their results."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator

from bapps.photos.finding import PHOTO_SUFFIXES

_SUFFIXES = re.compile(f"({'|'.join(map(re.escape, PHOTO_SUFFIXES))})+$")
_TRUTH_ENDING = re.compile(r"[-_](gt|hr|hq|ref|clean|sharp|truth|target)$")
# Additions that mark an output even where the folder's other outputs are named otherwise.
_OUTPUT_WORDS = re.compile(
    r"([-_. ]*(out|output|result|rlt|sr|pred|fake|restored|enhanced|denoised|upscaled|x\d|\dx))+"
    r"[-_. ]*"
)
_TOKENS = re.compile(r"\d+|[^\W\d_]+|.")

Addition = tuple[str, str]
"""What an output's name has before and after its truth's."""


def pair_names(truths: Iterable[str], outputs: Iterable[str]) -> dict[str, str]:
    """Map the relative path of each truth to that of its output, wherever that is unambiguous.

    >>> pair_names(["a.png", "b.jpg", "c.png"], ["A.webp", "b.jpg.png", "c_out.png", "d.png"])
    {'a.png': 'A.webp', 'b.jpg': 'b.jpg.png', 'c.png': 'c_out.png'}
    """
    truths, left, pairs = list(truths), list(outputs), dict[str, str]()
    # Each step is looser than the last, and takes only what is still unpaired.
    steps: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
        (str, str),
        (str, lambda output: output.rpartition(".")[0]),
        (_stem, _stem),
    ]
    for of_truth, of_output in steps:
        wanted = _unique((of_truth(truth), truth) for truth in truths if truth not in pairs)
        offered = _unique((of_output(output), output) for output in left)
        pairs |= {wanted[key]: offered[key] for key in wanted.keys() & offered.keys()}
        left = sorted(set(left) - set(pairs.values()))
    return dict(sorted((_by_addition(truths, left, plain=len(pairs)) | pairs).items()))


def _by_addition(truths: list[str], outputs: list[str], plain: int) -> dict[str, str]:
    """Pair outputs whose names add something to their truth's, as in `0801_x4_SwinIR.png`.

    The addition must be a usual word, or the folder's commonest: `black_cat.png` is no output for
    `cat.png` in a folder whose other outputs, `plain` in number, keep their truths' names.
    """
    stems = _unique((_TRUTH_ENDING.sub("", _stem(truth)), truth) for truth in truths)
    readings = {
        output: {addition: stems[stem] for stem, addition in _cuts(output) if stem in stems}
        for output in outputs
    }
    counts = Counter(addition for found in readings.values() for addition in found)
    needed = max(plain + 1, *counts.values(), 1)
    claims = []
    for output, found in readings.items():
        likely = [a for a in found if counts[a] >= needed or _OUTPUT_WORDS.fullmatch("".join(a))]
        # `a_1_out` is of `a_1` and not of `a`, since that leaves less to explain.
        shortest = min((len("".join(addition)) for addition in likely), default=0)
        if len(best := {found[a] for a in likely if len("".join(a)) == shortest}) == 1:
            claims.append((best.pop(), output))
    return _unique(claims)


def _cuts(output: str) -> Iterator[tuple[str, Addition]]:
    """Every way to read a name as a stem with something around it. No word or number is split."""
    folder, slash, name = _stem(output).rpartition("/")
    edges = [0, *(token.end() for token in _TOKENS.finditer(name))]
    for number, start in enumerate(edges):
        for stop in edges[number + 1 :]:
            yield folder + slash + name[start:stop], (name[:start], name[stop:])


def _stem(name: str) -> str:
    return _SUFFIXES.sub("", name.casefold())


def _unique(entries: Iterable[tuple[str, str]]) -> dict[str, str]:
    """A dict of the entries whose key occurs once."""
    values = defaultdict(list)
    for key, value in entries:
        values[key].append(value)
    return {key: found[0] for key, found in values.items() if len(found) == 1}

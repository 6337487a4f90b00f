"""Finding each output's ground truth by name.

Each folder follows one *pattern*, such as `{}_gt` or `restored_{}`, and two files pair if the part
at `{}` is the same. Case, leading zeros and the file type make no difference. Unless the user
states the patterns, they are the two that pair the most files.
"""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps.photos.finding import PHOTO_SUFFIXES

WHOLE = "{}"
HOW_TO_STATE = 'pattern="{}_rec" in Python, pattern = "{}_rec" in a manifest'

_TYPES = re.compile(f"({'|'.join(map(re.escape, PHOTO_SUFFIXES))})+$", re.IGNORECASE)
# Numbers, words and single marks. The x of a scale begins a word, as in `babyx4`.
_PIECES = re.compile(r"\d+|[^\W\d_](?:(?![xX]\d)[^\W\d_])*|.")
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")


class Naming(NamedTuple):
    """The patterns of the two folders."""

    truth: str
    output: str

    def __str__(self) -> str:
        return self.output if self.truth == WHOLE else f"{self.truth}={self.output}"


def pair_names(
    truths: Iterable[str], outputs: Iterable[str], pattern: str | None = None
) -> dict[str, str]:
    """Map the relative path of each truth to that of its output, and say by which rule.

    `pattern` is that of the outputs, or `TRUTHS=OUTPUTS`. Names that pair in two ways are refused.

    >>> pair_names(["norain-1.png", "norain-2.png"], ["rain-01.jpg", "rain-02.jpg", "plot.png"])
    {'norain-1.png': 'rain-01.jpg', 'norain-2.png': 'rain-02.jpg'}
    """
    truths, outputs = sorted(truths), sorted(outputs)
    naming = _likeliest(truths, outputs) if pattern is None else _stated(pattern)
    pairs = _pairs(naming, truths, outputs)
    if pairs and pattern is None:
        _refuse_rivals(naming, pairs, truths, outputs)
        _refuse_shifted_numbers(naming, pairs, truths, outputs)
        # Among many names, a few fit some pattern by chance.
        if naming != (WHOLE, WHOLE) and 2 * len(pairs) < min(len(truths), len(outputs)):
            return {}
    if pairs:
        rule = "equal names" if naming == (WHOLE, WHOLE) else f"the pattern '{naming}'"
        truth, output = next(iter(pairs.items()))
        note(f"paired {len(pairs):,} of {len(truths):,} by {rule}, such as {truth} with {output}")
    return pairs


def _stated(pattern: str) -> Naming:
    # A name may hold `=` too, so the halves part at the first one after the truths' `{}`.
    halves = re.fullmatch(r"(?:(.*?\{\}[^=]*)=(?=.*\{\}))?(.*)", pattern, re.DOTALL)
    assert halves
    naming = Naming(halves[1] or WHOLE, halves[2])
    if not 0 < naming.truth.count(WHOLE) == naming.output.count(WHOLE):
        raise BappsError(
            f"the pattern {pattern!r} needs {WHOLE} for the part that two names share, as in "
            "'{}_rec' or '{}_real_B={}_fake_B'. A * stands for anything else"
        )
    return naming


def _likeliest(truths: list[str], outputs: list[str]) -> Naming:
    """The naming that pairs the most files, and of those the one that drops least of the names.

    All files of one folder must fit its pattern. The other folder may hold further files.
    """
    if _keys(WHOLE, truths) == _keys(WHOLE, outputs):
        return Naming(WHOLE, WHOLE)
    counts = {Naming(WHOLE, WHOLE): 0}
    for pattern in _patterns_of_all(truths):
        for other, found in _fitting(outputs, _keys(pattern, truths)).items():
            counts[Naming(pattern, other)] = len(found)
    for pattern in _patterns_of_all(outputs):
        for other, found in _fitting(truths, _keys(pattern, outputs)).items():
            counts[Naming(other, pattern)] = len(found)
    return min(counts, key=lambda n: (-counts[n], len(n.truth), len(n.output), n))


def _patterns_of_all(names: list[str]) -> set[str]:
    """The whole name, and the name without the beginning and the end that all have in common."""
    stems = {tuple(_PIECES.findall(_stem(name).rpartition("/")[2])) for name in names}
    if len(stems) < 2:  # One name does not show what varies, so any of its words may be dropped.
        cuts = (cut for name in names[:1] for cut in _cuts(name))
        return {WHOLE} | {p for p, key in cuts if key[-1].isalnum() and not re.search(r"\d", p)}
    room = max(0, min(map(len, stems)) - 1)
    before = _common_start(stems)[:room]
    after = _common_start(stem[::-1] for stem in stems)[: room - len(before)]
    return {WHOLE, "".join([*before, WHOLE, *after[::-1]])}


def _common_start(stems: Iterable[tuple[str, ...]]) -> list[str]:
    columns = zip(*stems, strict=False)
    return [column[0] for column in itertools.takewhile(lambda c: len({*c}) == 1, columns)]


def _fitting(names: Iterable[str], keys: Collection[str]) -> dict[str, dict[str, str]]:
    """For each pattern by which some of the names have one of the keys: those names, by key."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        for pattern, key in _cuts(name):
            if key in keys:
                found[pattern].setdefault(key, name)
    return found


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    """Every pattern that a name fits, with its key. No word or number is split."""
    folder, slash, stem = _stem(name).rpartition("/")
    pieces = _PIECES.findall(stem)
    loose = [*map(_loose, pieces)]
    for start in range(len(pieces)):
        before, key = "".join(pieces[:start]) + WHOLE, _loose(folder + slash)
        for stop in range(start + 1, len(pieces) + 1):
            key += loose[stop - 1]
            yield before + "".join(pieces[stop:]), key


def _pairs(naming: Naming, truths: list[str], outputs: list[str]) -> dict[str, str]:
    """Pair by a naming. Spelling and file type count only where several files have one key."""
    left = _shared_parts(naming.truth, truths), _shared_parts(naming.output, outputs)
    pairs: dict[str, str] = {}
    strictest_first: list[Callable[[str, str], str]] = [
        lambda name, part: part + "." + name[len(_TYPES.sub("", name)) :].split(".")[1],
        lambda name, part: part,
        lambda name, part: _loose(part),
    ]
    for key_of in strictest_first:
        groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, parts in enumerate(left):
            for name, part in parts.items():
                groups[key_of(name, part)][side].append(name)
        for ours, theirs in groups.values():
            if len(ours) == len(theirs) == 1:
                pairs[ours[0]] = theirs[0]
                del left[0][ours[0]], left[1][theirs[0]]
    for ours, theirs in groups.values():
        if ours and theirs and len(ours) + len(theirs) > 2:
            several, (one, *_) = (ours, theirs) if len(ours) > 1 else (theirs, ours)
            raise BappsError(
                f"both {several[0]} and {several[1]} pair with {one}: move one away, or tell them "
                f"apart with --pattern ({HOW_TO_STATE})"
            )
    return dict(sorted(pairs.items()))


def _refuse_rivals(
    naming: Naming, pairs: dict[str, str], truths: list[str], outputs: list[str]
) -> None:
    """Refuse if files that are left over would pair as well, as `1_rec` beside `1_input`."""
    parts = _shared_parts(naming.truth, pairs)
    paired = {_loose(parts[truth]): Naming(truth, output) for truth, output in pairs.items()}
    left_over = {"output": sorted({*outputs} - {*pairs.values()})}
    # A truth whose whole name is in its output's has no rival in `1_depth` or `1_mask`.
    if naming.truth != WHOLE:
        left_over["truth"] = sorted({*truths} - {*pairs})
    for side, names in left_over.items():
        # A file that fits the chosen pattern may just lack its partner, unless there are many.
        explained = _shared_parts(getattr(naming, side), names)
        for pattern, found in sorted(_fitting(names, paired).items(), key=lambda f: -len(f[1])):
            if 2 * len(found) > len(paired) or not explained.keys() >= {*found.values()}:
                key, name = next(iter(found.items()))
                first, second = paired[key], paired[key]._replace(**{side: name})
                raise BappsError(
                    f"the names are ambiguous: {first.truth} pairs with {first.output}, or "
                    f"{second.truth} with {second.output}. Choose with --pattern '{naming}' or "
                    f"--pattern '{naming._replace(**{side: pattern})}' ({HOW_TO_STATE})"
                )


def _refuse_shifted_numbers(
    naming: Naming, pairs: dict[str, str], truths: list[str], outputs: list[str]
) -> None:
    """Refuse folders that are numbered from 0 and from 1: each pair would show two pictures."""
    from_0, from_1 = ({str(n + first) for n in range(len(pairs) + 1)} for first in (0, 1))
    numbers = [_keys(naming.truth, truths), _keys(naming.output, outputs)]
    if numbers in ([from_0, from_1], [from_1, from_0]):
        truth, output = next(iter(pairs.items()))
        raise BappsError(
            f"one folder is numbered from 0 and the other from 1, so {truth} may pair with {output}"
            f" or with its neighbour: rename the files, or confirm with --pattern '{naming}'"
        )


def _shared_parts(pattern: str, names: Iterable[str]) -> dict[str, str]:
    """For each name that fits the pattern, its folder and what stands at `{}`."""
    expression = re.escape(pattern).replace(r"\{\}", "([^/]+)").replace(r"\*", "[^/]*?")
    fits = re.compile(f"(.*/)?{expression}", re.IGNORECASE | re.DOTALL).fullmatch
    has_type = _TYPES.search(pattern)
    matches = {name: fits(name if has_type else _stem(name)) for name in names}
    return {name: (m[1] or "") + "/".join(m.groups()[1:]) for name, m in matches.items() if m}


def _keys(pattern: str, names: Iterable[str]) -> set[str]:
    return {*map(_loose, _shared_parts(pattern, names).values())}


def _stem(name: str) -> str:
    # macOS may store an accent apart from its letter.
    return unicodedata.normalize("NFC", _TYPES.sub("", name))


def _loose(text: str) -> str:
    return _LEADING_ZEROS.sub("", text.casefold())

"""Finding each output's ground truth by name.

A *pattern*, such as `{}_gt` or `restored_{}`, divides a name into what a tool added and the *key*
at `{}`. Two files pair if their keys are the same. Case, leading zeros and the file type make no
difference. Unless the user states a pattern for each folder, the two that pair the most files are
used.
"""

import itertools
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps.photos.finding import PHOTO_SUFFIXES

WHOLE = "{}"
_ELSEWHERE = 'pattern="…" in Python, pattern = "…" in a manifest'

_TYPES = re.compile(f"({'|'.join(map(re.escape, PHOTO_SUFFIXES))})+$", re.IGNORECASE)
# Numbers, words and single marks. The x of a scale begins a word, as in `babyx4`.
_PIECES = re.compile(r"\d+|[^\W\d_](?:(?![xX]\d)[^\W\d_])*|.", re.DOTALL)
_LEADING_ZEROS = re.compile(r"(?<!\d)0+(?=\d)")
_NUMBERED = re.compile(r"(.*?)(\d+)")
# A file that breaks its folder's pattern still pairs if its name says what it is. So `cat_out` is
# the output for `cat`, and `cat_input` and `black_cat` are not.
_SAYS_TRUTH = re.compile(r"\{\}([-_](gt|hr|hq|ref|clean|sharp|truth|target))?", re.IGNORECASE)
_SAYS_OUTPUT = re.compile(
    r"([-_. ]|\{\}|output|out|result|rlt|sr|pred|fake|restored|enhanced|denoised|upscaled"
    r"|x\d|\dx)+",
    re.IGNORECASE,
)


class Naming(NamedTuple):
    """The patterns of the two folders."""

    truth: str
    output: str

    def __str__(self) -> str:
        return self.output if self.truth == WHOLE else f"{self.truth}={self.output}"


EQUAL_NAMES = Naming(WHOLE, WHOLE)
Pairs = dict[str, str]
"""The relative path of each truth, and that of its output."""


def pair_names(truths: Iterable[str], outputs: Iterable[str], pattern: str | None = None) -> Pairs:
    """Pair the relative paths of two folders, and say by which rule.

    `pattern` is that of the outputs, or `TRUTHS=OUTPUTS`. Names that pair in two ways are refused.

    >>> pair_names(["norain-1.png", "norain-2.png"], ["rain-01.jpg", "rain-02.jpg", "plot.png"])
    {'norain-1.png': 'rain-01.jpg', 'norain-2.png': 'rain-02.jpg'}
    """
    truths, outputs = sorted(truths), sorted(outputs)
    if pattern is None:
        by_naming = _unambiguous_pairs(truths, outputs)
    else:
        by_naming = {(naming := _stated(pattern)): _pairs(naming, truths, outputs)}
    for naming, pairs in by_naming.items():
        if pairs:
            rule = "equal names" if naming == EQUAL_NAMES else f"the pattern '{naming}'"
            example = "{} with {}".format(*min(pairs.items()))
            note(f"paired {len(pairs):,} of {len(truths):,} by {rule}, such as {example}")
    return dict(sorted(pair for pairs in by_naming.values() for pair in pairs.items()))


def _stated(pattern: str) -> Naming:
    # A name may hold `=` too, so the halves part at the first one after the truths' `{}`.
    halves = re.fullmatch(r"(.*?\{\}[^=]*)=(.*\{\}.*)", pattern)
    naming = Naming(*halves.groups()) if halves else Naming(WHOLE, pattern)
    if not 0 < naming.truth.count(WHOLE) == naming.output.count(WHOLE):
        raise BappsError(
            f"the pattern {pattern!r} needs {WHOLE} for the part that two names share, as in "
            "'{}_rec' or '{}_real_B={}_fake_B'. A * stands for anything else"
        )
    return naming


def _unambiguous_pairs(truths: list[str], outputs: list[str]) -> dict[Naming, Pairs]:
    """Pair by the commonest naming, and then the files whose names say what they are."""
    by_naming: dict[Naming, Pairs] = {}

    def pair_by(naming: Naming) -> None:
        nonlocal truths, outputs
        if pairs := _pairs(naming, truths, outputs):
            by_naming[naming] = pairs
            truths = sorted({*truths} - {*pairs})
            outputs = sorted({*outputs} - {*pairs.values()})

    pair_by(commonest := _commonest(truths, outputs))
    of_truths = {commonest.truth, *filter(_SAYS_TRUTH.fullmatch, _all_patterns(truths))}
    of_outputs = {commonest.output, *filter(_SAYS_OUTPUT.fullmatch, _all_patterns(outputs))}
    others = itertools.starmap(Naming, itertools.product(of_truths, of_outputs))
    for naming in sorted(others, key=_shortest_first):
        pair_by(naming)
    for naming, pairs in by_naming.items():
        _refuse_rivals(naming, pairs, truths, outputs)
        _refuse_renumbering(naming, pairs, truths, outputs)
    return by_naming


def _commonest(truths: list[str], outputs: list[str]) -> Naming:
    """The naming that pairs the most files."""
    if _keys(WHOLE, truths) == _keys(WHOLE, outputs):
        return EQUAL_NAMES
    counts = {EQUAL_NAMES: 0}
    for pattern in _usual_patterns(truths):
        for other, found in _fitting(outputs, _keys(pattern, truths)).items():
            counts[Naming(pattern, other)] = len(found)
    for pattern in _usual_patterns(outputs):
        for other, found in _fitting(truths, _keys(pattern, outputs)).items():
            counts[Naming(other, pattern)] = len(found)
    best = min(counts, key=lambda naming: (-counts[naming], _shortest_first(naming)))
    # Among many names, a few fit some pattern by chance.
    return best if 2 * counts[best] >= min(len(truths), len(outputs)) else EQUAL_NAMES


def _shortest_first(naming: Naming) -> tuple[int, int, Naming]:
    """The less of two names a naming ignores, the likelier it is that they show one picture."""
    return len(naming.truth), len(naming.output), naming


def _usual_patterns(names: list[str]) -> set[str]:
    """The whole name, and the patterns made of how all or most of the names begin and end."""
    stems = {tuple(_PIECES.findall(_stem(name).rpartition("/")[2])) for name in names}
    if len(stems) < 2:  # One name does not show what varies, so any of its words may be added.
        cuts = (cut for name in names[:1] for cut in _cuts(name))
        return {WHOLE} | {p for p, key in cuts if key[-1].isalnum() and not re.search(r"\d", p)}
    starts = Counter(stem[:stop] for stem in stems for stop in range(len(stem)))
    ends = Counter(stem[start + 1 :] for stem in stems for start in range(len(stem)))

    def longest(parts: Counter[tuple[str, ...]]) -> set[str]:
        return {
            max(("".join(part) for part, n in parts.items() if n >= least), key=len, default="")
            for least in (len(stems), len(stems) // 2 + 1)
        }

    return {WHOLE} | {start + WHOLE + end for start in longest(starts) for end in longest(ends)}


def _all_patterns(names: Iterable[str]) -> Iterator[str]:
    return (pattern for name in names for pattern, _ in _cuts(name))


def _fitting(names: Iterable[str], keys: Collection[str]) -> dict[str, dict[str, str]]:
    """For each pattern by which some of the names have one of the keys: those names, by key."""
    found: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        for pattern, key in _cuts(name, keys):
            found[pattern].setdefault(key, name)
    return found


def _cuts(name: str, keys: Collection[str] | None = None) -> Iterator[tuple[str, str]]:
    """Each pattern and key that a name can be cut into, without splitting a word or a number."""
    folder, slash, stem = _stem(name).rpartition("/")
    pieces = _PIECES.findall(stem)
    loose_folder, *loose = map(_loose, [folder + slash, *pieces])
    for start in range(len(pieces)):
        key = loose_folder
        for stop in range(start + 1, len(pieces) + 1):
            key += loose[stop - 1]
            if keys is None or key in keys:
                yield "".join([*pieces[:start], WHOLE, *pieces[stop:]]), key


def _pairs(naming: Naming, truths: list[str], outputs: list[str]) -> Pairs:
    """Pair by a naming. File type and spelling decide only where several files have one key."""
    shared = _keys(naming.truth, truths) & _keys(naming.output, outputs)
    unpaired: tuple[dict[str, str], dict[str, str]] = {}, {}
    for pattern, names, keys in zip(naming, (truths, outputs), unpaired, strict=True):
        for name, key in _written_keys(pattern, names):
            if _loose(key) in shared:
                keys.setdefault(name, key)
    pairs: Pairs = {}
    strictest_first: list[Callable[[str, str], object]] = [
        lambda name, key: (key, _first_type(name)),
        lambda name, key: key,
        lambda name, key: _loose(key),
    ]
    for group_of in strictest_first:
        groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
        for side, keys in enumerate(unpaired):
            for name, key in keys.items():
                groups[group_of(name, key)][side].append(name)
        for its_truths, its_outputs in groups.values():
            if len(its_truths) == len(its_outputs) == 1:
                pairs[its_truths[0]] = its_outputs[0]
                del unpaired[0][its_truths[0]], unpaired[1][its_outputs[0]]
    for group in groups.values():
        fewer, several = sorted(group, key=len)
        if fewer and len(several) > 1:
            raise BappsError(
                f"both {several[0]} and {several[1]} pair with {fewer[0]}: move one away, or tell "
                f"them apart with --pattern ({_ELSEWHERE})"
            )
    return pairs


def _refuse_rivals(naming: Naming, pairs: Pairs, truths: list[str], outputs: list[str]) -> None:
    """Refuse if these unpaired files would pair as well, as `1_rec` beside `1_input`."""
    truth_of = {_loose(key): truth for truth, key in _written_keys(naming.truth, pairs)}
    for side, names in {"output": outputs, "truth": truths}.items():
        # A file that fits the chosen pattern may just lack its partner, unless there are many.
        explained = dict(_written_keys(getattr(naming, side), names))
        for pattern, found in sorted(_fitting(names, truth_of).items(), key=lambda f: -len(f[1])):
            if side == "truth" and naming.truth == WHOLE and not _SAYS_TRUTH.fullmatch(pattern):
                continue  # The truth `1` has a rival in `1_gt`, but not in `1_depth` or `1_mask`.
            if 2 * len(found) > len(truth_of) or not explained.keys() >= {*found.values()}:
                key, name = min(found.items())
                truth, output = truth_of[key], pairs[truth_of[key]]
                rival = f"{truth} with {name}" if side == "output" else f"{name} with {output}"
                raise BappsError(
                    f"the names are ambiguous: {truth} pairs with {output}, or {rival}. Choose "
                    f"with --pattern '{naming}' or --pattern "
                    f"'{naming._replace(**{side: pattern})}' ({_ELSEWHERE})"
                )


def _refuse_renumbering(
    naming: Naming, pairs: Pairs, truths: list[str], outputs: list[str]
) -> None:
    """Refuse if the unpaired files show that a tool counted from 0, where the other did not.

    That is, one folder has a number 0 without a partner, and the other has numbers without one too.
    """
    sides = _keys(naming.truth, truths), _keys(naming.output, outputs)
    numbered = [[*filter(None, map(_NUMBERED.fullmatch, keys))] for keys in sides]
    series = {key[1] for key in numbered[0]} & {key[1] for key in numbered[1]}
    if any(key[1] in series and key[2] == "0" for key in itertools.chain(*numbered)):
        truth, output = min(pairs.items())
        raise BappsError(
            f"only one folder is numbered from 0, so the truth {truth} and the output {output} may "
            f"show different pictures: rename the files, or confirm with --pattern '{naming}' "
            f"({_ELSEWHERE})"
        )


def _written_keys(pattern: str, names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Each name that fits the pattern, with its folder and what stands at `{}`.

    Beside a `*` a name may fit in several ways, and then comes once for each, the longest first.
    """
    expression = "(?is)(.*/)?" + re.escape(pattern).replace(r"\*", "[^/]*?")
    around_keys, has_type = expression.split(re.escape(WHOLE)), _TYPES.search(pattern)
    for name in names:
        text = name if has_type else _stem(name)
        room = len(text)
        while room and (fit := re.fullmatch(f"([^/]{{1,{room}}})".join(around_keys), text)):
            yield name, (fit[1] or "") + "/".join(fit.groups()[1:])
            room = len(fit[2]) - 1 if "*" in pattern else 0


def _keys(pattern: str, names: Iterable[str]) -> set[str]:
    return {_loose(key) for _, key in _written_keys(pattern, names)}


def _stem(name: str) -> str:
    # macOS may store an accent apart from its letter.
    return unicodedata.normalize("NFC", _TYPES.sub("", name))


def _first_type(name: str) -> str:
    """The `jpg` of `a.jpg`, and of its output `a.jpg.png`."""
    return name.removeprefix(_TYPES.sub("", name)).split(".")[1]


def _loose(text: str) -> str:
    return _LEADING_ZEROS.sub("", text).casefold()

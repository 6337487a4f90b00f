"""Rated sets, in which people gave each distorted image an opinion score.

TID2013, KADID-10k, PIPAL and LIVE are read as their archives unpack. Any other set is a table.
"""

import functools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.tables import Line, Table, numbers_in
from bapps.photos.finding import find_files

_COLUMNS = {
    "reference": ("reference", "ref", "original", "src", "truth", "gt"),
    "distorted": ("distorted", "dist", "dis", "dst", "output", "image", "img"),
}
_ALIASES = {
    f"{alias}{noun}{ending}": column
    for column, aliases in _COLUMNS.items()
    for alias in aliases
    for noun in ("", "_image", "_img")
    for ending in ("", "_path", "_name", "_file")
}
_ALIASES |= dict.fromkeys(("mos", "dmos", "elo", "jod", "rating", "opinion_score"), "score")
_ALIASES |= dict.fromkeys(("distortion", "distortion_type", "dist_type", "dis_type"), "type")
_CODED_NAME = re.compile(r"([a-z]\d+)_(\d+)_\d+\.\w+", re.IGNORECASE)
"""A reference, a type and a level, as in `I01_10_3.bmp`."""
_LIVE_FOLDERS = {"jp2k": 227, "jpeg": 233, "wn": 174, "gblur": 174, "fastfading": 174}


class Rating(NamedTuple):
    reference: Path
    distorted: Path
    score: float
    type: str
    """The kind of distortion. It is empty where the set names none."""


class RatedSet(NamedTuple):
    name: str
    ratings: list[Rating]
    higher_is_better: bool | None
    """None for a table, which does not say."""


def read_rated(source: Path) -> RatedSet:
    """Read a set's folder, or a file of scores."""
    if not source.exists():
        raise BappsError(f"there is no file or folder {source}: rated sets are not downloaded")
    scores = _scores_in(source) if source.is_dir() else source
    found = _READERS.get(scores.name.casefold(), _table)(scores)
    if not found.ratings:
        raise BappsError(f"{scores} holds no scores")
    return found


def _scores_in(folder: Path) -> Path:
    """The file or folder of scores. An archive may have unpacked into folders of its own."""
    for depth in ("*", "*/*", "*/*/*"):
        found = sorted(path for path in folder.glob(depth) if path.name.casefold() in _READERS)
        if len({path.parent for path in found}) > 1:
            raise BappsError(f"{folder} holds several sets: name {found[0]} or {found[-1]}")
        if found:
            return found[0]
    raise BappsError(
        f"{folder} is not the folder of TID2013 (with mos_with_names.txt), KADID-10k (dmos.csv), "
        "PIPAL (Train_Label) or LIVE (dmos.mat). For another set, name a CSV file with the columns "
        "reference, distorted and score"
    )


def _tid(scores: Path) -> RatedSet:
    lines = _headless_lines(scores, "score distorted")
    entries = (_coded_entry(line, "reference_images/{}.bmp") for line in lines)
    return RatedSet("TID", _ratings(scores.parent, entries), True)


def _pipal(labels: Path) -> RatedSet:
    files = sorted(labels.glob("[!.]*.txt"))
    lines = (line for file in files for line in _headless_lines(file, "distorted score"))
    entries = (_coded_entry(line, "Train_Ref/{}.bmp") for line in lines)
    return RatedSet("PIPAL", _ratings(labels.parent, entries), True)


def _live(scores: Path) -> RatedSet:
    from scipy.io import loadmat

    def column(file: Path, name: str) -> list:
        try:
            values = loadmat(str(file), squeeze_me=True, variable_names=[name])[name].tolist()
            if len(values) == sum(_LIVE_FOLDERS.values()):
                return values
        except Exception as error:  # SciPy raises errors of every type on damaged bytes.
            raise BappsError(f"cannot read LIVE's {name} from {file}: {error}") from error
        raise BappsError(f"{file} has {len(values)} entries, so it is not of LIVE's release 2")

    images = [(kind, n + 1) for kind, count in _LIVE_FOLDERS.items() for n in range(count)]
    references = column(scores.with_name("refnames_all.mat"), "refnames_all")
    opinions = column(scores, "dmos_new" if "realigned" in scores.name.casefold() else "dmos")
    rows = zip(images, references, opinions, column(scores, "orgs"), strict=True)
    entries = (
        _Entry(f"refimgs/{reference}", f"{kind}/img{number}.bmp", score, kind, str(scores))
        for (kind, number), reference, score, is_original in rows
        if not is_original
    )
    return RatedSet(f"LIVE ({scores.name})", _ratings(scores.parent, entries), False)


def _table(path: Path) -> RatedSet:
    table = Table(path, ["reference", "distorted", "score"], _ALIASES)
    lines = list(table)
    codes = [_CODED_NAME.fullmatch(line.text("distorted")) for line in lines]
    # KADID's scores rise with quality, although a DMOS usually falls with it.
    is_kadid = path.name.casefold() == "dmos.csv" and "var" in table.columns and all(codes)
    entries, spellings = [], dict[str, str]()
    for line, code, score in zip(lines, codes, numbers_in(lines, "score"), strict=True):
        kind = code[2] if is_kadid and code else line.text("type")
        kind = spellings.setdefault(kind.casefold(), kind)
        if score is not None:
            files = line.text("reference"), line.text("distorted")
            entries.append(_Entry(*files, score, kind, line.place))
    if unrated := len(lines) - len(entries):
        note(f"left out {unrated:,} of the {len(lines):,} lines of {path}, which have no score")
    ratings = _ratings(path.parent, entries)
    return RatedSet("KADID-10k", ratings, True) if is_kadid else RatedSet(path.name, ratings, None)


_READERS: dict[str, Callable[[Path], RatedSet]] = {
    "mos_with_names.txt": _tid,
    "dmos.csv": _table,
    "train_label": _pipal,
    "dmos.mat": _live,
    "dmos_realigned.mat": _live,
}


class _Entry(NamedTuple):
    """A rating whose files are yet to be found."""

    reference: str
    distorted: str
    score: float
    type: str
    place: str
    """Where it is written, for messages."""


def _headless_lines(path: Path, header: str) -> Iterator[Line]:
    """The lines of a file that has two columns and no header."""
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    for number, content in enumerate(text.splitlines(), 1):
        if cells := content.replace(",", " ").split():
            line = Line(path, number, dict(zip(header.split(), cells, strict=False)))
            if len(cells) != 2 or not _CODED_NAME.fullmatch(line.text("distorted")):
                raise line.fault(f"{content!r} is not a score and a file's name")
            yield line


def _coded_entry(line: Line, reference: str) -> _Entry:
    """The entry of an image whose name tells its reference and its type."""
    name, score = line.text("distorted"), line.number("score")
    if score is None:
        raise line.fault(f"{name} has no score")
    stem, kind, _ = name.split("_")
    return _Entry(reference.format(stem), name, score, kind, line.place)


def _ratings(folder: Path, entries: Iterable[_Entry]) -> list[Rating]:
    """Find each entry's files: at their path from the folder, or else anywhere below it."""

    @functools.cache
    def by_name() -> dict[str, list[Path]]:
        paths = defaultdict(list)
        for path in find_files(folder):
            paths[path.name.casefold()].append(path)
        return paths

    def find(written: str, place: str) -> Path:
        given = Path(written.replace("\\", "/"))
        if (folder / given).is_file():
            return folder / given
        # Sets that were made on Windows spell the same name in either case.
        ending, named = f"/{given.as_posix().casefold()}", by_name()[given.name.casefold()]
        found = [path for path in named if f"/{path.as_posix().casefold()}".endswith(ending)]
        if len(found) > 1:
            raise BappsError(f"{place}: {written} may be {found[0]} or {found[1]}")
        if not found:
            raise BappsError(f"{place}: there is no image {written!r} in {folder}")
        return found[0]

    # A reference that was rated among its distorted images may be listed under each of their types.
    ratings: dict[tuple[Path, Path, str], Rating] = {}
    for entry in entries:
        pair = find(entry.reference, entry.place), find(entry.distorted, entry.place)
        if (*pair, entry.type) in ratings:
            raise BappsError(
                f"{entry.place}: {entry.distorted} has a second score; give their mean"
            )
        ratings[*pair, entry.type] = Rating(*pair, entry.score, entry.type)
    return sorted(ratings.values())

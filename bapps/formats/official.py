"""The official layout, `<kind>/<split>/<name>/<part>/<row>`, whether on disk or in an archive."""

import dataclasses
import functools
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from bapps._support.errors import BappsError
from bapps._support.files import short_hash
from bapps._support.threads import in_threads
from bapps.formats.catalog import ImageFile
from bapps.formats.reader import ImportContext, Incoming, Reader
from bapps.formats.resampling import SUFFIXES, as_official, as_ordinary, open_patch
from bapps.store.index import Skipped
from bapps.store.labels import HUMAN, Labels
from bapps.store.subsets import Kind, kind_of
from bapps.store.views import OFFICIAL_SIZE, PATCH_SIZE, enlarge, shrink

PATCH_PARTS = set(Kind.TWO_AFC.columns)
PARTS = PATCH_PARTS | {kind.label for kind in Kind}
OFFICIAL_SOURCE = "BAPPS (Zhang et al. 2018)"
ASSUMED_SOURCE = "official-layout files, assumed from their folder's name to be of BAPPS"
CREDIT = "the crowd workers of Zhang et al. 2018 (BAPPS)"
ASSUMED_CREDIT = "label files, assumed from their folder's name to be by Zhang et al. 2018 (BAPPS)"
OWN_FILES = "the label files of an imported folder"
_DISTORTED, _RESTORED = ("traditional", "cnn"), ("superres", "deblur", "color", "frameinterp")
VOTES = {
    **{f"2afc/train/{name}": 2 for name in (*_DISTORTED, "mix")},
    **{f"2afc/val/{name}": 5 for name in (*_DISTORTED, *_RESTORED)},
    **{f"jnd/val/{name}": 3 for name in _DISTORTED},
}
"""The official subsets, with how many people judged each row."""
_KNOWN_LABELS = {
    "2afc/val/traditional": "147163afd443c7a5",
    "2afc/val/cnn": "6182687805ed2df1",
    "2afc/val/superres": "b69c74c3fd650f6a",
    "2afc/val/deblur": "fd8e37dd9d6f719b",
    "2afc/val/color": "52b98c49bd545e23",
    "2afc/val/frameinterp": "13868787b9a106b2",
}
"""What `_hash_of` gives for the whole of each subset whose real labels we have seen."""
_ENLARGED_SIZES = {(OFFICIAL_SIZE, OFFICIAL_SIZE), (252, 252)}
"""Those of the official files: 64 px enlarged four times, and in a few rows 63 px."""
_SPLITS = {"train", "val", "test"}
_MOST_LABEL_BYTES = 4096


class OfficialLayout(Reader):
    """Pairs files by name. A group is a subset's folder."""

    def __init__(self, path: Path, context: ImportContext) -> None:
        self.path, self.context = path, context
        self._strays: dict[str, list[Skipped]] = defaultdict(list)

    def add(self, group: str, part: str, file: str, content: bytes | str, origin: str) -> None:
        """Take a file, as its bytes or its path."""
        name, _, suffix = file.rpartition(".")
        if not name or f".{suffix.lower()}" not in (SUFFIXES if part in PATCH_PARTS else {".npy"}):
            self.skip(group, f"{part}/{file}", "not a file of the official layout")
        elif part in PATCH_PARTS:
            image = self.context.catalog.keep(content) if isinstance(content, bytes) else content
            self.context.catalog.add(group, self.row_name(group, name), part, image, origin)
        else:
            value = _read_label(content, origin)
            self.context.catalog.add(group, self.row_name(group, name), part, value, origin)

    def skip(self, group: str, path: str, reason: str) -> None:
        self._strays[group].append(Skipped(path=path, reason=reason))

    def row_name(self, group: str, stem: str) -> str:
        return stem

    def incoming(self, group: str, subset: str) -> Incoming:
        """The group's rows. Patches like those of BAPPS get its view; others keep their size."""
        catalog, asked, kind = self.context.catalog, self.context.resampling, kind_of(subset)
        names, skipped = self.pair(group, subset)
        labels, source = catalog.labels(group, kind.label, OWN_FILES), "official-layout files"
        rows = (catalog.row(group, name) for name in names)
        files = (catalog.image(*row[column]) for row in rows for column in kind.columns)
        first, workers = next(files), self.context.workers
        # BAPPS is known by an official name and size, which on some mirrors is 64 px. Under any
        # other name, it is known by the repeated pixels of every file.
        sizes = {*_ENLARGED_SIZES, (PATCH_SIZE, PATCH_SIZE)}
        if subset in VOTES and first.read(open_patch).size in sizes:
            labels, source = _credited(labels, subset, source)
        elif not (_is_enlarged(first) and all(in_threads(_is_enlarged, files, workers))):
            entry, decode = as_ordinary(asked, source, first)
            return Incoming(group, names, entry, decode, {HUMAN: labels}, skipped)
        return Incoming(group, names, *as_official(asked, source), {HUMAN: labels}, skipped)

    def pair(
        self, group: str, subset: str, *, expects_labels: bool = True
    ) -> tuple[list[str], list[Skipped]]:
        """The names of the group's whole rows, and every gap and stray file."""
        columns, label = kind_of(subset).columns, kind_of(subset).label
        names, gaps, unlabelled = [], {}, []
        for name, parts in self.context.catalog.contents(group):
            if missing := [column for column in columns if column not in parts]:
                gaps[name] = missing
                continue
            names.append(name)
            if label not in parts:
                unlabelled.append(name)
        if not names:
            needs = ", ".join(f"{column}/" for column in columns)
            raise BappsError(
                f"{group} has no whole row: each needs a file of one name in {needs}, in PNG, "
                "JPEG, BMP or PPM. List other images in a CSV file"
            )
        skipped = sorted(self._strays[group], key=lambda stray: stray.path)
        for name, missing in gaps.items():
            self.context.catalog.drop(group, name)
            reason = f"missing, so row {name} is left out"
            skipped += [Skipped(path=f"{column}/{name}.png", reason=reason) for column in missing]
        if expects_labels and len(unlabelled) < len(names):
            for name in unlabelled:
                reason = f"missing, so row {name} has no label"
                skipped.append(Skipped(path=f"{label}/{name}.npy", reason=reason))
        return names, skipped


def subset_named_after(folders: Sequence[str], parts: Iterable[str]) -> str:
    """Name a subset after the folders that lead to it, and the parts that it has."""
    kind, split, name = ("", "", *folders)[-3:]
    kind, parts = kind.lower(), set(parts)
    if kind not in list(Kind):
        # A lone pair of `p0` and `p1` beside `judge` lacks its references: it is not JND.
        kind = Kind.TWO_AFC if parts & {"ref", Kind.TWO_AFC.label} else Kind.JND
        split = split.lower() if split.lower() in _SPLITS else "val"
    return f"{kind}/{split}/{name}"


def by_subset(found: Iterable[tuple[str, str]], path: Path) -> dict[str, str]:
    """The group of each subset, from pairs of both."""
    groups: dict[str, str] = {}
    for subset, group in found:
        if groups.setdefault(subset, group) != group:
            raise BappsError(
                f"both {groups[subset]} and {group} would be {subset}: "
                "import one at a time, and name it with --name"
            )
    if not groups:
        raise BappsError(
            f"{path} holds no BAPPS subset: that is a folder with ref/, p0/, p1/ and judge/, "
            "or with p0/, p1/ and same/"
        )
    return groups


def _is_enlarged(file: ImageFile) -> bool:
    """Whether an image is a patch with its pixels repeated, as the official files are."""
    image = file.read(open_patch)
    if image.size not in _ENLARGED_SIZES:
        return False
    stored = np.asarray(image)
    return np.array_equal(stored, enlarge(shrink(stored, len(stored) // 4), len(stored)))


def _credited(labels: Labels, subset: str, source: str) -> tuple[Labels, str]:
    """The labels and the source of a subset that has an official name.

    Labels that are known to be the authors' get their credit. Others that could be theirs say that
    this is assumed. Values that the official number of votes cannot give get neither.
    """
    tallies = labels.values * VOTES[subset]
    if not (len(tallies) and np.allclose(tallies, tallies.round(), atol=1e-3)):
        return labels, source
    is_known = _KNOWN_LABELS.get(subset) == _hash_of(labels.names, tallies)
    credit, source = (CREDIT, OFFICIAL_SOURCE) if is_known else (ASSUMED_CREDIT, ASSUMED_SOURCE)
    votes = np.full(len(tallies), VOTES[subset])
    return dataclasses.replace(labels, votes=votes, source=credit), source


def _hash_of(names: np.ndarray, tallies: np.ndarray) -> str:
    rows = sorted(zip(names.tolist(), tallies.round().astype(int).tolist(), strict=True))
    return short_hash(repr(rows), 16)


def _read_label(content: bytes | str, origin: str) -> float:
    if isinstance(content, str):
        with open(content, "rb") as file:  # noqa: PTH123
            content = file.read(_MOST_LABEL_BYTES)
    try:
        value = _parse_label(content[:_MOST_LABEL_BYTES])
    except Exception as error:  # NumPy's header parser raises errors of many types.
        raise BappsError(f"{origin} is not a NumPy file of one plain number") from error
    if not 0 <= value <= 1:
        raise BappsError(f"{origin} holds {value:g}, not a share from 0 to 1")
    return value


@functools.lru_cache(maxsize=256)  # A few votes give only a few different files.
def _parse_label(data: bytes) -> float:
    return float(np.lib.format.read_array(io.BytesIO(data), allow_pickle=False).item())

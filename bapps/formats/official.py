"""The official layout, `<kind>/<split>/<name>/<part>/<row>`, whether on disk or in an archive."""

import dataclasses
import functools
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from bapps._support.errors import BappsError
from bapps.formats.reader import Incoming, Intake, Reader
from bapps.formats.resampling import SUFFIXES, open_patch
from bapps.store.index import Skipped, Subset
from bapps.store.labels import HUMAN, Labels
from bapps.store.subsets import Kind, kind_of

PATCH_PARTS = set(Kind.TWO_AFC.columns)
PARTS = PATCH_PARTS | {kind.label for kind in Kind}
OFFICIAL_SOURCE = "BAPPS (Zhang et al. 2018)"
CREDIT = "the crowd workers of Zhang et al. 2018 (BAPPS)"
OWN_FILES = "the label files of an imported folder"
_DISTORTED, _RESTORED = ("traditional", "cnn"), ("superres", "deblur", "color", "frameinterp")
VOTES = {
    **{f"2afc/train/{name}": 2 for name in (*_DISTORTED, "mix")},
    **{f"2afc/val/{name}": 5 for name in (*_DISTORTED, *_RESTORED)},
    **{f"jnd/val/{name}": 3 for name in _DISTORTED},
}
"""The official subsets, with how many people judged each row."""
_SPLITS = {"train", "val", "test"}
_MOST_LABEL_BYTES = 4096


class OfficialLayout(Reader):
    """Pairs files by name. A group is a subset's folder."""

    def __init__(self, path: Path, intake: Intake) -> None:
        self.path, self.intake = path, intake
        self._strays: dict[str, list[Skipped]] = defaultdict(list)

    def add(self, group: str, part: str, file: str, content: bytes | str, origin: str) -> None:
        """Take a file, as its bytes or its path."""
        name, _, suffix = file.rpartition(".")
        if not name or f".{suffix.lower()}" not in (SUFFIXES if part in PATCH_PARTS else {".npy"}):
            self.skip(group, f"{part}/{file}", "not a file of the official layout")
        elif part in PATCH_PARTS:
            self.intake.catalog.add(group, self.row_name(group, name), part, content, origin)
        else:
            value = _read_label(content, origin)
            self.intake.catalog.add(group, self.row_name(group, name), part, value, origin)

    def skip(self, group: str, path: str, reason: str) -> None:
        self._strays[group].append(Skipped(path=path, reason=reason))

    def row_name(self, group: str, stem: str) -> str:
        return stem

    def pair(self, group: str, subset: str, *, expects_labels: bool = True) -> Incoming:
        """The group's whole rows. Every gap is listed."""
        columns, label = kind_of(subset).columns, kind_of(subset).label
        names, gaps, unlabelled = [], {}, []
        for name, parts in self.intake.catalog.contents(group):
            if missing := [column for column in columns if column not in parts]:
                gaps[name] = missing
                continue
            names.append(name)
            if label not in parts:
                unlabelled.append(name)
        if not names:
            needs = ", ".join(f"{column}/" for column in columns)
            raise BappsError(f"{group} has no whole row: each needs a file of one name in {needs}")
        skipped = sorted(self._strays[group], key=lambda stray: stray.path)
        for name, missing in gaps.items():
            self.intake.catalog.drop(group, name)
            reason = f"missing, so row {name} is left out"
            skipped += [Skipped(path=f"{column}/{name}.png", reason=reason) for column in missing]
        if expects_labels and len(unlabelled) < len(names):
            for name in unlabelled:
                reason = f"missing, so row {name} has no label"
                skipped.append(Skipped(path=f"{label}/{name}.npy", reason=reason))
        labels = _credited(self.intake.catalog.labels(group, label, OWN_FILES), subset)
        resampling = self.intake.resampling
        source = OFFICIAL_SOURCE if labels.source == CREDIT else "official-layout files"
        return Incoming(
            group,
            names,
            Subset(size=resampling.side, view=resampling.official_view, source=source),
            lambda data, _: resampling.apply(open_patch(data)),
            {HUMAN: labels},
            skipped,
        )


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


def _credited(labels: Labels, subset: str) -> Labels:
    """Give the official credit and votes, unless the name or the values rule that out."""
    votes = VOTES.get(subset, 0)
    tallies = labels.values * votes
    if not (votes and len(tallies) and np.allclose(tallies, tallies.round(), atol=1e-3)):
        return labels
    return dataclasses.replace(labels, votes=np.full(len(tallies), votes), source=CREDIT)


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

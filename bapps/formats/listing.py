"""A CSV file of image paths and labels: NIGHTS, or a user's own."""

import json
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.tables import Line, Table
from bapps.formats.catalog import PROVENANCE
from bapps.formats.source import Incoming, Job, Source, stamp_of
from bapps.photos.reading import decode
from bapps.store.index import Subset
from bapps.store.labels import HUMAN
from bapps.store.subsets import Kind, check_name
from bapps.store.views import NATIVE

NIGHTS_FILE = "data.csv"
NIGHTS_CREDIT = "the crowd workers of Fu et al. 2023 (NIGHTS)"
NIGHTS_MIN_VOTES = 6
"""DreamSim's own cut, which published scores use."""
_NIGHTS_COLUMNS = {"left_vote", "right_vote", "votes", "is_imagenet"}
_LABEL = "label"
_ALIASES = {
    f"{alias}{ending}": column
    for column, aliases in {"ref": ("reference",), "p0": ("left",), "p1": ("right",)}.items()
    for alias in (column, *aliases)
    for ending in ("", "_path")
}


class Listing(Source):
    def __init__(self, path: Path, job: Job) -> None:
        self.path, self.job = path, job
        self._table = Table(path, ["p0", "p1"], _ALIASES)
        columns = set(self._table.columns)
        self._kind = Kind.TWO_AFC if "ref" in columns else Kind.JND
        self._is_nights = columns >= _NIGHTS_COLUMNS
        self._has_tallies = columns >= {"left_vote", "right_vote"}
        self._label = self._kind.label if self._kind.label in columns else _LABEL
        if self._kind == "jnd" and (self._has_tallies or "judge" in columns):
            raise BappsError(f"{path} has 2AFC labels, but no column 'ref' for the references")
        default = NIGHTS_MIN_VOTES if self._is_nights else 0
        self._min_votes = default if job.min_votes is None else job.min_votes
        if self._min_votes and not (self._has_tallies or "votes" in columns):
            raise BappsError(f"{path} has no column 'votes', so --min-votes cannot apply")

    def subsets(self) -> list[str]:
        if subsets := sorted({subset for subset, _, _ in self._records()}):
            return subsets
        enough = f" with {self._min_votes} votes or more" if self._min_votes else ""
        raise BappsError(f"{self.path} has no rows{enough}")

    def stamp(self, subset: str) -> str:
        records = (record for held, _, record in self._records() if held == subset)
        columns = self._kind.columns
        files = stamp_of(self._file(record, column) for record in records for column in columns)
        return f"{stamp_of([self.path])} {files}"

    def read(self, subset: str) -> Incoming:
        group, names = f"{self.path}/{subset}", []
        for held, name, record in self._records():
            if held == subset:
                self._take(group, name, record)
                names.append(name)
        credit = NIGHTS_CREDIT if self._is_nights else f"the imported table {self.path.name}"
        labels = self.job.catalog.labels(group, _LABEL, credit)
        if not len(labels.names):
            note(f"{subset} has no labels: they are read from {self._kind.label!r}")
        if self._min_votes:
            note(f"{subset} keeps the rows with {self._min_votes} votes or more (--min-votes)")
        resampling = self.job.resampling
        source = "NIGHTS (Fu et al. 2023)" if self._is_nights else credit
        entry = Subset(size=resampling.side, view=NATIVE, source=source)

        def to_patch(data: bytes, suffix: str) -> np.ndarray:
            image = Image.fromarray(decode(data, suffix).pixels())
            if image.size != (entry.size, entry.size):
                entry.view = resampling.filter
            return resampling.apply(image)

        return Incoming(group, names, entry, to_patch, {HUMAN: labels})

    def _records(self) -> Iterator[tuple[str, str, Line]]:
        """The rows with enough votes, each with its subset and its name."""
        numbers: Counter[str] = Counter()
        for record in self._table:
            subset = self._subset_of(record)
            name = record.text("id") if "id" in self._table.columns else f"{numbers[subset]:06d}"
            numbers[subset] += 1
            if not name:
                raise record.fault("the id is empty")
            if self._votes_of(record) >= self._min_votes:
                yield subset, name.removeprefix(f"{subset}/"), record

    def _subset_of(self, record: Line) -> str:
        subset = record.text("subset") or ("nights" if self._is_nights else self.path.stem)
        if "/" not in subset:
            subset = f"{self._kind}/{record.text('split').lower() or 'val'}/{subset}"
        if not subset.startswith(f"{self._kind}/"):
            raise record.fault(f"the columns are those of {self._kind}, but the subset is {subset}")
        try:
            return check_name(subset)
        except BappsError as error:
            raise record.fault(str(error)) from None

    def _take(self, group: str, name: str, record: Line) -> None:
        catalog, files = self.job.catalog, {}
        for column in self._kind.columns:
            file = self._file(record, column)
            if not file.is_file():
                raise record.fault(f"there is no file {file} (paths start at the table's folder)")
            catalog.add(group, name, column, str(file), f"{file} (line {record.line})")
            # Provenance gets published, so it says nothing of the folders above the table.
            is_inside = file.is_relative_to(self.path.parent) and ".." not in file.parts
            files[column] = (
                file.relative_to(self.path.parent).as_posix() if is_inside else file.name
            )
        provenance: dict[str, object] = {"files": files}
        if self._is_nights:
            provenance["is_imagenet"] = bool(record.share("is_imagenet"))
        catalog.add(group, name, PROVENANCE, json.dumps(provenance))
        if (value := self._label_of(record)) is not None:
            catalog.add(group, name, _LABEL, value, votes=self._votes_of(record))

    def _file(self, record: Line, column: str) -> Path:
        if not record.text(column):
            raise record.fault(f"{column} is empty")
        return self.path.parent / record.text(column).replace("\\", "/")

    def _tallies(self, record: Line) -> tuple[int, int]:
        return record.count("left_vote") or 0, record.count("right_vote") or 0

    def _label_of(self, record: Line) -> float | None:
        if not self._has_tallies:
            return record.share(self._label)
        left, right = self._tallies(record)
        return right / (left + right) if left + right else None

    def _votes_of(self, record: Line) -> int:
        return record.count("votes") or sum(self._tallies(record))

"""A CSV file of image paths and labels: NIGHTS, or a user's own."""

import functools
import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from bapps._support.console import note
from bapps._support.errors import BappsError
from bapps._support.tables import Line, Table
from bapps.formats import responses
from bapps.formats.catalog import PROVENANCE
from bapps.formats.reader import ImportContext, Incoming, Reader, stamp_of
from bapps.formats.resampling import Resampling, as_ordinary
from bapps.store.labels import HUMAN
from bapps.store.subsets import Kind, check_name, row_name

NIGHTS_FILE = "data.csv"
NIGHTS_CREDIT = "the crowd workers of Fu et al. 2023 (NIGHTS)"
NIGHTS_MIN_VOTES = 6
"""DreamSim's own cut, which published scores use."""
_NIGHTS_COLUMNS = {"left_vote", "right_vote", "votes", "is_imagenet"}
_LABEL = "label"
_MOST_FILES_REMEMBERED = 2**16


class CsvTable(Reader):
    def __init__(self, path: Path, context: ImportContext) -> None:
        self.path, self.context = path, context
        self._table = Table(path, ["p0", "p1"], responses.ALIASES)
        self._find = functools.lru_cache(_MOST_FILES_REMEMBERED)(self._look_for)
        columns = set(self._table.columns)
        self._kind = Kind.TWO_AFC if "ref" in columns else Kind.JND
        self._is_nights = columns >= _NIGHTS_COLUMNS
        self._has_tallies = columns >= {"left_vote", "right_vote"}
        self._rows: Iterable[Line] = self._table
        if responses.CHOICE in columns:
            if tallies := columns & {self._kind.label, _LABEL, "left_vote", "right_vote"}:
                raise BappsError(
                    f"{path} has a column 'choice', as if a line were one response, and "
                    f"{min(tallies)!r}, as if it were a row with its label: remove one of them"
                )
            self._rows = list(
                responses.tallied(self._table, self._kind, self._subset_of, self._paths)
            )
            columns |= {self._kind.label, "votes"}
        self._label = self._kind.label if self._kind.label in columns else _LABEL
        has_labels = self._has_tallies or self._label in columns
        if context.choice_is_worse and not (self._kind is Kind.TWO_AFC and has_labels):
            raise BappsError(
                f"{path} has no answers to triplets, so --choice-is-worse cannot apply"
            )
        if self._kind is Kind.JND and (self._has_tallies or "judge" in columns):
            raise BappsError(f"{path} has 2AFC labels, but no column 'ref' for the references")
        default = NIGHTS_MIN_VOTES if self._is_nights else 0
        self._min_votes = default if context.min_votes is None else context.min_votes
        if self._min_votes and not (self._has_tallies or "votes" in columns):
            raise BappsError(f"{path} has no column 'votes', so --min-votes cannot apply")

    def subsets(self) -> list[str]:
        if subsets := sorted({subset for subset, _, _ in self._lines()}):
            return subsets
        enough = f" with {self._min_votes} votes or more" if self._min_votes else ""
        raise BappsError(f"{self.path} has no rows{enough}")

    def stamp(self, subset: str) -> str:
        lines = (line for held, _, line in self._lines() if held == subset)
        cells = {line.text(column) for line in lines for column in self._kind.columns}
        files = stamp_of(found[0] for found in map(self._find, cells) if found)
        return f"{stamp_of([self.path])} {files}"

    def read(self, subset: str) -> Incoming:
        group, names = f"{self.path}/{subset}", []
        for held, name, line in self._lines():
            if held == subset:
                self._take(group, name, line)
                names.append(name)
        credit = NIGHTS_CREDIT if self._is_nights else f"the imported table {self.path.name}"
        labels = self.context.catalog.labels(group, _LABEL, credit)
        if not len(labels.names):
            note(f"{subset} has no labels: they are read from {self._kind.label!r} or 'choice'")
        if self._min_votes:
            note(f"{subset} keeps the rows with {self._min_votes} votes or more (--min-votes)")
        asked, catalog = self.context.resampling, self.context.catalog
        if self._is_nights and asked.size:
            asked = Resampling(asked.size, asked.method or "bicubic")  # As its authors resize it.
        source = "NIGHTS (Fu et al. 2023)" if self._is_nights else credit
        first = catalog.image(*catalog.row(group, names[0])[self._kind.columns[0]])
        return Incoming(group, names, *as_ordinary(asked, source, first), {HUMAN: labels})

    def _lines(self) -> Iterator[tuple[str, str, Line]]:
        """The rows with enough votes, each with its subset and its name."""
        numbers: Counter[str] = Counter()
        for line in self._rows:
            subset = self._subset_of(line)
            name = line.text("id") if "id" in line.cells else row_name(numbers[subset])
            numbers[subset] += 1
            if not name:
                raise line.fault("the id is empty")
            if not self._min_votes or self._votes_of(line) >= self._min_votes:
                yield subset, name.removeprefix(f"{subset}/"), line

    def _subset_of(self, line: Line) -> str:
        subset, split = line.text("subset"), line.text("split").lower() or "val"
        if self._is_nights and not subset:
            # The authors score the test rows that are made from ImageNet's classes apart.
            ending = "_imagenet" if line.share("is_imagenet") else "_no_imagenet"
            subset = f"nights{ending}" if split == "test" else "nights"
        subset = subset or self.path.stem
        if "/" not in subset:
            subset = f"{self._kind}/{split}/{subset}"
        if not subset.startswith(f"{self._kind}/"):
            raise line.fault(f"the columns are those of {self._kind}, but the subset is {subset}")
        try:
            return check_name(subset)
        except BappsError as error:
            raise line.fault(str(error)) from None

    def _take(self, group: str, name: str, line: Line) -> None:
        catalog, files = self.context.catalog, {}
        for column in self._kind.columns:
            path, files[column] = self._found(line, column)
            catalog.add(group, name, column, path, f"{path} (line {line.line})")
        provenance: dict[str, object] = {"files": files}
        if self._is_nights:
            provenance["is_imagenet"] = bool(line.share("is_imagenet"))
        catalog.add(group, name, PROVENANCE, json.dumps(provenance))
        if (value := self._label_of(line)) is not None:
            value = 1 - value if self.context.choice_is_worse else value
            catalog.add(group, name, _LABEL, value, votes=self._votes_of(line))

    def _paths(self, line: Line) -> list[str]:
        return [os.path.normpath(self._found(line, column)[0]) for column in self._kind.columns]

    def _found(self, line: Line, column: str) -> tuple[str, str]:
        if not (cell := line.text(column)):
            raise line.fault(f"{column} is empty")
        if (found := self._find(cell)) is None:
            file = self.path.parent / cell.replace("\\", "/")
            raise line.fault(f"there is no file {file} (paths start at the table's folder)")
        return found

    def _look_for(self, cell: str) -> tuple[str, str] | None:
        """A cell's file, if there is one: its path, and the name that provenance gives it."""
        file = self.path.parent / cell.replace("\\", "/")
        if not file.is_file():
            return None
        # Provenance gets published, so it says nothing of the folders above the table.
        is_inside = file.is_relative_to(self.path.parent) and ".." not in file.parts
        return str(file), file.relative_to(self.path.parent).as_posix() if is_inside else file.name

    def _tallies(self, line: Line) -> tuple[int, int]:
        return line.count("left_vote") or 0, line.count("right_vote") or 0

    def _label_of(self, line: Line) -> float | None:
        if not self._has_tallies:
            return line.share(self._label)
        left, right = self._tallies(line)
        return right / (left + right) if left + right else None

    def _votes_of(self, line: Line) -> int:
        return line.count("votes") or sum(self._tallies(line))

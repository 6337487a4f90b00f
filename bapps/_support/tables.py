"""CSV files: reading them as people save them, and writing them safely for spreadsheets."""

import csv
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from bapps._support.errors import BappsError

_SEPARATORS = ",;\t|"
_MOST_TITLE_ROWS = 50
_NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "none", "null", "-"}
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9]\d{0,2}[,.]\d{3}")


@dataclass(frozen=True)
class Line:
    """One row of a table. A column that the table lacks reads as empty."""

    path: Path
    line: int
    cells: dict[str, str]

    @property
    def place(self) -> str:
        return f"{self.path}, line {self.line}"

    def text(self, column: str) -> str:
        return self.cells.get(column, "")

    def number(self, column: str) -> float | None:
        """A number with a decimal point or comma; None for an empty cell."""
        if "," in self.text(column):
            self._refuse_ambiguous(column)
        return self._parse(column, self.text(column))

    def count(self, column: str) -> int | None:
        self._refuse_ambiguous(column)
        value = self.number(column)
        if value is not None and not (0 <= value < 2**31 and value.is_integer()):
            raise self.fault(f"{column} is {self.text(column)!r}, not a count")
        return None if value is None else int(value)

    def share(self, column: str) -> float | None:
        """A value from 0 to 1, which may be written as a percentage, or as true or false."""
        text = self.text(column)
        if text.casefold() in ("true", "false"):
            return float(text.casefold() == "true")
        value = self._parse(column, text.removesuffix("%"))
        if value is not None and text.endswith("%"):
            value /= 100
        if value is not None and not 0 <= value <= 1:
            raise self.fault(f"{column} is {text!r}, not a share from 0 to 1")
        return value

    def fault(self, problem: str) -> BappsError:
        """An error that names the file and the line."""
        return BappsError(f"{self.place}: {problem}")

    def _refuse_ambiguous(self, column: str) -> None:
        if _THOUSANDS_OR_DECIMALS.fullmatch(text := self.text(column)):
            raise self.fault(
                f"{column} is {text!r}, which can be read in two ways: "
                "write it with no thousands separator, and no needless decimals"
            )

    def _parse(self, column: str, text: str) -> float | None:
        if text.casefold() in _NO_VALUE:
            return None
        try:
            if math.isfinite(value := float(text.replace(",", "."))):
                return value
        except ValueError:
            pass
        raise self.fault(f"{column} is {self.text(column)!r}, not a number")


def numbers_in(lines: Sequence[Line], column: str) -> list[float | None]:
    """A whole column. A cell such as `4,5` shows that the commas of the others are decimal too."""
    cells = (line.text(column) for line in lines)
    if any("," in cell and not _THOUSANDS_OR_DECIMALS.fullmatch(cell) for cell in cells):
        return [line._parse(column, line.text(column)) for line in lines]
    return [line.number(column) for line in lines]


class Table:
    """A UTF-8 CSV file, read a row at a time.

    The header is the first row that names every `required` column, whatever the separator. Column
    names lose their case, have `_` for spaces and hyphens, and are then looked up in `aliases`.
    """

    def __init__(
        self, path: Path, required: Sequence[str], aliases: Mapping[str, str] | None = None
    ) -> None:
        self.path, self._aliases = path, aliases or {}
        self._separator, self._header_line, header = self._find_header(required)
        self.columns = self._names(header)
        for at, column in enumerate(self.columns):
            if column and (first := self.columns.index(column)) < at:
                raise BappsError(
                    f"{path} has two columns for {column!r}, headed {header[first]!r} and "
                    f"{header[at]!r}: remove or rename one"
                )

    def __iter__(self) -> Iterator[Line]:
        for line, cells in self._rows(self._separator, strict=True):
            if line <= self._header_line or not any(cells) or self._is_header(cells):
                continue
            record = Line(self.path, line, dict(zip(self.columns, cells, strict=False)))
            if any(cells[len(self.columns) :]):
                raise record.fault(
                    f"more cells than the header has: quote those that hold {self._separator!r}"
                )
            yield record

    def _find_header(self, required: Sequence[str]) -> tuple[str, int, list[str]]:
        nearest: list[str] = list(required)
        for separator in _SEPARATORS:
            for line, cells in itertools.islice(self._rows(separator), _MOST_TITLE_ROWS):
                columns = self._names(cells)
                missing = [column for column in required if column not in columns]
                if not missing:
                    return separator, line, cells
                nearest = min(nearest, missing, key=len)
        raise BappsError(
            f"{self.path} has no column {nearest[0]!r}: "
            f"it needs a header row that names {', '.join(required)}"
        )

    def _is_header(self, cells: list[str]) -> bool:
        """Files that were joined end to end repeat their header."""
        # The first cell is checked alone, since that is quick and rules out nearly every row.
        first = "".join(self._names(cells[:1]))
        return first == self.columns[0] and self._names(cells) == self.columns

    def _names(self, cells: list[str]) -> list[str]:
        names = [re.sub(r"[\s-]+", "_", cell.casefold()) for cell in cells]
        while names and not names[-1]:
            names.pop()
        return [self._aliases.get(name, name) for name in names]

    def _rows(self, separator: str, strict: bool = False) -> Iterator[tuple[int, list[str]]]:
        with self.path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=strict)
            try:
                for cells in reader:
                    yield reader.line_num, [_unguarded(cell.strip()) for cell in cells]
            except UnicodeDecodeError:
                raise BappsError(f"{self.path} is not UTF-8 text: save it as CSV UTF-8") from None
            except csv.Error as error:
                where = f"{self.path}, line {reader.line_num}"
                raise BappsError(f"{where}: {error}; check its quotation marks") from None


def write_table(file: TextIO, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    # With this line end, `csv` also quotes a cell that holds a lone carriage return.
    writer = csv.writer(file, lineterminator="\r\n")
    for row in itertools.chain([header], rows):
        writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in row)


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell

"""A table in a text file, as any spreadsheet saves it."""

import csv
import io
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from data_specs.errors import DataError
from data_specs.readers.labels.rows import INVISIBLE, words

HEADER_WITHIN_LINES = 100
SUFFIXES = (".csv", ".tsv", ".txt")
MOST_HEADER_LINES = 20
UNCUT_ROW = re.compile(r"([,;\t|]) *\d[\d:.,]* *\1")  # a time between two separators


@dataclass(frozen=True)
class Sheet:
    path: Path
    text: str
    delimiter: str
    header_line: int
    header: list[str]
    header_breaks: int = 0  # within its cells, where a heading is wrapped

    @property
    def headings(self) -> list[str]:
        return [heading(cell) for cell in self.header]

    def error(self, problem: str, line: int | None = None) -> DataError:
        return DataError(f"{self.path}, line {line or self.header_line}: {problem}.")

    def above(self) -> list[list[str]]:
        """The cells of the lines above the header."""
        lines = islice(io.StringIO(self.text), self.header_line - 1)
        return [_trimmed(_first_record([INVISIBLE.sub("", line)], self.delimiter)) for line in lines]

    def records(self) -> Iterator[tuple[int, list[str]]]:
        """The rows that hold anything, each with the line on which it starts and a cell for every heading."""
        above = self.header_line + self.header_breaks
        lines = islice(io.StringIO(INVISIBLE.sub("", self.text)), above, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line = above + 1
        try:
            for cells in map(_trimmed, reader):
                if len(cells) > len(self.header):
                    raise self.error(
                        f"there are more cells than headings. Put quotes around text with {self.delimiter!r}", line
                    )
                if len(cells) == 1 and UNCUT_ROW.search(cells[0]):
                    raise self.error(f"the whole row is in one cell. Separate its cells with {self.delimiter!r}", line)
                if cells and cells != self.header:  # the header comes again where two exports were joined
                    yield line, [*map(sys.intern, cells), *[""] * (len(self.header) - len(cells))]
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise self.error(f"{error}. Check the quotation marks in this row", line) from None


def heading(cell: str) -> str:
    return " ".join(words(cell))


def find_sheet(path: Path, text: str, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """Starts at the first line that, cut at some delimiter, has the right headings. Lines above it are titles."""
    lines = [INVISIBLE.sub("", line[:100_000]) for line in islice(io.StringIO(text), HEADER_WITHIN_LINES)]
    for first in range(len(lines)):
        for delimiter in ",;\t|":
            record = _first_record(lines[first : first + MOST_HEADER_LINES], delimiter)
            if len(cells := _trimmed(record)) > 1 and is_header([heading(cell) for cell in cells]):
                return Sheet(path, text, delimiter, first + 1, cells, "".join(record).count("\n"))
    return None


def _first_record(lines: list[str], delimiter: str) -> list[str]:
    text = io.StringIO("".join(lines)[:100_000])  # below the limit of a cell, should a quotation never close
    return next(csv.reader(text, delimiter=delimiter, skipinitialspace=True), [])


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells

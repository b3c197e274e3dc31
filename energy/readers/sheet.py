"""A table of text cells, and finding it in a file: its header among titles, and its separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import groupby, islice, repeat, zip_longest
from typing import Any

from energy.errors import EnergyError, first_line
from energy.readers.cells import decimal_mark, is_datum, is_missing, tidy, unit_of, words
from energy.readers.files import HEAD_BYTES, File, Score
from energy.readers.units import Unit, stated_unit

Cells = list[str]
Row = tuple[int, Cells]  # with the line on which it starts

SURE = 9  # the score of a header that settles the matter
HEAD_LINES = 2000  # the header must come within these
SAMPLE_ROWS = 300

_SEPARATORS = ",;\t|"  # or else spaces
_BLANK = re.compile(r"[-:=+`\s\0\x1a\ufeff]*")  # also the rule under a Markdown header


@dataclass(frozen=True)
class Sheet:
    name: str  # of its file
    headings: list[Cells]  # the header and any row of units, which a log may repeat
    sample: list[Cells] = field(repr=False)  # the first rows of data
    rows: Callable[[], Iterable[Row]]  # all below the header, which need not fit in memory
    separator: str = ","
    above: tuple[str, ...] = ()  # the lines above the header
    may_be_cut: bool = False  # its last line has no end
    numbered_by: str = "line"  # or by record
    _columns: dict[int, Cells] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(cls, name: str, names: Cells, rows: Callable[[], Iterable[Row]]) -> "Sheet":
        """A table that was made from another form."""
        return cls(name, [names], [row for _, row in islice(rows(), SAMPLE_ROWS)], rows)

    @cached_property
    def width(self) -> int:
        return Counter(map(len, self.sample)).most_common(1)[0][0]

    @cached_property
    def usual_row(self) -> Cells:
        return next(row for row in self.sample if len(row) == self.width)

    @cached_property
    def names(self) -> list[str]:
        """The columns' names, each with the unit below it; none if there is no header."""
        return names_of(self.headings)

    def at(self, line: int) -> str:
        return f"{self.name}, {self.numbered_by} {line}"

    def cells(self, index: int) -> Cells:
        """A column's first cells, less the missing ones."""
        if index not in self._columns:
            cells = (row[index] for row in self.sample if len(row) > max(index, self.width - 1))
            self._columns[index] = [tidy(cell) for cell in cells if not is_missing(cell)]
        return self._columns[index]

    def first_cell(self, index: int) -> str:
        return next(iter(self.cells(index)), "")

    def mark(self, index: int) -> str | None:
        """A column's decimal mark: the one that it shows, or else the one that the table shows."""
        shown = decimal_mark(self.cells(index)) or self._table_mark
        if shown or self.separator in ";\t" or any("," in cell for cell in self.cells(index)):
            return shown
        return "."

    def check_no_unit_elsewhere(self, column: str) -> None:
        """Refuse a column without a unit if a title or a column of units states a multiple."""
        titled = re.findall(r"(?i)(?:\bin |units?\W+|[(\[])([^\W\d]+)", "".join(self.above))
        columns = (i for i, name in enumerate(self.names) if {"unit", "units"} & {*words(name)})
        for text in (*titled, *(cell for i in columns for cell in self.cells(i))):
            if (stated_unit(text) or Unit("W")).size != 1:
                raise EnergyError(
                    f"{self.name} says {text!r}, but not which column is in that unit.",
                    f"Add the unit to the column's name, like `{column} ({text})`.",
                )

    @cached_property
    def _table_mark(self) -> str | None:
        return decimal_mark({cell for row in self.sample for cell in row[:50]})


def names_of(headings: list[Cells]) -> list[str]:
    """A header may be written as a comment, and have a row of units below it."""
    rows = [[tidy(cell) for cell in _uncommented(row)] for row in headings]
    names = [
        f"{name} [{units[0].strip('[]()')}]".strip()
        if units and not is_missing(units[0].strip("[]"))
        else name
        for name, *units in zip_longest(*rows, fillvalue="")
    ]
    while names and not names[-1]:
        names.pop()
    return names


def is_blank(row: Cells) -> bool:
    return all(map(_BLANK.fullmatch, row))


def holds_data(row: Cells) -> bool:
    """A header may have a name such as 12V, but no bare number, time or spaced unit."""
    filled = [cell for cell in map(tidy, row) if cell]
    if not filled or re.match(r"#(\s|#|$)", filled[0]):
        return False
    data = [cell for cell in filled if is_datum(cell)]
    return 2 * len(data) >= len(filled) or any(not re.fullmatch(r"\d+[^\W\d]\w*", c) for c in data)


def find_sheet(file: File, score: Score) -> Sheet | None:
    """The table whose header scores best, or else the longest. None if there are no data."""
    lines = list(islice(io.StringIO(file.head.replace("\0", ""), newline=""), HEAD_LINES))
    if file.size > HEAD_BYTES and len(lines) < HEAD_LINES:
        lines.pop()  # cut off where the head ends
    loose = {n: cells for n, line in enumerate(lines) if not is_blank(cells := _rough_cells(line))}
    data = {n for n, cells in loose.items() if holds_data(cells)}
    best, best_rank = None, (-1, 0, 0)
    text: list[int] = []
    tried = set()
    for is_data, group in islice(groupby(loose, data.__contains__), 200):
        if not is_data:
            text = list(group)
            continue
        run = list(group)
        body = [lines[n] for n in loose if n >= run[0] and n in data][:SAMPLE_ROWS]
        for top in reversed(text[-4:]):
            if lines[top] in tried:  # a log may repeat its header
                continue
            tried.add(lines[top])
            sheet = _sheet_under(file, lines, [n for n in text if n >= top][:2], body)
            if sheet and (rank := (score(sheet.names), len(run), len(sheet.headings))) > best_rank:
                best, best_rank = sheet, rank
        if best_rank[0] >= SURE:
            break
        if best_rank < (0, len(run), 0) and (sheet := _sheet_under(file, lines, [], body, run[0])):
            best, best_rank = sheet, (0, len(run), 0)
    return best


def _rough_cells(line: str) -> Cells:
    """A line's cells under any separator, which is enough to tell data from text."""
    cells = re.split(f"[{_SEPARATORS}]", line.replace('"', ""))
    return (cells if len(cells) > 1 else cells[0].split())[:60]


def _sheet_under(
    file: File, lines: list[str], heading: list[int], body: list[str], start: int = 0
) -> Sheet | None:
    """The table that has the first of these lines for its header, if that fits the rows."""
    top = lines[heading[0]] if heading else body[0]
    if not (separator := _separator(top, body)):
        return None
    split = partial(
        csv.reader,
        delimiter=separator,
        skipinitialspace=separator == " " or 2 * top.count(f"{separator} ") > top.count(separator),
        quotechar=None if separator == "|" else '"',  # Markdown has prose between its tables
    )
    try:
        sample = [next(split([line])) for line in body]
        headings = [next(split([_unmarked(lines[n], separator)])) for n in heading]
    except csv.Error:  # a cell too long to be one
        return None
    if separator == " ":
        headings = [_with_brackets(row) for row in headings]
        cells = [cell for row in sample[:20] for cell in row if cell]
        if 2 * sum(is_datum(cell) or is_missing(cell) for cell in cells) < len(cells):
            return None  # prose
    if headings:  # a footer or another table should not decide the width
        sample = [row for row in sample if 2 * len(row) > _filled(headings[0])] or sample
    if len(headings) == 2 and not _are_units(*headings):
        del headings[1]
    above = tuple(lines[: heading[0] if heading else start])
    rows = partial(_read_rows, file, heading[len(headings) - 1] + 1 if heading else start, split)
    sheet = Sheet(file.name, headings, sample, rows, separator, above, file.lacks_line_end())
    return sheet if not heading or 2 * len(sheet.names) > _filled(sheet.usual_row) else None


def _separator(top: str, body: list[str]) -> str | None:
    """Of the marks in a table's top line, the one that splits its rows."""
    marks = [mark for mark in _SEPARATORS if mark in top]
    if not marks:  # then spaces separate, unless there is one column
        alone = unit_of(body[0].replace('"', "")) is not None and not re.search(r"\d\s+\d", body[0])
        return ";" if alone else " "
    if len(marks) == 1:
        return marks[0]
    import clevercsv  # it takes a tenth of a second

    rows = "".join(line[:500].rstrip("\r\n") + "\n" for line in body[:10])
    dialect = clevercsv.Sniffer().sniff(rows, delimiters=marks)
    return str(dialect.delimiter) if dialect else None


def _read_rows(file: File, skipped: int, split: Callable[..., Any]) -> Iterator[Row]:
    with file.open(newline="") as text:
        lines = map(str.strip, islice(text, skipped, None), repeat("\0"))
        reader, start = split(lines, strict=True), skipped + 1
        try:
            for row in reader:
                yield start, row
                start = skipped + reader.line_num + 1
        except csv.Error as error:
            if start < skipped + reader.line_num or next(lines, "") or not file.lacks_line_end():
                raise EnergyError(
                    f"{file.name}, line {start}: {first_line(error)}.",
                    "Look for a quotation mark that is stray or was never closed.",
                ) from error
            yield start, ['"']  # the file was cut off inside a quoted cell


def _uncommented(row: Cells) -> Cells:
    return [re.sub(r"^\ufeff?#(?: +|(?=[^\W\d]))", "", row[0]), *row[1:]] if row else row


def _unmarked(line: str, separator: str) -> str:
    """Among spaces or before a quotation mark, a comment's mark would spoil the first cell."""
    return re.sub(r"^# +", "", line) if separator == " " or line.startswith('# "') else line


def _with_brackets(row: Cells) -> Cells:
    """Among spaces, `Power (W)` is one name."""
    joined: Cells = []
    for cell in row:
        if joined and cell.startswith(("(", "[")) and not joined[-1].endswith((")", "]")):
            joined[-1] += f" {cell}"
        else:
            joined.append(cell)
    return joined


def _are_units(header: Cells, below: Cells) -> bool:
    """Could this be a header above its units, as against a title above a header or a remark?"""
    return len(below) == len(header) and _filled(below) <= _filled(header)


def _filled(row: Cells) -> int:
    return sum(1 for cell in row if tidy(cell))

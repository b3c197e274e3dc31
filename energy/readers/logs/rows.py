"""A log's rows as arrays, with a count of those that cannot be read."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from energy.errors import EnergyError
from energy.power.trace import Floats
from energy.readers.cells import (
    AmbiguousNumber,
    Numbers,
    UnitSize,
    is_datum,
    is_missing,
    lost_digits,
    tidy,
    words,
)
from energy.readers.logs.columns import LogTable, score
from energy.readers.logs.series import Labels, label_columns
from energy.readers.logs.timestamps import column_spelling, read_stamps
from energy.readers.sheet import Cells, Row, Sheet, holds_data, is_blank
from energy.readers.units import seconds_in, size_in

BLOCK_CELLS = 20_000  # few enough to stay in the processor's cache
FOOTER_ROWS = 5  # this many lines with figures may end a table without being readings


@dataclass(frozen=True)
class Rows:
    lines: NDArray[np.int32]
    time: NDArray[Any]  # stamps or numbers; zeros if the table has no times
    values: dict[int, Floats]  # by column, in W, J or s; NaN if missing, UNREADABLE if that
    labels: dict[int, Labels]  # the columns that may tell series apart
    dropped: list[int]  # lines that could not be read
    notes: list[str]


class _RowBlock:
    """Rows of the table's width in one list, since a list for each slows the garbage collector."""

    def __init__(self, sheet: Sheet, rows: Iterable[Row]) -> None:
        width, named = sheet.width, min(sheet.width, len(sheet.names) or sheet.width)
        lines, cells, misshapen = list[int](), Cells(), list[Row]()
        for line, row in rows:
            if len(row) == width or (len(row) >= named and not any(map(tidy, row[width:]))):
                lines.append(line)
                cells += row if len(row) == width else (row + [""] * width)[:width]
            else:
                misshapen.append((line, row))
        self.width, self.lines, self.cells, self.misshapen = width, lines, cells, misshapen

    def column(self, index: int) -> Cells:
        return self.cells[index :: self.width]

    def row(self, position: int) -> Cells:
        return self.cells[position * self.width : (position + 1) * self.width]


_Reader = Callable[[_RowBlock], NDArray[Any]]


def read_rows(table: LogTable, counts: Sequence[int] = ()) -> Rows:
    """`counts` are further columns of plain numbers or percentages."""
    sheet, readers = table.sheet, dict[int, _Reader]()
    for i, unit in table.readings.items():
        size = partial(size_in, unit.base if unit else "W", capitals=table.names[i].isupper())
        readers[i] = _number_reader(table, i, size, unit.size if unit else 1.0)
    if (length := table.length) is not None:
        scale = seconds_in(table.names[length]) or 1.0
        readers[length] = _number_reader(table, length, partial(size_in, "s"), scale)
    readers |= {i: _number_reader(table, i, {"%": 0.01}.get, 1.0) for i in counts}
    used = {*table.time, *readers}
    labels = {i: Labels() for i in label_columns(sheet, table.names, used)}
    read_time = _time_reader(table)
    parts: list[list[NDArray[Any]]] = [[] for _ in range(2 + len(readers))]
    lost: dict[int, bool] = {}  # by line: does it hold figures?
    notes: list[str] = []
    total = 0
    may_lack_digits = sheet.may_be_cut and sheet.width - 1 in used
    rows = _without_cut_row(sheet, notes) if may_lack_digits else iter(sheet.rows())
    block_rows = 1 + BLOCK_CELLS // sheet.width
    while (block := _RowBlock(sheet, islice(rows, block_rows))).lines or block.misshapen:
        time, values = read_time(block), [read(block) for read in readers.values()]
        good = ~np.isnan(time["day-first"]) if time.dtype.names else np.isfinite(time)
        if not table.time:  # a row without its reading still stands for a period, unless it is text
            for i in np.flatnonzero(~np.isfinite(values[0])).tolist():
                good[i] = any(map(is_datum if np.isinf(values[0][i]) else tidy, block.row(i)))
        untimed = np.flatnonzero(~good).tolist()
        odd = block.misshapen + [(block.lines[i], block.row(i)) for i in untimed]
        lost |= {line: holds_data(row) for line, row in odd if _is_lost(sheet, line, row)}
        arrays = np.array(block.lines, np.int32), time, *values
        for part, array in zip(parts, arrays, strict=True):
            part.append(array.compress(good))
        for i, column in labels.items():
            column.add(block.column(i), good)
        total += int(good.sum())
        if len(lost) > max(total, 5000):
            break  # no log, so there is no need to read on
    lines, time, *values = (_joined(part) for part in parts)
    dropped = sorted(lost)
    footer = [line for line in dropped if total and line > lines[-1]]
    if footer and sum(lost[line] for line in footer) <= FOOTER_ROWS:
        del dropped[-len(footer) :]
        notes.append(f"The text from line {footer[0]} on holds no readings and is left out.")
    if len(dropped) > max((total + len(dropped)) / 10, 2) or not total:
        raise EnergyError(
            f"{sheet.name}: {len(dropped):,} of {total + len(dropped):,} rows lack a readable "
            f"time or have the wrong number of cells, first in {sheet.numbered_by} {dropped[0]}."
            if dropped
            else f"{sheet.name} holds no complete reading.",
            "Check that it is one table, with quotation marks around any decimal commas.",
        )
    return Rows(lines, time, dict(zip(readers, values, strict=True)), labels, dropped, notes)


def _without_cut_row(sheet: Sheet, notes: list[str]) -> Iterator[Row]:
    """Where whole numbers are usual, a small last one is as likely the end of the load."""
    recent = deque[Row](maxlen=21)
    for row in sheet.rows():
        if recent:
            yield recent[-1]
        recent.append(row)
    line, last = recent.pop()
    before = sheet.cells(sheet.width - 1)[:1]
    before += [cells[-1] for _, cells in recent if len(cells) == sheet.width]
    whole_numbers = any(tidy(cell).isdigit() for cell in before)
    if len(last) == sheet.width and not whole_numbers and lost_digits(last[-1], before):
        notes.append(f"Line {line} looks cut off and is left out.")
    else:
        yield line, last


def _number_reader(table: LogTable, index: int, size: UnitSize, scale: float) -> _Reader:
    mark = {"point": ".", "comma": ","}.get(table.options.decimal or "") or table.sheet.mark(index)
    numbers = Numbers(mark, size, scale)

    def read(block: _RowBlock) -> Floats:
        cells = block.column(index)
        try:
            return numbers.read(cells)
        except AmbiguousNumber as error:
            raise EnergyError(
                f"{table.sheet.at(block.lines[cells.index(error.cell)])}: {error}.",
                "Give the decimal mark: --decimal point or --decimal comma.",
            ) from None

    return read


def _time_reader(table: LogTable) -> _Reader:
    if not (time := table.time):
        return lambda block: np.zeros(len(block.lines))
    if len(time) == 2:
        return lambda block: read_stamps([*map("{} {}".format, *map(block.column, time))])
    counts = table.options.time_unit and table.first_time.isdigit()
    if any(column_spelling(table.sheet, time[0])) and not counts:
        return lambda block: read_stamps(block.column(time[0]))
    return _number_reader(table, time[0], partial(size_in, "s"), 1.0)


def _is_lost(sheet: Sheet, line: int, row: Cells) -> bool:
    """Might this row have been a reading? Refuses a header that changes what the columns are."""
    if row in sheet.headings or is_blank(row) or all(map(is_missing, row)):
        return False
    if _letters(row) in map(_letters, sheet.headings):
        return False
    if not holds_data(row) and 2 * sum(map(bool, row)) > max(sheet.width, 2) and score(row) >= 2:
        if row[0].strip() == "#" and len(row) != sheet.width + 1:
            return False  # a remark among spaces
        if sheet.names or len(row) != sheet.width:
            raise EnergyError(
                f"{sheet.at(line)} is a header with other columns than before.",
                "Split the file there, and read each part by itself.",
            )
        return False
    return is_missing(row[0]) or not row[0].lstrip().startswith("#")


def _letters(row: Cells) -> str:
    """A header may come again spaced otherwise, as a comment or behind a byte-order mark."""
    return "".join(words("".join(row)))


def _joined(parts: list[NDArray[Any]]) -> NDArray[Any]:
    whole = np.concatenate(parts) if parts else np.zeros(0)
    parts.clear()
    return whole

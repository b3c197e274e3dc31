"""Recognising a power log's format, and reading it."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules

from energy.errors import EnergyError
from energy.readers.cells import without_escapes, words
from energy.readers.files import File, SizeLimit, open_file
from energy.readers.json_tables import is_json, read_records, sheet_of
from energy.readers.logs import programs
from energy.readers.logs.clock import zone_of
from energy.readers.logs.columns import score
from energy.readers.logs.formats import SPLIT_IT, TABLE, LogFormat, Readings
from energy.readers.logs.generic import read_sheet
from energy.readers.logs.log import PowerLog
from energy.readers.logs.metrics import select_metrics
from energy.readers.logs.options import LogOptions
from energy.readers.sheet import Row, Sheet, find_sheet
from energy.store.folder import POWER_FIELDS

MOST_BYTES, MOST_ROWS = 4_000_000_000, 20_000_000

# The first whose signature fits reads a log.
_FILES = (import_module(f"{programs.__name__}.{m.name}") for m in iter_modules(programs.__path__))
FORMATS: list[LogFormat] = [form for file in _FILES for form in getattr(file, "FORMATS", ())]

_SEE_HELP = "`energy integrate --help` lists the formats. A table needs a time and a power column."


def read_log(path: Path, options: LogOptions) -> PowerLog:
    """The log in a file, or on standard input if the path is `-`."""
    zone_of(options.zone)  # a wrong name should not wait for a long read
    with open_file(path, SizeLimit("a log", MOST_BYTES, SPLIT_IT), score) as file:
        head = without_escapes(file.head)
        form = next((f for f in FORMATS if f.signature and f.signature(head)), TABLE)
        if form.limit:
            form.limit.check(file.name, file.size)
        if form.read:
            return form.read(file, options)
        if form.readings:
            sheet = _tabulate(file, form.name, form.readings)
        else:
            sheet = _find_table(file, options)
            form = next(
                (f for f in FORMATS if f.table_signature and f.table_signature(sheet)), form
            )
        if sheet.numbered_by == "line":
            file.check_lines(MOST_ROWS, SPLIT_IT)
        sheet, options = select_metrics(form.rewrite(sheet) if form.rewrite else sheet, options)
        return read_sheet(sheet, form, options)


def _tabulate(file: File, program: str, read: Callable[[Iterable[str]], Readings]) -> Sheet:
    first = read(map(without_escapes, file.head.splitlines(keepends=True)))
    if not (names := list(dict.fromkeys(name for _, cells in first for name in cells))):
        raise EnergyError(
            f"{file.name} is from {program}, but holds no reading of power.",
            "The program may need root for that, or the device may have no sensor.",
        )

    def rows() -> Iterator[Row]:
        for line, cells in read(map(without_escapes, file.lines())):
            yield line, [cells.get(name, "") for name in names]

    return Sheet.of(file.name, names, rows)


def _find_table(file: File, options: LogOptions) -> Sheet:
    if re.search(r"^# (HELP|TYPE) \w+ ", file.head, re.MULTILINE):
        raise EnergyError(
            f"{file.name} is one Prometheus scrape: a single moment, with nothing to integrate.",
            "Export the power over a range of time as CSV.",
        )
    if file.head.lstrip().startswith("<"):
        raise EnergyError(f"{file.name} is XML, but not a known power log.", _SEE_HELP)
    if is_json(file.head):
        sheet: Sheet | None = sheet_of(file.name, read_records(file))
    else:
        sheet = find_sheet(file, lambda names: score(names) or _has_any(names, options.column))
    if sheet is None:
        raise EnergyError(f"{file.name} is not a power log: it has no rows of readings.", _SEE_HELP)
    if sheet.names == POWER_FIELDS:
        raise EnergyError(
            f"{file.name} is part of a run folder.", "Give the folder to `energy report`."
        )
    return sheet


def _has_any(names: Sequence[str], wanted: Sequence[str]) -> bool:
    return not set(map(words, names)).isdisjoint(map(words, wanted))

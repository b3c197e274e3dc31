"""The one strict reader of a results.csv that we wrote."""

import csv
import io
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from energy.errors import EnergyError, first_line
from energy.results.columns import BY_NAME, KEY, Column
from energy.results.formats import unguard
from energy.results.rows import Row, row_of


class Fault(NamedTuple):
    message: str
    row: Row | None = None


@dataclass(frozen=True)
class StoredResults:
    header: list[str] = field(default_factory=list)  # another release has other columns
    rows: list[Row] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)


def read_text(path: Path) -> str:
    """A file of ours, as it was before git gave it Windows line ends."""
    try:
        text = path.read_bytes().decode("utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or "it is not UTF-8"
        raise EnergyError(f"Cannot read {path}: {reason}.", "Restore it from a backup.") from error
    return text.replace("\r\n", "\n") if text.partition("\n")[0].endswith("\r") else text


def read_stored(path: Path, columns: Mapping[str, Column] = BY_NAME) -> StoredResults:
    """The file's rows, with each cell that is not of its column's type as a fault."""
    try:
        header, *lines = list(csv.reader(io.StringIO(read_text(path), newline=""))) or [[]]
    except csv.Error as error:
        return StoredResults(faults=[Fault(f"is not CSV: {first_line(error)}")])
    if not set(KEY) <= set(header):
        return StoredResults(faults=[Fault(f"its first line does not name {', '.join(KEY)}")])
    stored = StoredResults(header)
    for number, cells in enumerate(lines, 1):
        if len(cells) != len(header):
            stored.faults.append(
                Fault(f"row {number}: has {len(cells)} cells under a header of {len(header)}")
            )
            continue
        values, wrong = {}, []
        for name, text in zip(header, cells, strict=True):
            if text and name in columns:
                try:
                    values[name] = _typed(columns[name], text)
                except ValueError:
                    wrong.append(f"{name} is {text[:40]!r}, not a valid {columns[name].type}")
        stored.rows.append(row_of(values))
        stored.faults.extend(Fault(message, stored.rows[-1]) for message in wrong)
    return stored


def _typed(column: Column, text: str) -> Any:
    if column.type == "string":
        return unguard(text)
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    if column.type == "integer" and abs(number) > 2**53:
        raise ValueError(text)
    return int(text) if column.type == "integer" else number

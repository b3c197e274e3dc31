"""A row of results as plain values: the one form that it has outside a DataFrame."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from energy.flags import join_flags, split_flags
from energy.results.columns import COLUMNS, LOADS, Column

# It has every column. A missing number is NaN, which fails every comparison; missing text is "".
Row = dict[str, Any]

_MISSING: Row = {column.name: "" if column.type == "string" else math.nan for column in COLUMNS}
_TEXT = [column.name for column in COLUMNS if column.type == "string"]


def row_of(values: Mapping[Any, Any]) -> Row:
    """Columns of the caller's own are kept."""
    row = _MISSING | {
        str(name): _MISSING.get(name, math.nan) if pd.isna(value) else value
        for name, value in values.items()
    }
    row.update({name: str(row[name]) for name in _TEXT})
    instruments = f"{row['device']} {row['meter']} {row['engine']}"
    return with_flags(row, simulated=_is_simulated(instruments, f"{row['label']} {row['source']}"))


@lru_cache(maxsize=1024)
def _is_simulated(instruments: str, remarks: str) -> bool:
    """A user's own label may well say `fake`, as in fake quantisation."""
    named = re.search(r"\b(fake|mock)", instruments, re.IGNORECASE)
    return bool(named) or "simulated" in f"{instruments} {remarks}".lower()


def rows_of(table: pd.DataFrame, by_load: bool = True) -> list[Row]:
    """By rising load, or else as they come."""
    rows = [row_of(record) for record in table.to_dict("records")]
    return sorted(rows, key=load_key) if by_load else rows


def table_of(rows: Iterable[Row]) -> pd.DataFrame:
    """The results table: exactly its columns, in order and typed."""
    rows = list(rows)
    return pd.DataFrame({c.name: _typed(c, [row[c.name] for row in rows]) for c in COLUMNS})


def _typed(column: Column, cells: list[Any]) -> Any:
    """Text is `object`, integers are nullable `Int64`, and a missing text or number is NaN."""
    if column.type == "string":
        missing = "" if column.name == "flags" else math.nan
        return pd.Series([cell or missing for cell in cells], dtype=object)
    numbers = np.array(cells, dtype=float)
    return pd.array(numbers.round(), "Int64") if column.type == "integer" else numbers


def conform(table: pd.DataFrame) -> pd.DataFrame:
    return table_of(rows_of(table, by_load=False))


def load_key(row: Row) -> tuple[float, ...]:
    return tuple(first_known(row[name], math.inf) for name in LOADS)


def sweep_key(row: Row) -> tuple[str, str, str]:
    return row["run_id"], row["workload"], row["boundary"]


def by_run(rows: Iterable[Row]) -> dict[str, list[Row]]:
    runs = defaultdict(list)
    for row in rows:
        runs[row["run_id"]].append(row)
    return dict(runs)


def measured(rows: list[Row], *needed: str, queued: bool = False) -> list[Row]:
    """The rows that are not predictions, and have a figure above zero in each of these columns.

    A row whose requests queued lacks the batch that it names, so it counts only if `queued`.
    """
    unfit = {"predicted"} if queued else {"predicted", "queued"}
    return [r for r in rows if not unfit & flags_of(r) and all(r[name] > 0 for name in needed)]


def known(value: float) -> bool:
    return math.isfinite(value)


def first_known(*values: float) -> float:
    return next(filter(known, values), math.nan)


def stated(value: object) -> bool:
    """For a cell of any type."""
    return value != "" and value == value


def flags_of(*rows: Row) -> set[str]:
    return split_flags(*(row["flags"] for row in rows))


def with_flags(row: Row, **raised: bool) -> Row:
    """The row, with the flags that are true added."""
    new = {name for name, holds in raised.items() if holds}
    return row | {"flags": join_flags(flags_of(row) | new)} if new else row


def unresolved(row: Row, name: str) -> bool:
    """Does the figure's interval span zero?"""
    return bool(row[f"{name}_lo"] <= 0 <= row[f"{name}_hi"])

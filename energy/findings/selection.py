"""Choosing rows by what their columns hold, as `--where` does."""

import math
import operator
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any

import pandas as pd

from energy.errors import UsageError
from energy.flags import FLAGS, split_flags
from energy.words import count

# "KEY=VALUE", several of those, or each key with its value or values
Conditions = str | Iterable[str] | Mapping[str, object]

_CONDITION = re.compile(r"\s*([\w-]+)\s*(!=|<=|>=|<|>|==?)\s*(.*?)\s*", re.DOTALL)
_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_MOST_LISTED = 12


def select(table: pd.DataFrame, conditions: Conditions, option: str = "--where") -> pd.DataFrame:
    """The rows that meet every condition; a key given twice with `=` may have either value.

    A value that no row has is refused, so that a slip never passes for a smaller table.
    """
    chosen = pd.Series(True, table.index)
    parsed = parse_conditions(table, conditions, option)
    for (name, relation), values in parsed.items():
        cells = table[name]
        if relation in _ORDERS:
            for value in values:
                bound = _number(cells, value, option)
                chosen &= _ORDERS[relation](cells.astype(float), bound)
        else:
            matches = pd.concat([_matches(cells, value, option) for value in values], axis=1)
            chosen &= matches.any(axis=1) == (relation == "=")
    if parsed and not chosen.any():
        raise UsageError(f"No row meets all of {option}.", "Loosen a condition, or leave one out.")
    return table[chosen].reset_index(drop=True)


def parse_conditions(
    table: pd.DataFrame, conditions: Conditions, option: str
) -> dict[tuple[str, str], list[str]]:
    """The values given for each column and relation."""
    if isinstance(conditions, Mapping):
        conditions = [
            f"{key}={'' if value is None else value}"
            for key, given in conditions.items()
            for value in (given if isinstance(given, list | tuple | set | range) else [given])
        ]
    parsed = defaultdict(list)
    for text in [conditions] if isinstance(conditions, str) else conditions:
        if not (match := _CONDITION.fullmatch(text)):
            raise UsageError(f"Cannot read {option} {text!r}.", "Write KEY=VALUE, as in batch=8.")
        parsed[column_named(table, match[1], option), match[2].replace("==", "=")].append(match[3])
    return dict(parsed)


def column_named(table: pd.DataFrame, name: str, option: str) -> str:
    """A column's name may be typed like an option's: `prompt-tokens`."""
    columns = {str(column).lower(): str(column) for column in table.columns}
    spelled = name.strip().lower().replace("-", "_")
    if spelled in columns:
        return columns[spelled]
    close = get_close_matches(spelled, columns, 1)
    raise UsageError(
        f"{option} names {name!r}, which is not a column.",
        f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(columns)}.",
    )


def some_of(values: Iterable[object], most: int = _MOST_LISTED) -> str:
    names = list(dict.fromkeys(map(key_text, values)))
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def key_text(value: object) -> str:
    if isinstance(value, int | float) and not math.isnan(value):
        return count(value)
    return value if isinstance(value, str) and value else "not stated"


def _matches(cells: "pd.Series[Any]", value: str, option: str) -> "pd.Series[bool]":
    """A comma parts values, unless a cell holds the whole text."""
    if not value:
        return cells.isna() | cells.isin([""])
    present = cells.dropna().drop_duplicates().tolist()
    if not pd.api.types.is_numeric_dtype(cells):
        found = [cell for cell in present if str(cell).lower() == value.lower()]
        if cells.name == "flags" or not found:
            found = [cell for cell in present if _answers_to(str(cell), value, cells.name)]
    elif "," in value:
        found = []
    else:
        number = _number(cells, value, option)
        found = [cell for cell in present if math.isclose(cell, number, rel_tol=1e-6)]
    if not found and "," in value:
        parts = [_matches(cells, part.strip(), option) for part in value.split(",")]
        return pd.concat(parts, axis=1).any(axis=1)
    if not found and not (cells.name == "flags" and value.lower() in FLAGS):
        raise UsageError(
            f"{option}: no row has {cells.name} {value!r}.",
            f"It holds {some_of(present)}." if present else "That column is empty.",
        )
    return cells.isin(found)


def _answers_to(cell: str, pattern: str, column: object) -> bool:
    """An engine goes by its name alone too, and a model without its owner."""
    names = {cell}
    if column == "flags":
        names = split_flags(cell)
    elif column == "engine":
        names.add(re.split("[ /]", cell)[0])
    elif column == "model":
        names.add(cell.rpartition("/")[2])
    return any(fnmatchcase(name.lower(), pattern.lower().replace("[", "[[]")) for name in names)


def _number(cells: "pd.Series[Any]", value: str, option: str) -> float:
    if not pd.api.types.is_numeric_dtype(cells):
        raise UsageError(f"{option}: {cells.name} is text, not a number.", "Use = or !=.")
    try:
        return float(value)
    except ValueError:
        raise UsageError(
            f"{option}: {cells.name} is a number, and {value!r} is not.", "Write it as 1024 or 1.5."
        ) from None

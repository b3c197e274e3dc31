"""The results table as CSV and JSON."""

import csv
import json
import math
import re
from typing import Any

import pandas as pd

# A spreadsheet runs a cell that starts with one of these. An apostrophe in front keeps it text;
# cells that already start with apostrophes gain one too, so that reading can always undo it.
_FORMULA = re.compile(r"'*(\s*[=+\-@]|[\t\r])")


def guard(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def to_csv(results: pd.DataFrame) -> str:
    guarded = results.copy()
    for name in results.select_dtypes(exclude="number"):
        guarded[name] = results[name].map(guard, na_action="ignore")
    style: dict[str, Any] = {"index": False, "lineterminator": "\n", "float_format": "%.9g"}
    text: str = guarded.to_csv(**style)
    if "\r" in text:  # Python 3.11 leaves a bare carriage return unquoted, which splits its row
        text = guarded.to_csv(**style, quoting=csv.QUOTE_ALL)
    return text


def to_records(results: pd.DataFrame) -> list[dict[str, Any]]:
    """The rows as plain Python values, with None for what is missing."""
    rows = results.astype(object).where(results.notna(), None).to_dict("records")
    return [{str(name): value for name, value in row.items()} for row in rows]


def to_json(document: object) -> str:
    """Strict JSON: a number that is missing or infinite becomes null."""
    return json.dumps(finite(document), indent=2, allow_nan=False) + "\n"


def finite(value: object) -> object:
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [finite(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(value)
    if value is pd.NA or (isinstance(value, float) and not math.isfinite(value)):
        return None
    return value.item() if hasattr(value, "item") else value

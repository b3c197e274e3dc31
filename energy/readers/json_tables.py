"""JSON as a table: an array of records, one record a line, or a list of values for each column."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from energy.errors import EnergyError
from energy.readers.files import File, SizeLimit
from energy.readers.sheet import Sheet

Record = dict[str, Any]

LIMIT = SizeLimit("JSON", 50_000_000, "Save the table as CSV.")
MOST_CELLS = 10_000_000

_START = re.compile(r'(^[ \t]*|(?<=\}))(?=\{\s*"|\[\s*\{)', re.MULTILINE)
_log = logging.getLogger(__name__)


def is_json(head: str) -> bool:
    """A table may have a line of JSON for a title, so JSON must fill the text or end it."""
    lines = head.strip().splitlines()[:200]
    marked = sum(bool(re.match(r'\s*([\[\]{}]|"[^"]*": |[-\d.e]+,$)', line)) for line in lines)
    return bool(_START.search(head)) and (2 * marked > len(lines) or lines[-1].endswith(("}", "]")))


def read_records(file: File) -> list[Record]:
    return [record for one in read_documents(file) for record in _records(one, file.name)]


def read_documents(file: File) -> list[Any]:
    """All documents in the file. Lines of other text between them are skipped."""
    LIMIT.check(file.name, file.size)
    text, decoder, end = file.text(), json.JSONDecoder(), 0
    documents: list[Any] = []
    while start := _START.search(text, end):
        try:
            document, end = decoder.raw_decode(text, start.end())
        except (ValueError, RecursionError) as error:
            line = text.count("\n", 0, getattr(error, "pos", start.end())) + 1
            if not documents or "\n" in text[start.end() :]:
                raise EnergyError(
                    f"{file.name}, line {line} is not valid JSON.", "Correct or remove the line."
                ) from None
            _log.warning("%s, line %d looks cut off, so it is left out.", file.name, line)
            break
        documents.append(document)
    return documents


def sheet_of(name: str, records: Sequence[Record]) -> Sheet:
    """Nested objects become columns such as `power.mean`. Lists are left out."""
    try:
        flat = list(map(flatten, records))
    except RecursionError:
        flat = []
    names = list(dict.fromkeys(key for record in flat for key in record))
    if not names or len(names) * len(flat) > MOST_CELLS:
        raise EnergyError(f"{name} is JSON, but not a table of numbers.", LIMIT.remedy)
    rows = [[record.get(key, "") for key in names] for record in flat]
    return replace(Sheet.of(name, names, lambda: enumerate(rows, 1)), numbered_by="record")


def flatten(record: Record, prefix: str = "", lists: bool = False) -> dict[str, str]:
    """With `lists`, a list's last item stands for it."""
    flat: dict[str, str] = {}
    for key, whole in record.items():
        value = whole[-1] if lists and whole and isinstance(whole, list) else whole
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.", lists)
        elif not isinstance(value, list):
            flat[f"{prefix}{key}"] = "" if value is None else str(value)
    return flat


def objects(values: list[Any]) -> list[Record]:
    """The objects among these, and in their lists."""
    lists = (value if isinstance(value, list) else [value] for value in values)
    return [one for some in lists for one in some if isinstance(one, dict)]


def _records(document: Any, name: str) -> list[Record]:
    if isinstance(document, list):
        return objects([document])
    tables = [
        k for k, v in document.items() if isinstance(v, list) and v and isinstance(v[0], dict)
    ]
    if len(tables) > 1:
        raise EnergyError(f"{name} holds several lists of records: {tables}.", "Keep one.")
    if tables:  # what stands beside the list holds for each of its records
        return [document | record for record in _records(document[tables[0]], name)]
    try:
        if document.keys() >= {"columns", "data"}:
            return [dict(zip(document["columns"], row, strict=True)) for row in document["data"]]
        if all(
            isinstance(v, list) or (isinstance(v, dict) and "0" in v) for v in document.values()
        ):
            table = pd.DataFrame(document, dtype=object)
            return [{str(k): v for k, v in row.items()} for row in table.to_dict("records")]
    except (ValueError, TypeError):
        raise EnergyError(f"{name} has columns of unequal length.", LIMIT.remedy) from None
    return [document]

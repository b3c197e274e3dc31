"""One table's cells as figures under our column names, and whether they can be true."""

import logging
import math
import re
from dataclasses import replace

import numpy as np
import pandas as pd

from energy.errors import EnergyError
from energy.power.sensor import BOUNDARIES
from energy.readers.cells import (
    UNREADABLE,
    AmbiguousNumber,
    Numbers,
    is_datum,
    quoted,
    tidy,
    unit_of,
)
from energy.readers.sheet import Sheet
from energy.readers.sweeps.headers import (
    ALL_SECONDS,
    ALL_TOKENS,
    PER_JOULE,
    PER_SEQUENCE,
    KnownHeader,
    known_header,
)
from energy.readers.sweeps.sections import Section, is_text
from energy.readers.units import stated_unit
from energy.results.columns import DEVICE_SETTINGS, column_of
from energy.results.formats import unguard
from energy.workloads import WORKLOADS

UNKNOWN = "?"  # marks the names of the columns that are not ours, and hold their cells as text

# A zero here stands for a missing figure. Elsewhere a tool may have measured or rounded one.
_NEVER_ZERO = {"n_devices", "repeats", "power_w", "j_per_token", PER_JOULE}
_POSSIBLE = {"power_w": (0.1, 1e9), "idle_w": (0.01, 1e9)}
_POSSIBLE |= {"j_per_token": (1e-6, 1e5), PER_JOULE: (1e-5, 1e6)}
_COUNTS = ("n_devices", ALL_TOKENS, ALL_SECONDS)  # known by such a name only over bare numbers
_HELPERS = [PER_SEQUENCE, PER_JOULE, ALL_TOKENS, ALL_SECONDS]
_log = logging.getLogger(__name__)


def read_section(sheet: Sheet, section: Section, ours: bool) -> pd.DataFrame:
    """The section's rows by line."""
    lines, rows = list(section.rows), list(section.rows.values())
    sheet = replace(sheet, headings=section.headings, sample=rows[:300])
    headings = _known_columns(sheet)
    table: dict[str, list[object]] = {}
    for i, name in enumerate(sheet.names):
        cells = [row[i] for row in rows]
        if i not in headings:
            table[UNKNOWN + name] = _alike(list(map(tidy, cells)))
            continue
        column, values = headings[i].column, _values(sheet, i, headings[i], lines, cells)
        for line, cell, value in zip(lines, cells, values, strict=True):
            if fault := fault_of(column, value, ours):
                where = f"{sheet.at(line)}: {name} is {cell.strip()[:40]!r}"
                raise EnergyError(f"{where}, {fault[0]}.", fault[1])
        table[column] = values
    frame = pd.DataFrame(table, index=lines)
    stated = {h.boundary for h in headings.values() if h.column in ("power_w", "j_per_token")}
    if len(stated := stated - {None}) > 1:
        raise EnergyError(
            f"{sheet.name} gives power and energy for different boundaries.",
            "Remove one of the columns.",
        )
    if stated and "boundary" not in frame:
        frame["boundary"] = stated.pop()
    return _derived(frame, sheet)


def fault_of(column: str, value: object, ours: bool) -> tuple[str, str] | None:
    """What is wrong with a value, and the remedy."""
    mend = "Correct or empty the cell."
    if isinstance(value, str):
        wrong = column == "boundary" and value not in BOUNDARIES
        return ("which is not a boundary", f"Use {', '.join(BOUNDARIES)}.") if wrong else None
    if not isinstance(value, int | float) or math.isnan(value):
        return None
    if value == UNREADABLE:
        return "not a finite number in its unit", mend
    if column_of(column).sign == "any":
        return None
    if value < 0:
        return "but it cannot be negative", mend
    if value == 0 and (column == "batch" or (column in _NEVER_ZERO and not ours)):
        return "but it cannot be zero", "Leave a missing figure empty."
    if value % 1 and (column == "round" or column_of(column).type == "integer"):
        return "but it must be a whole number", mend
    if column == "j_per_token" and value > _POSSIBLE[column][1] and not ours:
        return f"but no token takes {value:,.3g} J", "Check the unit: mJ is milli, and MJ is mega."
    return ("which is far out of range", mend) if value and not 1e-30 < value < 1e15 else None


def _known_columns(sheet: Sheet) -> dict[int, KnownHeader]:
    """The one column of the table that gives each of ours."""
    claims: dict[str, dict[int, KnownHeader]] = {}
    for index, found in enumerate(map(known_header, sheet.names)):
        cells = sheet.cells(index)
        if not found and cells and {cell.casefold() for cell in cells} <= WORKLOADS.keys():
            found = KnownHeader("workload")
        # `GPU` may hold a name or a load, `Runtime` an engine or seconds, `Duration` anything.
        figures = bool(cells) and all(map(is_datum, cells))
        if not found or (not found.exact and found.column in ("device", "engine") and figures):
            continue
        if found.column in DEVICE_SETTINGS and not all(re.match(r"\s*\d", cell) for cell in cells):
            continue  # `default` or `max` tells runs apart like any other column's text
        if found.exact or found.column not in _COUNTS or "" in map(unit_of, cells):
            claims.setdefault(found.column, {})[index] = found
    headings: dict[int, KnownHeader] = {}
    for column, rivals in claims.items():
        chosen = {i: found for i, found in rivals.items() if found.exact} or rivals
        if len(chosen) > 1 and column not in (ALL_TOKENS, ALL_SECONDS):
            raise EnergyError(
                f"{sheet.name} has several columns that could be {column}: "
                f"{quoted([sheet.names[i] for i in chosen])}.",
                f"Rename the one to use, and no other, to `{column}`. If its unit differs, add the "
                "unit in brackets.",
            )
        headings |= chosen if len(chosen) == 1 else {}
    for index, found in headings.items():
        if found.wrong_unit:
            raise EnergyError(
                f"{sheet.name}: the unit of {sheet.names[index]!r} ({found.wrong_unit}) is "
                "unknown, or wrong for that column.",
                "Write it like W, kW, mJ, MJ, Wh or tok/s.",
            )
        bare = found.column in _POSSIBLE and not re.search(r"[(\[]", sheet.names[index])
        bare &= found.exact or not stated_unit(sheet.names[index])
        if bare and not any(map(unit_of, sheet.cells(index))):
            sheet.check_no_unit_elsewhere(sheet.names[index])
    return headings


def _values(
    sheet: Sheet, index: int, found: KnownHeader, lines: list[int], cells: list[str]
) -> list[object]:
    if is_text(found.column):
        texts = [unguard(cell.strip()) for cell in cells]
        if found.column in ("boundary", "workload", "device_class"):
            texts = list(map(_folded, texts))
        exact = found.column in ("run_id", "label", "source", "engine_options", "setup")
        return [text or math.nan for text in texts] if exact else _alike(texts)

    def refuse(cell: str, problem: str, remedy: str) -> EnergyError:
        where = f"{sheet.at(lines[cells.index(cell)])}: {sheet.names[index]}"
        return EnergyError(f"{where} is {cell.strip()[:40]!r}, {problem}.", remedy)

    if found.scale is None and (bare := [cell for cell in cells if unit_of(cell) == ""]):
        raise refuse(bare[0], "with no unit", "Call the column `J/token` or `mJ/token`.")
    try:
        values = Numbers(sheet.mark(index), found.size, found.scale or 1.0).read(cells)
    except AmbiguousNumber as error:
        raise refuse(
            error.cell,
            "which may have a decimal or a thousands separator",
            "Write it without a thousands separator, or add a zero to its decimals.",
        ) from None
    # In capitals an M is read as milli, unless that gives a figure which no machine has.
    low, high = _POSSIBLE.get(found.column, (0, math.inf))
    for cell, value in zip(cells, values, strict=True):
        impossible = 0 < value < low or value > high
        if found.capitals and impossible and re.search("M[WJ]", sheet.names[index] + cell):
            raise refuse(cell, "where M may be milli or mega", "Write the unit in mixed case.")
    return list(values.tolist())


def _alike(texts: list[str]) -> list[object]:
    """What is typed again, in another case or with a full stop, gets its first spelling."""
    first = {_folded(text): text for text in reversed(texts)}
    return [first[_folded(text)] or math.nan for text in texts]


def _folded(text: str) -> str:
    return tidy(text).casefold().rstrip(".")


def _derived(table: pd.DataFrame, sheet: Sheet) -> pd.DataFrame:
    """The table with the figures that its other columns give."""
    if PER_SEQUENCE in table and "tokens_per_s" not in table and "batch" in table:
        table["tokens_per_s"] = table[PER_SEQUENCE] * table["batch"]
    if PER_JOULE in table and "j_per_token" not in table:
        table["j_per_token"] = 1 / table[PER_JOULE]
    if {ALL_TOKENS, ALL_SECONDS, "tokens_per_s", "batch"} <= {*table}:
        whole = table[ALL_TOKENS] / table[ALL_SECONDS].where(table[ALL_SECONDS] > 0)
        ratio = (whole / table["tokens_per_s"])[table["batch"] > 1].dropna()
        # Requests wait for their first token, so the whole speed is less than batch times theirs.
        batch = table["batch"][ratio.index]
        if len(ratio) and ((ratio > np.sqrt(batch)) & (ratio < 1.2 * batch)).all():
            _log.warning(
                "%s: its speed column is per request, so total tokens over total time are used.",
                sheet.name,
            )
            table["tokens_per_s"] = whole
    return table.drop(columns=_HELPERS, errors="ignore")

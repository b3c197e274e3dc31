"""Which rows are rounds of one sweep: those that nothing in the file shows to be other set-ups."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pandas as pd

from energy.readers.cells import is_datum, words
from energy.readers.sweeps.figures import UNKNOWN
from energy.readers.sweeps.rounds import COUNTER, ROUND, SETTING
from energy.results.columns import KEY, Role, names_with
from energy.results.recorded import facts_in, setup_cell

# Each row also has its section's number and title, and whether that has a header of its own.
SECTION, TITLE, OWN_HEADER = "section", "title", "own_header"

_LENGTHS = {"prompt_tokens": "pp", "new_tokens": "tg"}
# One run may have several workloads and boundaries, each with its meter.
_SETUP = [n for n in names_with(Role.SETUP, Role.RECORDED) if n not in (*KEY, "meter", *_LENGTHS)]
_SHORT = _LENGTHS | {"n_devices": "x"}
_CLOCK = "gpu_clock_mhz"
_CLOCKS_OF_ROUNDS = 1.15  # the highest is at most this many times the lowest
_SIZES = ["params_b", "active_params_b"]
_UNITS = dict.fromkeys(_SIZES, "b") | {"power_limit_w": "w", _CLOCK: "mhz"}
_NOT_A_SETUP = re.compile(
    rf"\b({ROUND}|date|day|time|timestamp|notes?|comments?|remarks?|flags|errors?|failed"
    r"|completed|temp\w*|util\w*|latency|ttft|tpot|itl|duration|elapsed|std\w*|peak|mean|avg"
    r"|average|median|p\d\d|used|measured|total|per|ms|s|throughput|speed)\b"
)
_LIMIT = re.compile(r"\b(limit|cap|tdp|tp)\b")  # never a mere consequence of the batch size
_log = logging.getLogger(__name__)


def name_runs(table: pd.DataFrame, stem: str, ours: bool) -> pd.DataFrame:
    """Give each row its run, named by what sets it apart."""
    named = (
        "run_id" in table and table["run_id"].notna().any() and (ours or not _ids_count_up(table))
    )
    table = table.assign(run_id=table["run_id"].ffill().fillna(stem) if named else stem)
    if _CLOCK in table and not ours:
        observed = [run for run, rows in table.groupby("run_id") if _clock_is_observed(rows)]
        table[_CLOCK] = table[_CLOCK].mask(table["run_id"].isin(observed))
    known = [column for column in (*_SETUP, *_SIZES, *_LENGTHS) if column in table]
    if not named:
        for column in known:
            table[column] = table[column].ffill()  # a merged cell is saved in its first row only
            if column in _LENGTHS and "batch" in table:
                table[column] = _for_one_sequence(table[column], table["batch"])
            _split(table, column, everywhere=column not in _SIZES)
    if not ours:
        facts = [name for name in ("meter", *names_with(Role.IMPLIED)) if name in table]
        # A run that has a name may cite a source for each round.
        _split_by_the_rest(table, known + [n for n in facts if not (named and n == "source")])
    if "round" in table and (
        table["round"].isna().any() or len(set(_loads(table, [*KEY, "round"]))) < len(table)
    ):
        del table["round"]  # it does not number the rounds, so their order does
    return table


def _clock_is_observed(run: pd.DataFrame) -> bool:
    """A clock that was set holds while the load, or the power limit, changes; or else it differs
    far more between two rows than those of rounds would.
    """
    keys = [name for name in (*KEY, *_SETUP, *_SIZES, *_LENGTHS) if name in run and name != _CLOCK]
    clocks = run.groupby(keys, dropna=False)[_CLOCK]
    if (clocks.max() > _CLOCKS_OF_ROUNDS * clocks.min()).any():
        return False
    loads = _loads(run, ("batch", "rate_per_s", "power_limit_w"))
    return len(set(loads)) > 1 and not _holds_across(_cells(run, _CLOCK), loads)


def _holds_across(cells: list[Any], loads: list[tuple[object, ...]]) -> bool:
    loads_of = Counter(cell for cell, _ in set(zip(cells, loads, strict=True)))
    return sum(loads_of[cell] > 1 for cell in cells) >= 0.75 * len(cells)


def _split_by_the_rest(table: pd.DataFrame, known: list[str]) -> None:
    """Titles, other columns and second headers count where rows would otherwise be rounds."""
    if _titled(table):
        _split(table, TITLE)
    for column in (*known, *(str(name) for name in table if str(name).startswith(UNKNOWN))):
        differs = _LIMIT.search(" ".join(words(column))) or _differs(table, column)
        if differs and (column in known or _is_setup(table, column)):
            _split(table, column)
    columns = [str(name) for name in table if str(name).startswith(UNKNOWN)]
    columns = [column for column in columns if not _is_measurement(column)]
    for column in () if _titles_are_rounds(table) else (TITLE, SECTION):
        if differs := _differs(table, column):
            _split(table, column)
        columns += [column] if differs or column == TITLE else []
    _record_setups(table, columns)


def _record_setups(table: pd.DataFrame, columns: list[str]) -> None:
    """These columns are dropped, so what tells the runs apart in them goes into `setup`."""
    runs, facts = _cells(table, "run_id"), {}
    for column in columns:
        cells = _cells(table, column)
        if len(set(cells)) > 1 and len(set(zip(runs, cells, strict=True))) == len(set(runs)):
            facts["_".join(words(column)) or "column"] = cells
    if facts:
        stated = _cells(table, "setup") if "setup" in table else [None] * len(table)
        table["setup"] = [
            setup_cell({**facts_in(cell or ""), **dict(zip(facts, own, strict=True))})
            for cell, *own in zip(stated, *facts.values(), strict=True)
        ]


def _ids_count_up(table: pd.DataFrame) -> bool:
    """Does `run_id` only number the rows of a sweep?"""
    ids = table["run_id"].astype(str)
    several = "batch" in table and table["batch"].nunique() > 1
    return several and ids.is_unique and all(map(COUNTER.fullmatch, ids))


def _titled(table: pd.DataFrame) -> bool:
    """Does each of several tables have a header and a title of its own?"""
    own = table[TITLE].nunique() > 1 and all(table[TITLE]) and all(table[OWN_HEADER])
    return own and not _titles_are_rounds(table)


def _titles_are_rounds(table: pd.DataFrame) -> bool:
    return all(re.fullmatch(rf"(?i){ROUND}\W*\d+\W*", title) for title in set(table[TITLE]))


def _for_one_sequence(lengths: "pd.Series[float]", batch: "pd.Series[float]") -> "pd.Series[float]":
    """Token counts that grow with the batch are its totals."""
    each = lengths / batch
    whole = each.notna().equals(lengths.notna()) and not (each % 1).any()
    return each if whole and each.nunique() < lengths.nunique() else lengths


def _cells(table: pd.DataFrame, column: str) -> list[Any]:
    return [cell if cell == cell else None for cell in table[column].tolist()]  # NaN is not itself


def _loads(table: pd.DataFrame, key: Sequence[str] = KEY) -> list[tuple[object, ...]]:
    """Rows with equal loads would be rounds."""
    return list(zip(*(_cells(table, column) for column in key if column in table), strict=True))


def _differs(table: pd.DataFrame, column: str) -> bool:
    """Do rows that would be rounds of one load differ in this column?"""
    if len(set(cells := _cells(table, column))) < 2:
        return False
    # A setting may be left empty where it is off, and one of our columns where it is not known.
    rows = zip(_loads(table), cells, strict=True)
    found = {row for row in rows if row[1] is not None or column.startswith(UNKNOWN)}
    return len(found) > len({load for load, _ in found})


def _is_measurement(column: str) -> bool:
    """By its name. A counter of rounds and a remark count as one."""
    name = " ".join(words(column))
    counts_rounds = re.search(rf"\b{ROUND}\b", name)
    return bool(counts_rounds or (_NOT_A_SETUP.search(name) and not _LIMIT.search(name)))


def _is_setup(table: pd.DataFrame, column: str) -> bool:
    """A setting stays the same while the batch changes. A measurement or a counter does not."""
    name, cells = " ".join(words(column)), _cells(table, column)
    if _is_measurement(column):
        return False
    loads = _loads(table, ("batch", "rate_per_s"))
    if SETTING.search(name) or _holds_across(cells, loads):
        return name not in ("", "n", "i", "no", "nr", "index", "id") or "1" not in cells
    if len(set(cells)) <= max(Counter(loads).values()):
        if not any(is_datum(str(cell)) for cell in set(cells)):
            return True
        _log.warning(
            "Rows with equal batch are averaged as repeats, though they differ in %r. "
            "If that is a setting, call the column `label` to keep them apart.",
            column.removeprefix(UNKNOWN),
        )
    return False


def _split(table: pd.DataFrame, column: str, everywhere: bool = False) -> None:
    """Add the column's value to the names of the runs in which it varies."""
    runs, cells = table["run_id"].tolist(), _cells(table, column)
    suffixes = {cell: _suffix(column, cell) for cell in dict.fromkeys(cells)}
    if len(suffixes) < 2:
        return
    if len(set(suffixes.values())) < len(suffixes):  # they differ only in their punctuation
        suffixes = {cell: f"{text}-{i}" for i, (cell, text) in enumerate(suffixes.items(), 1)}
    kinds = Counter(run for run, _ in set(zip(runs, cells, strict=True)))
    table["run_id"] = [
        run + suffixes[cell] if everywhere or kinds[run] > 1 else run
        for run, cell in zip(runs, cells, strict=True)
    ]


def _suffix(column: str, value: object) -> str:
    if not isinstance(value, str):
        unit = _UNITS.get(column, "")
        return "" if value is None else f"-{_SHORT.get(column, '')}{value:.10g}{unit}"
    text = f"{column} {value}" if column.startswith(UNKNOWN) and is_datum(value) else value
    return ("-" + re.sub(r"[^\w.+]+", "-", text).strip("-")[:80]).rstrip("-")

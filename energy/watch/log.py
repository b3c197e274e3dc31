"""Reading a table of a server's counters, with its power in a column or in a log of its own."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from energy.backend import Facts
from energy.errors import EnergyError
from energy.readers.cells import quoted, words
from energy.readers.files import SizeLimit, open_file
from energy.readers.logs.clock import Clock, RowError
from energy.readers.logs.columns import LogTable
from energy.readers.logs.formats import TABLE
from energy.readers.logs.generic import as_log, time_axis
from energy.readers.logs.options import LogOptions
from energy.readers.logs.read import read_log
from energy.readers.logs.rows import Rows, read_rows
from energy.readers.sheet import SURE, Sheet, find_sheet
from energy.settings import private
from energy.watch.lag import find_lag, joules_of
from energy.watch.samples import EXACT_COUNTERS, RESET, Record, Setup, samples_of

NEEDED = ("output_tokens", "prompt_tokens")
COLUMNS = (*NEEDED, "cached_tokens", "steps", "running", "kv_usage")
LIMIT = SizeLimit(
    "a table of counters", 400_000_000, "Keep every tenth row: the totals stay the same."
)
MOST_FALLS = 0.1  # of the rows in which a counter changes
OFTEN_S = 2.0
_WANTED = "It needs seconds, watts, output_tokens and prompt_tokens, with the tokens counting up."


def read_traffic(path: Path, power_path: Path | None, options: LogOptions) -> Record:
    own = replace(options, column=(), time_column=None, time_unit=None) if power_path else options
    with open_file(path, LIMIT, _score) as file:
        sheet = find_sheet(file, _score)
        if not sheet:
            raise EnergyError(f"{file.name} has no rows of numbers.", _WANTED)
        table, places = LogTable(sheet, TABLE, own), _places(sheet)
        if not table.time:
            raise EnergyError(f"{sheet.name} has no column of times.", _WANTED)
        if not power_path:
            table.counted([i for i in table.readings if sheet.cells(i)])
        rows = read_rows(table, list(places.values()))
    try:
        counters, clock = _counters(table, rows, places)
        power = read_log(power_path, options) if power_path else as_log(table, rows)
    except RowError as error:
        raise EnergyError(
            f"{sheet.at(rows.lines[error.row])}: {error.cause}", error.remedy
        ) from None
    time_s, traces = counters["time_s"].to_numpy(), [power.traces[name] for name in power.counted]
    if power.clock.kind != clock.kind or np.isnan(joules_of(traces, time_s)).all():
        raise EnergyError(
            f"The counters run from {clock.spell(time_s[0])} to {clock.spell(time_s[-1])}, and the "
            f"power from {power.clock.spell(power.start_s)} to {power.clock.spell(power.end_s)}.",
            "Give both files the same clock, and check --zone.",
        )
    changes_s = np.diff(traces[0].time_s[1:][np.diff(traces[0].watts) != 0])
    update_s = float(np.quantile(changes_s, 0.25)) if len(changes_s) else power.sensor.poll_s
    lag_s, skew_s = find_lag(traces, counters, update_s)
    notes = [*power.notes]
    if lag_s:
        way = "behind" if lag_s > 0 else "ahead of"
        notes.append(
            f"The power runs {abs(lag_s):.2g} s {way} the counters, and is aligned to them."
        )
    sampled = not power.intervals and 2 * skew_s > OFTEN_S
    flags = power.sensor.flags | ({"sampled_power"} if sampled else set())
    columns: Facts = {"meter": "log", "boundary": power.boundary}
    setup = Setup(columns, sorted(flags), " + ".join(power.power_columns), skew_s)
    samples = samples_of(counters, joules_of(traces, time_s, lag_s))
    numbers, models = pd.factorize(_models(table, rows)[counters.index])
    samples["setup"] = numbers
    samples.loc[samples["setup"].diff().abs() > 0, "gap"] = RESET
    setups = [replace(setup, columns=columns | {"model": name or None}) for name in models]
    return Record(samples, setups, notes)


def _score(names: Sequence[str]) -> int:
    return SURE * (words(NEEDED[0]) in map(words, names))


def _models(table: LogTable, rows: Rows) -> NDArray[np.object_]:
    """Each row's, if a column names it."""
    for index, labels in rows.labels.items():
        if words(table.names[index]) in (("model",), ("model", "name")):
            names = [name and private.model_name(name) for name in labels.names]
            return np.array(names, object)[labels.codes]
    return np.full(len(rows.lines), "", object)


def _places(sheet: Sheet) -> dict[str, int]:
    spoken = [words(name) for name in sheet.names]
    for name in COLUMNS:
        if spoken.count(words(name)) > 1:
            raise EnergyError(f"{sheet.name} has two columns {name}.", "Keep one server's.")
        if name in NEEDED and words(name) not in spoken:
            has = f"Its columns are {quoted(sheet.names)}." if sheet.names else "It has no header."
            raise EnergyError(f"{sheet.name} has no column {name}. {has}", _WANTED)
    return {name: spoken.index(words(name)) for name in COLUMNS if words(name) in spoken}


def _counters(table: LogTable, rows: Rows, places: dict[str, int]) -> tuple[pd.DataFrame, Clock]:
    """A row that lacks a counter is a missed scrape, and the next one has its tokens."""
    axis = time_axis(table, rows)
    order, time_s = axis.in_order(np.arange(len(rows.lines)), table.names[table.time[0]])
    found = pd.DataFrame({name: rows.values[i][order] for name, i in places.items()}, order)
    for name in found:
        if (wrong := found.index[found[name] < 0]).size:
            raise RowError(wrong[0], f"{name} is not a count.", "Correct it, or leave it empty.")
    found = found.dropna(axis=1, how="all").assign(time_s=time_s)
    exact = [name for name in EXACT_COUNTERS if name in found]
    found = found.dropna(subset=[n for n in (*exact, "cached_tokens") if n in found])
    if len(found := found.drop_duplicates(["time_s", *exact])) < 2 or NEEDED[0] not in found:
        raise EnergyError(f"{table.sheet.name} has no two rows with counts of tokens.", _WANTED)
    for name in exact:
        changes = found[name].diff()
        if (changes < 0).sum() > max(MOST_FALLS * (changes.abs() > 0).sum(), 2):
            raise RowError(
                found.index[changes < 0][0],
                f"{name} falls, as in {(changes < 0).sum():,} rows, so it is not a running total.",
                "Turn per-row counts into running totals, and give each server its own file.",
            )
    if (again := found.index[found["time_s"].duplicated()]).size > len(found) / 2:
        raise RowError(
            again[0], "its time repeats the previous row's.", "Give each server a file of its own."
        )
    found = found.drop_duplicates("time_s", keep="last")
    return found.assign(sequence_steps=found["output_tokens"]), axis.clock

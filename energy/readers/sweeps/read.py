"""Reading sweeps from a table: ours, one typed into a spreadsheet, or a benchmark program's."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd

from energy.errors import EnergyError
from energy.flags import join_flags, split_flags
from energy.power.checks import unit_doubt
from energy.power.trace import Floats
from energy.readers.cells import quoted, words
from energy.readers.files import File, SizeLimit, open_file, stem_of
from energy.readers.json_tables import is_json, read_records, sheet_of
from energy.readers.sheet import SURE, Sheet, find_sheet
from energy.readers.sweeps.figures import UNKNOWN, fault_of, read_section
from energy.readers.sweeps.headers import known_header
from energy.readers.sweeps.programs import BATCHED_BENCH, program_records
from energy.readers.sweeps.runs import OWN_HEADER, SECTION, TITLE, name_runs
from energy.readers.sweeps.sections import FIGURES, find_sections, score
from energy.results.columns import BY_NAME, KEY
from energy.results.rows import stated
from energy.results.stored import read_stored

MOST_BYTES, MOST_ROWS = 200_000_000, 200_000
# Every release has written these, and nobody types them all.
SIGNATURE = {*KEY, "tool_version", "repeats", "j_per_token_lo", "total_saving_pct", "flags"}

_NEEDS = (
    "A sweep needs a header with `batch`, and with `j_per_token` or `tokens_per_s` (and `power_w` "
    "for energy). For a power log, use `energy integrate`."
)
_TOO_LARGE = "Keep the runs that you need. " + _NEEDS
_log = logging.getLogger(__name__)


def read_table(path: Path) -> pd.DataFrame:
    """The table's rows under our column names, for `summarise`. `-` is standard input.

    What is doubtful but readable, such as a last line that was cut off, is logged as a warning.
    """
    with open_file(path, SizeLimit("a sweep", MOST_BYTES, _TOO_LARGE), score) as file:
        table = _read_results(file)
        if table is None:
            return _read_sheet(_find_sweep(file), stem_of(path))
    return _with_figures(table, file.name).reset_index(drop=True)


def _read_results(file: File) -> pd.DataFrame | None:
    """A results.csv as any release wrote it. One that was edited since is anyone's table."""
    if not set(file.head.splitlines()[0].replace('"', "").split(",")) >= SIGNATURE:
        return None
    file.check_lines(MOST_ROWS, _TOO_LARGE)
    try:
        stored = read_stored(file.path)
    except EnergyError:  # it was saved in another encoding
        return None
    records = [{name: row[name] for name in row if stated(row[name])} for row in stored.rows]
    cells = (cell for record in records for cell in record.items())
    if stored.faults or any(fault_of(name, value, ours=True) for name, value in cells):
        return None
    if not records or not all("run_id" in record for record in records):
        return None
    names = [name for name in stored.header if name in BY_NAME]
    return pd.DataFrame(records, range(2, len(records) + 2), names)


def _find_sweep(file: File) -> Sheet:
    found = program_records(file) or (read_records(file) if is_json(file.head) else None)
    if found is not None and len(found) > MOST_ROWS:
        raise EnergyError(f"{file.name} has more than {MOST_ROWS:,} records.", _TOO_LARGE)
    if found is None:
        file.check_lines(MOST_ROWS, _TOO_LARGE)
    sheet = find_sheet(file, score) if found is None else sheet_of(file.name, found)
    if sheet is None:
        raise EnergyError(f"{file.name} has no rows of numbers under a header.", _NEEDS)
    if score(sheet.names) < SURE:
        columns = {found.column for found in map(known_header, sheet.names) if found}
        lacking = "batch size" if columns & FIGURES else "speed or energy per token"
        has = f"Its columns are {quoted(sheet.names)}." if sheet.names else "It has no header."
        raise EnergyError(f"{file.name} has no column of {lacking}. {has}", _NEEDS)
    return sheet


def _read_sheet(sheet: Sheet, stem: str) -> pd.DataFrame:
    ours = set(sheet.names) >= SIGNATURE
    parts = []
    for number, section in enumerate(find_sections(sheet), 1):
        part = read_section(sheet, section, ours)
        part[SECTION], part[TITLE], part[OWN_HEADER] = number, section.title, section.own_header
        parts += [part] if section.rows else []
    table = _with_figures(pd.concat(parts) if parts else pd.DataFrame(), sheet.name, ours)
    if ("s", "tg", "t", "per", "s") in map(words, sheet.names):
        table = table.assign(**BATCHED_BENCH)
    table = name_runs(table, stem, ours)
    unknown = [str(name) for name in table if str(name).startswith(UNKNOWN)]
    unmetered = table.reindex(columns=["power_w", "j_per_token"]).isna().all(axis=1)
    for name in unknown:
        if {"power", "energy", "w", "j"} & {*words(name)} and table[name][unmetered].any():
            _log.warning(
                "Column %r is not read. If it is the mean power or the energy per token, call it "
                "like `Power (W)` or `mJ/token`, with its true unit.",
                name.removeprefix(UNKNOWN),
            )
    table = table.drop(columns=[*unknown, SECTION, TITLE, OWN_HEADER])
    return (table if ours else _with_unit_doubts(table, sheet)).reset_index(drop=True)


def _with_figures(table: pd.DataFrame, name: str, ours: bool = True) -> pd.DataFrame:
    """The rows that have a speed or an energy."""
    speed, power, energy = _figures(table)
    empty = np.isnan(speed) & np.isnan(energy)
    if empty.all():
        raise EnergyError(f"{name} has no row with a speed or an energy per token.", _NEEDS)
    if empty.any():
        line = table.index[empty][0]
        _log.warning("%s, line %d has no speed or energy, so it is left out.", name, line)
    ratio = energy * speed / np.where(power > 0, power, np.nan)
    if (abs(ratio - 1) > 0.2).any():
        worst = int(np.nanargmax(abs(np.log(ratio.clip(1e-9)))))
        doubt = EnergyError(
            f"{name}, line {table.index[worst]}: the J/token is {ratio[worst]:,.4g} times the "
            "power divided by the speed.",
            "Give each header its true unit, like `mJ/token` or `tok/s per user`. Energy without "
            "the idle power is `net_j_per_token`.",
        )
        if not ours and not 0.5 <= ratio[worst] <= 2:
            raise doubt
        _log.warning("%s It is taken as given. %s", doubt.cause, doubt.remedy)
    return table.drop(table.index[empty])


def _with_unit_doubts(table: pd.DataFrame, sheet: Sheet) -> pd.DataFrame:
    speed, power, energy = _figures(table)
    columns = table.reindex(columns=["n_devices", "boundary", "flags"])
    each_w = np.where(np.isnan(power), energy * speed, power) / columns["n_devices"].fillna(1)
    doubts = [
        unit_doubt(watts, boundary if isinstance(boundary, str) else None)
        for watts, boundary in zip(each_w, columns["boundary"], strict=True)
    ]
    if not any(doubts):
        return table
    line, first = next(pair for pair in zip(table.index, doubts, strict=True) if pair[1])
    _log.warning("%s: %s", sheet.at(line), first)
    flags = (
        split_flags(cell, doubt and "implausible_power")
        for cell, doubt in zip(columns["flags"], doubts, strict=True)
    )
    return table.assign(flags=list(map(join_flags, flags)))


def _figures(table: pd.DataFrame) -> Floats:
    return table.reindex(columns=["tokens_per_s", "power_w", "j_per_token"]).to_numpy(float).T

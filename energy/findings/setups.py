"""What tells runs apart. Rows that agree in all of it are replicates, and may be pooled.

`store/identity.py` says what a run's set-up is. Here its facts become columns, to be keys.
"""

import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from energy.errors import EnergyError, UsageError
from energy.findings.selection import Conditions, parse_conditions, select
from energy.flags import FLAGS, join_flags, split_flags
from energy.results.columns import NAMES, Role, names_with
from energy.results.recorded import facts_in
from energy.results.rows import Row, conform, known, stated
from energy.workloads import workload_of

Key = tuple[object, ...]  # None stands for what is not stated

ORIGIN = "origin"  # see `sources/origins.py`
# They are keys even where no run has them.
_USUAL_FACTS = ("engine_version", "model_revision", "prompts_sha256", "prompt_set", "window")
_TAKEN = {*NAMES, ORIGIN, "conditions", "first_batch", "previous_batch", "runs", "value", "ratio"}
_SHORTENED, _SHORT = ("model_revision", "prompts_sha256"), 12
# The order in which they are offered as the column to add. Any other comes after these.
_OFFERED_FIRST = (
    *("device", "n_devices", "model", "precision", "engine", "workload"),
    *("prompt_tokens", "new_tokens", "engine_options", "label", "boundary"),
)
CHOSEN = tuple(dict.fromkeys([*_OFFERED_FIRST, *names_with(Role.SETUP)]))
CONDITIONS = {name for name, flag in FLAGS.items() if flag.in_setup}
_LENGTHS = ("prompt_tokens", "new_tokens")
OF_THE_LENGTHS = ("slot_tokens", "asked_prompt_tokens", "asked_new_tokens")  # facts
SAME_LENGTH = 1.05  # a server's lengths are measured means


def with_setups(results: pd.DataFrame) -> pd.DataFrame:
    """The measured rows, with what else sets them apart: the facts in `setup`, `conditions`, and
    the sizes that their savings start from. Columns of the caller's own are kept.
    """
    own = results.reset_index(drop=True)
    table = conform(own)
    table = table.join(own.drop(columns=table.columns, errors="ignore"))
    facts = _facts_table(table["setup"].fillna(""))
    for name in facts.columns.intersection(table.columns):
        facts[name] = facts[name].where(facts[name].notna(), table.pop(name))
    table = table.join(facts)
    missing = [name for name in (*_USUAL_FACTS, ORIGIN) if name not in table]
    table = table.assign(**dict.fromkeys(missing, math.nan))
    table = table[
        [not {"predicted", "queued"} & split_flags(cell) for cell in table["flags"]]
    ].copy()
    sweep = table.groupby(["run_id", "workload", "boundary"], dropna=False, sort=False).ngroup()
    priced = table["batch"].where(table["j_per_token"] > 0).astype(float)
    table["first_batch"] = priced.groupby(sweep).transform("min")
    table["previous_batch"] = priced.dropna().sort_values().groupby(sweep).shift()
    flags = table["flags"].groupby(sweep).agg(";".join)
    table["conditions"] = sweep.map(flags.map(lambda c: join_flags(split_flags(c) & CONDITIONS)))
    served = table["workload"].map(lambda name: workload_of(name).served).astype(bool)
    if served.any():
        table.update(_usual_lengths(table[served], sweep[served]).astype("Int64"))
    return table


def _usual_lengths(table: pd.DataFrame, sweep: "pd.Series[int]") -> pd.DataFrame:
    """A server's lengths are measured. Replicates get one: what was asked for, if that is near,
    and under the user's own prompts the median of them all.
    """
    lengths = table[list(_LENGTHS)].astype(float)
    usual = lengths.groupby(sweep).transform("median")
    asked = table.reindex(columns=[f"asked_{name}" for name in _LENGTHS]).set_axis(_LENGTHS, axis=1)
    asked = asked.apply(pd.to_numeric, errors="coerce")
    usual = usual.mask((usual / asked).apply(np.log).abs() <= math.log(SAME_LENGTH), asked)
    alike = [table[name] for name in ("setup", *CHOSEN) if name not in _LENGTHS]
    natural = table["prompts_sha256"].notna()
    usual.loc[natural] = lengths.groupby(alike, dropna=False).transform("median")
    return usual.round()


def setup_keys(rows: Iterable[Row]) -> tuple[str, ...]:
    """All that replicates agree in, in the order in which it is offered as a key."""
    return *CHOSEN, *names_with(Role.IMPLIED), *fact_keys(rows), "conditions", ORIGIN


def fact_keys(rows: Iterable[Row]) -> tuple[str, ...]:
    found = {name for cell in {row["setup"] for row in rows} for name in _as_keys(cell)}
    return tuple(dict.fromkeys([*_USUAL_FACTS, *sorted(found)]))


def with_facts(rows: list[Row]) -> list[Row]:
    """For rows that have not been through `with_setups`."""
    unstated = dict.fromkeys(fact_keys(rows), math.nan)
    return [unstated | _as_keys(row["setup"]) | row for row in rows]


def _as_keys(cell: str) -> dict[str, float | str]:
    """The facts of a `setup` cell as numbers and texts, under names that no column has."""
    return {
        f"recorded_{name}" if name in _TAKEN else name: _plain(value)
        for name, value in facts_in(cell).items()
        if value is not None
    }


def _plain(value: Any) -> Any:
    is_number = type(value) in (int, float) and abs(value) < 2**53
    return value if is_number or isinstance(value, str) else json.dumps(value)


def _facts_table(cells: "pd.Series[str]") -> pd.DataFrame:
    different = cells.unique()
    facts = pd.DataFrame(map(_as_keys, different), different)
    for name in facts.select_dtypes(exclude="number"):
        whole = facts[name].map(str, na_action="ignore")
        short = whole.str[:_SHORT]
        facts[name] = short if name in _SHORTENED and short.nunique() == whole.nunique() else whole
    return facts.reindex(cells).set_axis(cells.index)


def chosen_rows(
    table: pd.DataFrame, where: Conditions, boundary: str | None, every_boundary: bool
) -> pd.DataFrame:
    """Each run at `boundary` if it has that one, and else at its main one."""
    if table.empty:
        raise EnergyError(
            "There is no measured row: each is a prediction, or the server queued its requests.",
            "`energy report` shows them.",
        )
    named = {name for name, _ in parse_conditions(table, where, "--where")}
    cells = table["boundary"].fillna("")
    if boundary and not (cells == boundary).any():
        raise UsageError(f"No run has the boundary {boundary!r}.", "Leave out --boundary.")
    if boundary or not (every_boundary or named & {"boundary", "meter"}):
        run = table.groupby(["run_id", "workload"], dropna=False, sort=False).ngroup()
        has_it = (cells == boundary).groupby(run).transform("any")
        table = table[cells == cells.groupby(run).transform("first").mask(has_it, boundary)]
    return select(table, where)


def key_of(row: Row, names: Iterable[str]) -> Key:
    return tuple(row[name] if stated(row[name]) else None for name in names)


def grouped(rows: Iterable[Row], names: Sequence[str]) -> dict[Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key_of(row, names)].append(row)
    return dict(groups)


def differ(rows: list[Row], name: str) -> bool:
    values = {key_of(row, [name])[0] for row in rows}
    if len(values) > 1 and name in _LENGTHS and all(_is_measured(row, name) for row in rows):
        lengths = [row[name] for row in rows]
        return bool(max(lengths) > SAME_LENGTH * min(lengths))
    return len(values) > 1


def _is_measured(row: Row, length: str) -> bool:
    return workload_of(row["workload"]).served and known(row[length])


def missing_keys(rows: list[Row], keys: Sequence[str], candidates: Sequence[str]) -> list[str]:
    """The columns to add to `keys`, so that no group is unlike in any of the candidates."""
    added: list[str] = []
    mixed = [group for group in grouped(rows, keys).values() if len(group) > 1]
    for name in candidates:
        if any(differ(group, name) for group in mixed):
            added.append(name)
            parts = (part for group in mixed for part in grouped(group, [name]).values())
            mixed = [part for part in parts if len(part) > 1]
    return added

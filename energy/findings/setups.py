"""What tells runs apart. Rows that agree in all of it are replicates, and may be pooled."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import pandas as pd

from energy.errors import UsageError
from energy.findings.selection import Conditions, parse_conditions, select
from energy.flags import FLAGS, join_flags, split_flags
from energy.results.columns import Role, names_with
from energy.results.rows import Row, conform, known, stated
from energy.workloads import workload_of

Key = tuple[object, ...]  # None stands for what is not stated

# Only a run folder knows these, so a table that lacks them contradicts nothing.
RECORDED = (
    *("engine_version", "model_revision", "prompts_sha256", "prompt_set"),
    *("power_limit_w", "window"),
)
# The order in which they are offered as the column to add. Any other comes after these.
_OFFERED_FIRST = (
    *("device", "n_devices", "model", "precision", "engine", "workload"),
    *("prompt_tokens", "new_tokens", "engine_options", "label", "boundary"),
)
CHOSEN = tuple(dict.fromkeys([*_OFFERED_FIRST, *names_with(Role.SETUP)]))
SETUP = (*CHOSEN, *names_with(Role.IMPLIED), *RECORDED, "conditions")
_CONDITIONS = {name for name, flag in FLAGS.items() if flag.in_setup}
_LENGTHS = ("prompt_tokens", "new_tokens")
SAME_LENGTH = 1.05  # a server's lengths are measured means


def with_setups(results: pd.DataFrame) -> pd.DataFrame:
    """The measured rows, with what else sets them apart: `conditions`, and the sizes that their
    savings start from. Columns of the caller's own are kept.
    """
    own = results.reset_index(drop=True)
    table = conform(own)
    table = table.join(own.drop(columns=table.columns, errors="ignore"))
    table = table.assign(**{name: float("nan") for name in RECORDED if name not in table})
    table = table[["predicted" not in split_flags(cell) for cell in table["flags"]]].copy()
    sweep = table.groupby(["run_id", "workload", "boundary"], dropna=False, sort=False).ngroup()
    priced = table["batch"].where(table["j_per_token"] > 0).astype(float)
    table["first_batch"] = priced.groupby(sweep).transform("min")
    table["previous_batch"] = priced.dropna().sort_values().groupby(sweep).shift()
    flags = table["flags"].groupby(sweep).agg(";".join)
    table["conditions"] = sweep.map(flags.map(lambda c: join_flags(split_flags(c) & _CONDITIONS)))
    served = table["workload"].map(lambda name: workload_of(name).served).astype(bool)
    for name in _LENGTHS:
        usual = table[name].astype(float).groupby(sweep).transform("median").round()
        table[name] = table[name].mask(served, usual)
    return table


def chosen_rows(
    table: pd.DataFrame, where: Conditions, boundary: str | None, every_boundary: bool
) -> pd.DataFrame:
    """Each run at `boundary` if it has that one, and else at its main one."""
    named = {name for name, _ in parse_conditions(table, where, "--where")}
    cells = table["boundary"].fillna("")
    if boundary and not (cells == boundary).any():
        raise UsageError(f"None of these runs has the boundary {boundary!r}.", "Leave it out.")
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
    if name in RECORDED:
        values.discard(None)
    if len(values) > 1 and name in _LENGTHS and all(map(_has_measured_lengths, rows)):
        lengths = [row[name] for row in rows]
        prompts = {row.get("prompts_sha256") for row in rows}
        if len(prompts) == 1 and isinstance(digest := prompts.pop(), str) and digest != "none":
            return False  # answers to the same prompts have their natural lengths
        return bool(max(lengths) > SAME_LENGTH * min(lengths))
    return len(values) > 1


def _has_measured_lengths(row: Row) -> bool:
    return workload_of(row["workload"]).served and known(row["prompt_tokens"] + row["new_tokens"])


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

"""Runs sorted into the cells of a table, or the points of a figure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from energy.errors import EnergyError, UsageError
from energy.findings.pooling import SAVINGS, Estimate, difference_of, pooled, ratio_of, resolved
from energy.findings.selection import (
    Conditions,
    column_named,
    key_text,
    parse_conditions,
    select,
    some_of,
)
from energy.findings.setups import ORIGIN, differ, grouped, missing_keys, setup_keys
from energy.flags import join_flags
from energy.results.columns import LOADS, column_of
from energy.results.rows import Row, flags_of, known, rows_of
from energy.words import item, listed

Names = str | Sequence[str] | None  # "model,precision", or a list


@dataclass(frozen=True)
class Cell:
    keys: dict[str, Any]
    runs: list[Row]  # one row of each replicate
    estimate: Estimate
    baseline: list[Row] = field(default_factory=list)  # the runs of the cell that it is held to
    ratio: Estimate = field(default_factory=Estimate)
    difference: Estimate | None = None  # where the value is a saving: from the baseline's

    @property
    def is_baseline(self) -> bool:
        return self.baseline is self.runs

    @property
    def resolved(self) -> bool | None:
        if self.is_baseline:
            return None
        if self.difference:
            return resolved(self.runs, self.baseline, self.difference, level=0)
        return resolved(self.runs, self.baseline, self.ratio)


def columns_named(table: pd.DataFrame, names: Names, option: str) -> list[str]:
    words = [names] if isinstance(names, str) else names or []
    parts = [part for word in words for part in word.split(",") if part.strip()]
    return list(dict.fromkeys(column_named(table, part, option) for part in parts))


def figure_named(table: pd.DataFrame, name: str, option: str) -> str:
    name = column_named(table, name, option)
    if not pd.api.types.is_numeric_dtype(table[name]):
        raise UsageError(f"{option} cannot be {name}, which is text.", "Try j_per_token.")
    return name


def rows_with(table: pd.DataFrame, names: Sequence[str], option: str) -> list[Row]:
    """The rows that have a figure in each of these columns."""
    rows = rows_of(table, by_load=False)
    if kept := [row for row in rows if all(known(row[name]) for name in names)]:
        return kept
    raise EnergyError(
        f"None of these runs has {listed(names)}.",
        f"Choose another {option}, such as tokens_per_s.",
    )


def pooling_keys(rows: list[Row], value: str) -> tuple[str, ...]:
    """All that the rows of one cell must agree in. A saving is another quantity when it starts
    from another batch size.
    """
    return *setup_keys(rows), *LOADS, *filter(None, [column_of(value).against])


def require_alike(rows: list[Row], keys: Sequence[str], names: Sequence[str], axes: str) -> None:
    """Refuse groups that are unlike in any of `names`. `axes` names the options that part them."""
    if not (missing := missing_keys(rows, keys, names)):
        return
    name = missing[0]
    group = next(group for group in grouped(rows, keys).values() if differ(group, name))
    values = [key[0] for key in grouped(group, [name])]
    example = next(value for value in values if value is not None)
    example = example if isinstance(example, str) else key_text(example).replace(",", "")
    others = f", and in {listed(missing[1:])}" if missing[1:] else ""
    if name == ORIGIN:
        raise UsageError(
            f"Nothing says that {some_of(values, 6)} share a set-up, so they cannot be pooled.",
            f"Add {ORIGIN} to {axes}. If they are repeats of one experiment, put them in one "
            "table, with the same text in a column `setup`.",
        )
    raise UsageError(
        f"These runs differ in {name} ({some_of(values, 6)}){others}, so they cannot be pooled.",
        f"Add {','.join(missing)} to {axes}, or choose with --where, as in {name}={example}.",
    )


def cells_of(rows: list[Row], keys: Sequence[str], value: str) -> list[Cell]:
    """Numbers rise, and names keep the order in which they first came."""
    groups = grouped(rows, keys)
    ranks = [ranked([key[i] for key in groups]) for i in range(len(keys))]
    order = sorted(groups, key=lambda key: [rank[k] for rank, k in zip(ranks, key, strict=True)])
    return [
        Cell(dict(zip(keys, key, strict=True)), groups[key], pooled(groups[key], value))
        for key in order
    ]


def ranked(values: Sequence[Any]) -> dict[Any, int]:
    stated = list(dict.fromkeys(value for value in values if value is not None))
    if not any(isinstance(value, str) for value in stated):
        stated.sort()
    return {value: place for place, value in enumerate([*stated, None])}


def baseline_keys(table: pd.DataFrame, baseline: Conditions) -> dict[str, Any]:
    """The one value that each key of the baseline has in the table."""
    found = {}
    for (name, relation), values in parse_conditions(table, baseline, "--baseline").items():
        chosen = select(table, [name + relation + value for value in values], "--baseline")
        matches = [key[0] for key in grouped(rows_of(chosen.drop_duplicates(name)), [name])]
        if len(matches) > 1:
            raise UsageError(
                f"--baseline matches several values of {name}: {some_of(matches)}.", "Name one."
            )
        found[name] = matches[0]
    return found


def with_ratios(cells: list[Cell], baseline: dict[str, Any], value: str) -> list[Cell]:
    """Each cell over the one that has the baseline's values and is otherwise in the same place."""
    by_key = {tuple(cell.keys.values()): cell for cell in cells}
    held = []
    for cell in cells:
        base = by_key.get(tuple((cell.keys | baseline).values()))
        difference = Estimate() if value in SAVINGS else None
        if base is cell:
            ratio, difference = Estimate(1.0, 1.0, 1.0), difference and Estimate(0.0, 0.0, 0.0)
            cell = replace(cell, baseline=cell.runs, ratio=ratio)
        elif base:
            # A saving has no unit, so it compares between tokens and images too.
            if item(base.runs[0]["workload"]) == item(cell.runs[0]["workload"]):
                cell = replace(
                    cell, baseline=base.runs, ratio=ratio_of(cell.runs, base.runs, value)
                )
            if difference:
                cell = replace(cell, baseline=base.runs)
                difference = difference_of(cell.runs, base.runs, value)
        held.append(replace(cell, difference=difference))
    return held


def cells_table(cells: list[Cell], with_baseline: bool) -> pd.DataFrame:
    records = []
    for cell in cells:
        record = cell.keys | {"runs": len(cell.runs)}
        record |= zip(("value", "value_lo", "value_hi"), cell.estimate, strict=True)
        if with_baseline:
            record |= zip(("ratio", "ratio_lo", "ratio_hi"), cell.ratio, strict=True)
            record["resolved"] = cell.resolved
        if cell.difference:
            ends = ("difference", "difference_lo", "difference_hi")
            record |= zip(ends, cell.difference, strict=True)
        rest = {"boundary": cell.runs[0]["boundary"] or None}
        rest["flags"] = join_flags(flags_of(*cell.runs, *cell.baseline))
        records.append(record | rest | cell.keys)
    table = pd.DataFrame(records)
    whole = [n for n in cells[0].keys if any(type(cell.keys[n]) is int for cell in cells)]
    types = dict.fromkeys(whole, "Int64") | ({"resolved": "boolean"} if with_baseline else {})
    return table.astype(types)

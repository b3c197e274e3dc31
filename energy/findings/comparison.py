"""Several set-ups side by side: the row that stands for each, and the gaps between those."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from energy.findings.crossover import Crossover, crossovers, same_model
from energy.findings.gap import Gap, gap_between, row_at
from energy.findings.limits import Limit, Targets, fast_enough
from energy.findings.pooling import difference_of, replicates_of, resolved
from energy.results.rows import Row, known, measured, rows_of


@dataclass(frozen=True)
class SavingDifference:
    """Does the set-up change what batching saves? In percent, and a's less b's in points."""

    a: str
    b: str
    from_batch: int
    batch: int
    saving_a_pct: float
    saving_b_pct: float
    difference: float
    difference_lo: float
    difference_hi: float
    resolved: bool | None


@dataclass(frozen=True)
class Comparison:
    """Everything is keyed by the set-up's name. Each row is a mean of replicates."""

    sweeps: dict[str, list[Row]]
    chosen: dict[str, Row]  # none for a run that meets no target
    gaps: list[Gap]  # the first of those against each of the others
    crossings: dict[str, list[Crossover]]  # of the first sweep with each other of its model
    savings: dict[str, list[SavingDifference]]  # of the first with each other, by shared size
    targets: Targets
    limits: dict[str, Limit]  # `fast_enough`, where there are targets


def compare_runs(
    sweeps: Sequence[pd.DataFrame], at: Sequence[int | None], targets: Targets | None = None
) -> Comparison:
    """Each table is one sweep, under a name of its own. Targets take the place of `at`."""
    tables = {str(sweep["run_id"].iloc[0]): sweep for sweep in sweeps}
    every = {name: rows_of(table) for name, table in tables.items()}
    limits = {}
    if targets:
        found = {name: fast_enough(measured(rows), targets) for name, rows in every.items()}
        limits = {name: limit for name, (limit, _) in found.items()}
        chosen = {name: row for name, (_, row) in found.items() if row}
    else:
        chosen = {n: row_at(rows, size) for (n, rows), size in zip(every.items(), at, strict=True)}
    first, *others = every
    swept = {name for name, rows in every.items() if measured(rows, "batch", "j_per_token")[1:]}
    unlike = [
        n for n in others if not tables[first]["j_per_token"].equals(tables[n]["j_per_token"])
    ]
    crossings = {
        name: crossovers(tables[first], tables[name])
        for name in unlike
        if same_model(every[first][0], every[name][0]) and {first, name} <= swept
    }
    savings = {name: _saving_differences(every[first], every[name]) for name in unlike}
    rows = list(chosen.values())
    gaps = [gap_between(rows[0], other) for other in rows[1:]]
    return Comparison(every, chosen, gaps, crossings, savings, targets or {}, limits)


def _saving_differences(one: list[Row], other: list[Row]) -> list[SavingDifference]:
    """At each size that both have, if their savings start from the same one."""
    name, found = "total_saving_pct", []
    others = {row["batch"]: row for row in measured(other, "batch")}
    for a, b in ((row, others[row["batch"]]) for row in one if row["batch"] in others):
        if known(a[name] + b[name]) and a["first_batch"] == b["first_batch"] < a["batch"]:
            sides = replicates_of(a), replicates_of(b)
            points = difference_of(*sides, name)
            place = a["run_id"], b["run_id"], int(a["first_batch"]), int(a["batch"])
            figures = a[name], b[name], *points
            found.append(SavingDifference(*place, *figures, resolved(*sides, points, level=0)))
    return found

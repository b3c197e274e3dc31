"""Several sweeps side by side: the row that stands for each, and the gaps between those."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from energy.findings.crossover import Crossover, crossovers, same_model
from energy.findings.gap import Gap, gap_between, row_at
from energy.findings.limits import Limit, Targets, fast_enough
from energy.results.rows import Row, measured, rows_of


@dataclass(frozen=True)
class Comparison:
    """Everything is keyed by the run's name."""

    sweeps: dict[str, list[Row]]
    chosen: dict[str, Row]  # none for a run that meets no target
    gaps: list[Gap]  # the first of those against each of the others
    crossings: dict[str, list[Crossover]]  # of the first sweep with each other of its model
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
    crossings = {
        name: crossovers(tables[first], tables[name])
        for name in others
        if same_model(every[first][0], every[name][0])
        and {first, name} <= swept
        and not tables[first]["j_per_token"].equals(tables[name]["j_per_token"])
    }
    rows = list(chosen.values())
    gaps = [gap_between(rows[0], other) for other in rows[1:]]
    return Comparison(every, chosen, gaps, crossings, targets or {}, limits)

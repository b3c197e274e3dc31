"""Many runs as one table."""

import pandas as pd

from energy.errors import UsageError
from energy.findings import cells
from energy.findings.cells import Names
from energy.findings.selection import Conditions, parse_conditions
from energy.findings.setups import chosen_rows, missing_keys, with_setups
from energy.report.text.pivot import Tabulated
from energy.results.columns import LOADS
from energy.results.rows import known
from energy.sources.load import Source, open_sources
from energy.sources.origins import with_origins


def table(
    *sources: Source,
    rows: Names = None,
    columns: Names = None,
    value: str = "j_per_token",
    baseline: Conditions | None = None,
    where: Conditions | None = None,
    boundary: str | None = None,
) -> pd.DataFrame:
    """One row for each cell: its keys, `runs`, `value` with its interval and, with a baseline such
    as `precision=bf16`, `ratio` with its interval, and for a saving `difference` in points.
    Replicates are pooled, and nothing else is.
    """
    found = tabulate(sources, rows, columns, value, baseline or (), where or (), boundary)
    return cells.cells_table(found.cells, bool(found.baseline))


def tabulate(
    sources: tuple[Source, ...],
    rows: Names,
    columns: Names,
    value: str,
    baseline: Conditions,
    where: Conditions,
    boundary: str | None,
) -> Tabulated:
    """By default the load runs across, and whatever tells the runs apart runs down."""
    results = with_setups(with_origins(open_sources(sources)))
    down = cells.columns_named(results, rows, "--rows")
    across = cells.columns_named(results, columns, "--columns")
    value = cells.figure_named(results, value, "--value")
    if twice := set(down) & set(across):
        raise UsageError(f"{twice.pop()} is in both --rows and --columns.", "Leave one out.")
    held = [name for name, _ in parse_conditions(results, baseline, "--baseline")]
    results = chosen_rows(results, where, boundary, "boundary" in (*down, *across, *held))
    runs = cells.rows_with(results, [value], "--value")
    if columns is None:
        across = [n for n in LOADS if n not in down and any(known(run[n]) for run in runs)]
    if rows is None:
        down = missing_keys(runs, across, cells.pooling_keys(runs, value))
        down += [name for name in held if name not in (*down, *across)]
    keys = [*down, *across]
    if absent := [name for name in held if name not in keys]:
        raise UsageError(
            f"--baseline names {absent[0]}, which the table does not show.",
            f"Add {absent[0]} to --rows or --columns.",
        )
    cells.require_alike(runs, keys, cells.pooling_keys(runs, value), "--rows or --columns")
    found = cells.cells_of(runs, keys, value)
    base = cells.baseline_keys(results, baseline)
    left_out = results["run_id"].nunique() - len({run["run_id"] for run in runs})
    found = cells.with_ratios(found, base, value) if base else found
    return Tabulated(found, down, across, value, base, left_out)

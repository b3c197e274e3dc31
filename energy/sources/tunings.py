"""The trials in a SOURCE: a tune's, or those of runs that differ only in power limit or clock."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from energy.errors import EnergyError
from energy.findings.pooling import mean_row, ratio_of, replicates_of
from energy.findings.setups import (
    ORIGIN,
    chosen_rows,
    grouped,
    key_of,
    missing_keys,
    setup_keys,
    with_setups,
)
from energy.findings.tuning import CLOCK, LIMIT, MAX_SLOWDOWN_PCT, Trial, Tuning, speed_of
from energy.results.columns import DEVICE_SETTINGS
from energy.results.rows import Row, first_known, measured, rows_of, stated, table_of
from energy.results.sweeps import one_sweep
from energy.sources.load import one_run
from energy.sources.origins import with_origins
from energy.sources.runs import OpenedRun, runs_in
from energy.sources.shipped import series_of, shipped_series
from energy.tune.folder import holds_tune, read_plan, read_tuning

STOCK = "stock_limit_w"  # a fact of a published run, where its highest limit is above that
_FREE = {*DEVICE_SETTINGS, "power_limits_w", ORIGIN}


def find_tuning(
    source: str,
    runs: list[OpenedRun],
    run: str | None,
    boundary: str | None,
    workload: str | None,
    max_slowdown_pct: float | None,
) -> tuple[Tuning | None, list[OpenedRun]]:
    """With the runs behind it. `runs` are the source's; a shipped one brings its series."""
    if holds_tune(folder := Path(source).expanduser()):
        tuning = tuning_in(folder, max_slowdown_pct, boundary)
        one_sweep(table_of(tuning.starts), boundary, workload)  # refuses what it lacks
        return tuning, runs
    member = one_run(runs, source, run).name if run or not runs[1:] else None
    if not runs[0].path and (series := series_of(source)):
        runs = runs_in(shipped_series(series))
    if not (found := _tuning_among(runs, member, boundary, workload)):
        return None, runs
    rows = (*found.starts, *(trial.row for trial in found.trials))
    names = {one["run_id"] for row in rows for one in replicates_of(row)}
    pct = MAX_SLOWDOWN_PCT if max_slowdown_pct is None else max_slowdown_pct
    return replace(found, max_slowdown_pct=pct), [run for run in runs if run.name in names]


def tuning_in(
    folder: Path, max_slowdown_pct: float | None = None, boundary: str | None = None
) -> Tuning:
    """Of a tune's folder. For another slowdown than its own, no winner has been confirmed."""
    plan = read_plan(folder)
    tuning = read_tuning(folder, plan, boundary)
    if not tuning.starts:
        raise EnergyError(
            f"{folder} has no finished window yet.",
            "Repeat its `energy tune` command to continue it.",
        )
    if max_slowdown_pct in (None, plan.max_slowdown_pct):
        return tuning
    return replace(tuning, max_slowdown_pct=max_slowdown_pct, trusts_search=True)


def _tuning_among(
    runs: Sequence[OpenedRun], member: str | None, boundary: str | None, workload: str | None
) -> Tuning | None:
    """Of the set-up of the run named `member`, or else of the only one with several settings."""
    if len({key_of(run.rows[0], DEVICE_SETTINGS) for run in runs}) < 2:
        return None
    table = chosen_rows(with_setups(with_origins(runs)), (), boundary, False)
    rows = measured(rows_of(table, by_load=False), "batch", "j_per_token")
    rows = [row | {"speed": speed_of(row)} for row in rows if speed_of(row) > 0]
    own = [row for row in rows if member in (None, row["run_id"])]
    workload = workload or next((row["workload"] for row in own), None)
    rows = [row for row in rows if row["workload"] == workload]
    keys = missing_keys(rows, [], [key for key in setup_keys(rows) if key not in _FREE])
    setups = [
        setup
        for setup in grouped(rows, keys).values()
        if member in (None, *(row["run_id"] for row in setup))
        and len(grouped(setup, DEVICE_SETTINGS)) > 1
    ]
    if len(setups) != 1:
        return None
    replicates = grouped(setups[0], ["batch", *DEVICE_SETTINGS]).values()
    if any(len(grouped(same, [ORIGIN])) > 1 for same in replicates):
        return None  # nothing says that these are one set-up
    tuning = _against_start([mean_row(same) for same in replicates])
    return tuning if tuning.trials else None


def _against_start(rows: list[Row]) -> Tuning:
    """A run without a limit or a clock had its device's own."""
    stock = [row for row in rows if row[LIMIT] == row.get(STOCK)]
    top = max(stock or rows, key=lambda r: [first_known(r[n], math.inf) for n in (LIMIT, CLOCK)])
    starts = grouped(rows, DEVICE_SETTINGS)[key_of(top, DEVICE_SETTINGS)]
    trials = [
        Trial(row, start, ratio_of(*sides, "j_per_token"), ratio_of(*sides, "speed"))
        for start in starts
        for row in rows
        if row["batch"] == start["batch"] and row is not start
        for sides in [(replicates_of(row), replicates_of(start))]
    ]
    starts = sorted(starts, key=lambda row: row["batch"])
    is_stock = stock or not any(stated(top[name]) for name in DEVICE_SETTINGS)
    return Tuning(starts, trials, basis="stock" if is_stock else "highest")

"""Checks on a sweep's rows and rounds, each of which raises one flag."""

import math

import numpy as np
import pandas as pd
import scipy  # its parts load on first use, so that a small report starts quickly

from energy.results.roofs import roofs_exceeded
from energy.results.rows import Row, flags_of, known, rows_of, sweep_key, table_of, with_flags

DRIFT = 0.02  # the least change from first to last round that is worth a flag
ABOVE_IDLE = 1.03  # a device that does the work draws at least this much more than at rest


def relative_width_pct(results: pd.DataFrame) -> "pd.Series[float]":
    """Half the J/token interval, in percent of the figure."""
    return 100 * (results["j_per_token_hi"] / results["j_per_token"] - 1)


def rounds_needed(results: pd.DataFrame, tolerance_pct: float) -> int | None:
    """How many more rounds would bring every interval within tolerance, at the spread seen."""
    repeats = results["repeats"].to_numpy(dtype=float)
    width = relative_width_pct(results).to_numpy()
    spread = width * np.sqrt(repeats) / scipy.special.stdtrit(repeats - 1, 0.975)
    if np.isnan(spread).all():
        return None
    worst = int(np.nanargmax(spread))
    total = max(int(repeats[worst]), int((1.96 * spread[worst] / tolerance_pct) ** 2))
    while (
        scipy.special.stdtrit(total - 1, 0.975) * spread[worst] / math.sqrt(total) > tolerance_pct
    ):
        total += 1
    return total - int(repeats[worst])


def flag_results(results: pd.DataFrame, rounds: pd.DataFrame, tolerance_pct: float) -> pd.DataFrame:
    """Add the flags that need a run's rounds and tolerance, and then those of `flag_rows`."""
    if results.empty:
        return results
    noisy, drift = relative_width_pct(results) > tolerance_pct, _drifts(rounds)
    rows = zip(rows_of(results, by_load=False), noisy, strict=True)
    return table_of(flag_rows([with_flags(row, noisy=wide, drift=drift) for row, wide in rows]))


def flag_rows(rows: list[Row]) -> list[Row]:
    """Add the flags that results show by themselves, so that every way in gives the same.

    An earlier release, or another tool, may have missed one.
    """
    saw_work = {sweep_key(row) for row in rows if row["power_w"] > ABOVE_IDLE * row["idle_w"]}
    return [
        with_flags(
            row,
            above_roof=bool(roofs_exceeded(row)),
            wrong_device=known(row["power_w"] + row["idle_w"])
            and sweep_key(row) not in saw_work
            and "estimated" not in flags_of(row),
        )
        for row in rows
    ]


def _drifts(rounds: pd.DataFrame) -> bool:
    """Does speed or power trend from round to round, by more than chance and enough to matter?"""
    if "batch" not in rounds:
        return False  # under an arrival rate, the arrivals set both
    if "boundary" in rounds:
        rounds = rounds[rounds["boundary"] == rounds["boundary"].iloc[0]]
    return any(_trends(rounds, name) for name in ("tokens_per_s", "power_w") if name in rounds)


def _trends(rounds: pd.DataFrame, name: str) -> bool:
    """Fit one slope to all batch sizes, each about its own mean, and test it at the 1% level."""
    table = rounds[["batch", "round", name]].dropna().to_numpy(dtype=float)
    table = table[table[:, 2] > 0]
    sizes, group = np.unique(table[:, 0], return_inverse=True)
    x, y = (
        values - (np.bincount(group, values) / np.bincount(group))[group]
        for values in (table[:, 1], np.log(table[:, 2]))
    )
    freedom = len(table) - len(sizes) - 1
    if freedom < 1 or not x.any():
        return False
    slope = (x @ y) / (x @ x)
    error = math.sqrt(((y - slope * x) ** 2).sum() / freedom / (x @ x))
    change = abs(slope) * np.ptp(table[:, 1])
    return bool(change > DRIFT and abs(slope) > scipy.special.stdtrit(freedom, 0.995) * error)

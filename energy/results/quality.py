"""Checks on a sweep's rows and rounds, each of which raises one flag."""

import math
from itertools import pairwise

import numpy as np
import pandas as pd
import scipy  # its parts load on first use, so that a small report starts quickly

from energy.results.columns import BY_NAME, COLUMNS, INTERVAL_ENDS
from energy.results.roofs import roofs_exceeded
from energy.results.rows import (
    Row,
    flags_of,
    known,
    measured,
    rows_of,
    sweep_key,
    table_of,
    with_flags,
)

DRIFT = 0.02  # the least change from first to last round that is worth a flag
ABOVE_IDLE = 1.03  # a device that does the work draws at least this much more than at rest
MOSTLY_IDLE = 0.2  # of a request decoding, on average
# A server has queued if its achieved batch rose by less than this share of what was added, or if
# its peak is less than these shares of the batch.
LEAST_RISE, REACHED, REACHED_IF_BRIEF = 0.25, 0.85, 0.3
LONG_ANSWER = 16
_NO_SAVINGS = {
    f"{column.name}{end}": math.nan
    for column in COLUMNS
    for end in ("", *INTERVAL_ENDS)
    if column.against and f"{column.name}{end}" in BY_NAME
}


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
    served = sorted(measured(rows, "batch", "peak_batch"), key=lambda r: (sweep_key(r), r["batch"]))
    flat = {id(row) for a, row in pairwise(served) if is_not_raised(a, row)}
    flagged = []
    for row in rows:
        if id(row) in flat or _fell_short(row):  # what it saved is no saving of its batch size
            row = with_flags(row | _NO_SAVINGS, queued=True)
        # At a low rate, the work adds next to nothing to idle power.
        at_rest = sweep_key(row) not in saw_work and not _is_mostly_idle(row)
        metered = known(row["power_w"] + row["idle_w"]) and "estimated" not in flags_of(row)
        flagged.append(
            with_flags(row, above_roof=bool(roofs_exceeded(row)), wrong_device=metered and at_rest)
        )
    return flagged


def is_not_raised(before: Row, row: Row) -> bool:
    """Did the requests that were added to a server's load only wait?"""
    name = (
        "achieved_batch"
        if known(before["achieved_batch"] + row["achieved_batch"])
        else "peak_batch"
    )
    wanted = row["batch"] / before["batch"] - 1
    flat = (
        row[name] <= before[name] * (1 + LEAST_RISE * wanted) and row["peak_batch"] < row["batch"]
    )
    return bool(flat) and sweep_key(before) == sweep_key(row)


def _fell_short(row: Row) -> bool:
    """With short answers, many requests are in prefill at any time, and that is no queue."""
    brief = row["new_tokens"] < max(LONG_ANSWER, row["prompt_tokens"])
    return bool(row["peak_batch"] < (REACHED_IF_BRIEF if brief else REACHED) * row["batch"])


def _is_mostly_idle(row: Row) -> bool:
    return known(row["rate_per_s"]) and bool(row["achieved_batch"] < MOSTLY_IDLE)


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

"""From rounds to results: energy per token, the savings, and their 95% intervals."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import scipy  # its parts load on first use, so that a small report starts quickly

from energy.flags import join_flags
from energy.results.columns import BY_NAME, COLUMNS, INTERVAL_ENDS, WITH_INTERVAL, Column, Role
from energy.results.rows import (
    Row,
    first_known,
    flags_of,
    known,
    load_key,
    measured,
    row_of,
    rows_of,
    stated,
    sweep_key,
    table_of,
    with_flags,
)
from energy.workloads import workload_of

Rounds = Mapping[float, float]  # a value for each round, by its number

SHORTER_STEP = 0.02  # the least fall in a step's time that is worth a flag
FAR_SHORTER_STEP = 1.3  # so many times quicker, it is flagged whatever its interval

_ESTIMATED = [name for name in WITH_INTERVAL if BY_NAME[name].role is Role.DERIVED]
_WHOLE = [column.name for column in COLUMNS if column.type == "integer"]
_SCALES = {"marginal_j": "j_per_token"}  # what a figure that can be zero is rounded against


@dataclass(frozen=True)
class _Point:
    """One load. The mean of `energies`, in J/token, is the row's."""

    row: Row
    energies: Rounds
    speeds: Rounds
    given: Row | None  # the table's own row, if it had only one for this load


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """The results table for a table of rounds. A results table passes through unchanged."""
    return table_of(summarise_rows(rows_of(table, by_load=False)))


def summarise_rows(rounds: Iterable[Row]) -> list[Row]:
    """Rows with equal keys are rounds: in order, or as a `round` column numbers them."""
    sweeps: dict[object, dict[tuple[float, ...], list[Row]]] = defaultdict(dict)
    for row in rounds:
        sweeps[sweep_key(row)].setdefault(load_key(row), []).append(_complete(row.copy()))
    results = []
    for loads in sweeps.values():
        points = [_pool(loads[load]) for load in sorted(loads)]
        sized = [point for point in points if measured([point.row], "batch")]
        _add_savings([point for point in sized if point.energies])
        _flag_shorter_steps([point for point in sized if point.speeds])
        results += [_within_bounds(_with_given_intervals(point)) for point in points]
    return results


def ratios_by_round(rounds: list[Row], baseline: list[Row]) -> list[tuple[float, float]]:
    """Of energy per token and of speed at one load, each with half the width of its interval."""
    one, other = (_pool([_complete(row.copy()) for row in rows]) for rows in (rounds, baseline))
    return [_ratio(one.energies, other.energies), _ratio(one.speeds, other.speeds)]


def half_width(values: list[float]) -> float:
    """Half the width of Student's 95% interval for the mean; NaN for a single value."""
    if len(values) < 2:
        return math.nan
    error = np.std(values, ddof=1) / math.sqrt(len(values))
    return float(scipy.special.stdtrit(len(values) - 1, 0.975) * error)


def _complete(row: Row) -> Row:
    """Fill in whichever of speed, power and the energies follows from the others."""
    speed, power, energy = row["tokens_per_s"], row["power_w"], row["j_per_token"]
    if speed > 0 and known(power):
        row["j_per_token"] = first_known(energy, power / speed)
    elif speed > 0 and energy > 0:
        row["power_w"] = energy * speed
    elif power > 0 and energy > 0 and not known(speed):
        row["tokens_per_s"] = power / energy
    if workload_of(row["workload"]).whole_requests and not known(row["j_per_request"]):
        for end in ("", *INTERVAL_ENDS):
            row[f"j_per_request{end}"] = row[f"j_per_token{end}"] * row["new_tokens"]
    return row


def _pool(rows: list[Row]) -> _Point:
    numbered = {first_known(row.get("round", math.nan), i): row for i, row in enumerate(rows)}
    # A round that lacks its energy is left out whole, so that speed and energy describe one time.
    rounds = {n: row for n, row in numbered.items() if row["j_per_token"] > 0} or numbered
    pooled = row_of({"flags": join_flags(flags_of(*rows))})
    for column in COLUMNS:
        counted = rounds.values() if column.name in ("tokens_per_s", "power_w") else rows
        if column.role is not Role.DERIVED:
            pooled[column.name] = combined(column, [row[column.name] for row in counted])
    pooled["repeats"] = sum(first_known(row["repeats"], 1) for row in rounds.values())

    speeds = _column(rounds, "tokens_per_s")
    energies = _as_ratio_of_means(_column(rounds, "j_per_token"), speeds)
    speed = pooled["tokens_per_s"] or math.nan
    if energies:
        energy = fmean(energies.values())
        _set(pooled, "j_per_token", energy, half_width(list(energies.values())))
        net, given = energy - pooled["idle_w"] / speed, pooled["net_j_per_token"]
        pooled["net_j_per_token"] = first_known(*((net, given) if rows[1:] else (given, net)))
    if each := _column(rounds, "j_per_request"):
        rates = {n: rounds[n]["power_w"] / joules for n, joules in each.items()}
        values = list(_as_ratio_of_means(each, rates).values())
        _set(pooled, "j_per_request", fmean(values), half_width(values))
    # A server's speed includes queueing and prefill, so it gives no time between tokens.
    served = any(known(pooled[n]) for n in ("ttft_ms", "latency_s", "latency_p99_s", "peak_batch"))
    if workload_of(pooled["workload"]).decode_only and not served:
        pooled["ms_per_token"] = first_known(pooled["ms_per_token"], 1000 * pooled["batch"] / speed)
    pooled |= {name: round(pooled[name]) for name in _WHOLE if known(pooled[name])}
    return _Point(pooled, energies, speeds, None if rows[1:] else rows[0])


def combined(column: Column, cells: list[Any]) -> Any:
    values = list(filter(stated, cells)) or cells[:1]
    # The mean of equal values could differ from them in its last digit.
    alike = column.combine is fmean and len(set(values)) == 1
    return values[0] if alike or column.type == "string" else column.combine(values)


def _column(rounds: Mapping[float, Row], name: str) -> Rounds:
    return {number: row[name] for number, row in rounds.items() if row[name] > 0}


def _as_ratio_of_means(energies: Rounds, speeds: Rounds) -> Rounds:
    """Each round's energy, restated so that their mean is mean power ÷ mean speed.

    A plain mean of ratios would count a slow round's tokens more than a fast one's. This is the
    usual linearisation of a ratio estimator, so the values' spread gives its interval too.
    """
    if not energies:
        return {}
    energy = np.array(list(energies.values()), dtype=float)
    speed = np.array([speeds.get(number, math.nan) for number in energies], dtype=float)
    weights = speed / speed.mean() if (speed > 0).all() else np.ones(len(energies))
    mean = np.average(energy, weights=weights)
    return dict(zip(energies, (mean + weights * (energy - mean)).tolist(), strict=True))


def _add_savings(points: list[_Point]) -> None:
    if points:
        points[0].row["total_saving_pct"] = 0.0
    for before, point in pairwise(points):
        low, high = before.row["batch"], point.row["batch"]
        if low == high:
            continue
        was, now = before.row["j_per_token"], point.row["j_per_token"]
        for name, other in (("saving_pct", before), ("total_saving_pct", points[0])):
            ratio, half = _ratio(point.energies, other.energies)
            _set(point.row, name, 100 * (1 - ratio), 100 * half)
        point.row["saving_j_per_seq"] = (was - now) / (high - low)
        half = high * _half_width_of_difference(point.energies, before.energies, low / high)
        _set(point.row, "marginal_j", (high * now - low * was) / (high - low), half / (high - low))


def _flag_shorter_steps(points: list[_Point]) -> None:
    """More sequences are more work, so a quicker step means a change of kernels, or a fault."""
    for before, point in pairwise(points):
        changed = far = False
        for other in (before, points[0]):
            gain, half = _ratio(point.speeds, other.speeds)
            sizes = point.row["batch"] / other.row["batch"]
            changed |= gain - half > sizes and gain > sizes * (1 + SHORTER_STEP)
            far |= gain > sizes * FAR_SHORTER_STEP
        changed &= not workload_of(point.row["workload"]).served
        changed |= "kernel_change" in flags_of(point.row)  # a results table has no rounds to tell
        point.row.update(
            with_flags(point.row, kernel_change=changed, superlinear=far and not changed)
        )


def _ratio(above: Rounds, below: Rounds) -> tuple[float, float]:
    """The ratio of two means, and half the width of its interval."""
    base = fmean(below.values())
    ratio = fmean(above.values()) / base
    return ratio, _half_width_of_difference(above, below, ratio) / abs(base)


def _half_width_of_difference(one: Rounds, other: Rounds, factor: float) -> float:
    """For the mean of `one` less `factor` × the mean of `other`.

    Pairing by round removes what a round's windows share. Where the rounds differ, the pairs do not
    hold all that the means do, so Welch's interval for unpaired samples serves.
    """
    if one.keys() == other.keys():
        return half_width([value - factor * other[number] for number, value in one.items()])
    if min(len(one), len(other)) < 2:
        return math.nan
    counts = np.array([len(one), len(other)])
    spreads = [np.var(list(side.values()), ddof=1) for side in (one, other)]
    variances = np.array([1, factor**2]) * spreads / counts
    if not variances.any():
        return 0.0
    freedom = variances.sum() ** 2 / (variances**2 / (counts - 1)).sum()
    return float(scipy.special.stdtrit(freedom, 0.975) * math.sqrt(variances.sum()))


def _set(row: Row, name: str, value: float, half: float) -> None:
    row.update({name: value, f"{name}_lo": value - half, f"{name}_hi": value + half})


def _within_bounds(row: Row) -> Row:
    """No energy is below zero, and so no saving is above all of it."""
    for name in _ESTIMATED:
        row[f"{name}_lo"] = max(row[f"{name}_lo"], BY_NAME[name].least)
        row[f"{name}_hi"] = min(row[f"{name}_hi"], BY_NAME[name].most)
    return row


def _with_given_intervals(point: _Point) -> Row:
    """Keep the table's own intervals, unless dropped rows have changed what a figure compares."""
    row, given = point.row, point.given
    if given is None:
        return row
    for name in _ESTIMATED:
        low, value, high = given[f"{name}_lo"], given[name], given[f"{name}_hi"]
        slack = 0.5 if name.endswith("_pct") else 0.01 * row[_SCALES.get(name, name)]
        agrees = abs(value - row[name]) <= slack if known(value) else low <= row[name] <= high
        if agrees and known(low + high):
            row.update({name: first_known(value, row[name]), f"{name}_lo": low, f"{name}_hi": high})
    return row

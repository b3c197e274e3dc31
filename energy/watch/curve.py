"""Energy per token by the batch that the traffic brought about, and the time spent at each."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from energy.findings.curve import range_at
from energy.flags import join_flags
from energy.power.trace import Floats
from energy.results.quality import flag_rows
from energy.results.rows import Row, flags_of, row_of
from energy.results.savings import summarise_rows
from energy.watch.cost_model import LEAST_BINS, LEAST_SPREAD, WIDEST, CostModel, least_squares
from energy.watch.intervals import beside, in_groups
from energy.watch.samples import Mask

# Every size up to 8, then four for each doubling.
SIZES = np.unique([quarters * 2**power // 4 for power in range(15) for quarters in range(4, 8)])
NEAR = 0.12  # an interval counts toward a size's row if its batch is within this share of it
LEAST_INTERVALS = 3
MOST_PAUSES = 0.1  # of the samples between two busy ones
FULL_PACE, FINE_S, CROWD = 0.9, 2.5, 4


def batches_of(intervals: pd.DataFrame) -> Floats:
    """NaN where nothing ran, or the counters do not tell."""
    counted = intervals["sequence_steps"] / intervals["steps"].where(intervals["steps"] > 0)
    gauged = intervals[["was_running", "running"]].replace(0, math.nan).mean(axis=1)
    batch = counted.where(intervals["steps"].notna(), gauged)
    return batch.where(~(intervals["untimed_tokens"] > 0) & (batch > 0)).to_numpy(float)


def sizes_of(batches: Floats) -> Floats:
    nearest = SIZES[np.searchsorted(np.sqrt(SIZES[:-1] * SIZES[1:]), np.nan_to_num(batches))]
    return np.where(np.isnan(batches), np.nan, nearest)


def seconds_by_size(intervals: pd.DataFrame) -> dict[int, float]:
    """Size 0 is the time without a request."""
    working_s = intervals["seconds"] - intervals["waiting_s"]
    spent = working_s.groupby(sizes_of(batches_of(intervals))).sum()
    by_size = {int(size): float(s) for size, s in zip(spent.index, spent, strict=True) if s > 0}
    return {0: float(intervals["waiting_s"].sum())} | by_size


def curve_rows(intervals: pd.DataFrame, constant: Row, model: CostModel) -> list[Row]:
    """From the intervals in which the server never waited, as in a sweep's windows."""
    batches = batches_of(intervals)
    table = intervals.assign(size=sizes_of(batches), batch_seconds=batches * intervals["seconds"])
    busy = table[_busy(table) & (table["output_tokens"] > 0)]
    near = busy[(busy["batch_seconds"] / busy["seconds"] / busy["size"] - 1).abs() <= NEAR]
    rounds = [
        row_of(constant | _figures(sums) | {"batch": size, "round": number})
        for size, own in near.groupby("size")
        if len(own) >= LEAST_INTERVALS
        for number, sums in enumerate(in_groups(own).to_dict("records"))
    ]
    rows = flag_rows(summarise_rows(rounds))
    return sorted(rows + _predicted(rows, busy, constant, model), key=lambda row: row["batch"])


def _figures(sums: Mapping[Any, float]) -> Row:
    return {
        "achieved_batch": sums["batch_seconds"] / sums["seconds"],
        "tokens_per_s": sums["output_tokens"] / sums["seconds"],
        "power_w": sums["joules"] / sums["seconds"],
    }


def _busy(table: pd.DataFrame) -> Mask:
    """An interval can hide a pause. Where samples often find one, its pace must rule that out."""
    works, sizes = table["works"].to_numpy(bool), table["size"]
    began, ended = (table[name].to_numpy() > 0 for name in ("was_running", "running"))
    pauses = pd.Series(~ended, table.index).where(began & beside(table, ended, -1))
    unbroken = began & ended & (pauses.groupby(sizes).transform("mean") <= MOST_PAUSES)
    pace = table["steps"] / table["seconds"]
    at_pace = pace >= FULL_PACE * pace.groupby(sizes).transform("quantile", 0.9)
    at_pace &= (table["seconds"] <= FINE_S) | (sizes >= CROWD)  # so that some have no pause
    at_pace &= beside(table, works, 1) & beside(table, works, -1)
    return np.asarray(unbroken | (at_pace & (table["waiting_s"] == 0)), bool)


def _predicted(rows: list[Row], busy: pd.DataFrame, constant: Row, model: CostModel) -> list[Row]:
    """The powers of two that have no row, up to twice the largest that has.

    Idle power is paid by the second, so this takes a like fit of the time that the work took.
    """
    energy = model.fit
    if not (rows and energy and "steps" in model.terms) or len(busy) < 2 * LEAST_BINS:
        return []
    totals = busy[[*energy.names, "sequence_steps"]].sum()
    if not (totals > 0).all():
        return []
    busy = busy.fillna(0)
    time = least_squares(busy, energy.names, busy["seconds"].to_numpy(float))
    if time.spreads[0] < LEAST_SPREAD:
        return []
    predicted, have = [], {row["batch"] for row in rows}
    for size in (2**power for power in range(int(math.log2(rows[-1]["batch"])) + 2)):
        # The counters of one token: with the traffic's own prompts and contexts.
        token = (totals / totals["output_tokens"]).to_dict()
        token["steps"] = token["sequence_steps"] / size
        counts = np.array([token[name] for name in energy.names])
        wait = time.estimate(time.values @ counts, time.again @ counts)
        idle_j, idle_half_j = (constant["idle_w"] * s for s in (wait.value, wait.high - wait.value))
        found = energy.estimate(energy.values @ counts + idle_j, energy.again @ counts, idle_half_j)
        if size not in have and wait.low > 0 and found.low > (1 - WIDEST) * found.value > 0:
            doublings = min(abs(math.log2(size / other)) for other in have)
            width = math.hypot(found.high / found.value - 1, range_at(doublings))
            ends = {"": 1.0, "_lo": math.exp(-width), "_hi": math.exp(width)}
            figures = {f"j_per_token{end}": float(found.value * by) for end, by in ends.items()}
            flags = join_flags(flags_of(constant) | {"predicted"})
            predicted.append(row_of(constant | figures | {"batch": size, "flags": flags}))
    return predicted

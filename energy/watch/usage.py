"""All that a record of traffic tells: totals, their split, the cost model and the curve."""

import hashlib
import math
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pandas as pd

from energy.errors import EnergyError, UsageError
from energy.findings.cost import MONTH_S, Tariff
from energy.findings.pooling import Estimate
from energy.findings.selection import some_of
from energy.flags import FLAGS, join_flags
from energy.power.checks import unit_doubt
from energy.readers.logs.timestamps import UNIX_RANGE_S
from energy.results.quality import ABOVE_IDLE
from energy.results.recorded import facts_in, setup_cell
from energy.results.rows import Row, known, row_of, table_of, with_flags
from energy.watch.cost_model import CostModel, cost_model
from energy.watch.curve import curve_rows, seconds_by_size
from energy.watch.intervals import idle_power, intervals_of, without_overlaps
from energy.watch.samples import START, Record, Setup, gap_reason, thinned
from energy.words import figure
from energy.workloads import TRAFFIC

ROUNDINGS_PER_INTERVAL = 20  # counters must rise by this many times their error
MOSTLY_WORKING = 0.2  # below this share of the time, work adds too little power to be looked for
FEW_CHUNKS = 0.005

Gaps = dict[str, tuple[int, float]]  # by cause: how many, and their seconds


@dataclass(frozen=True)
class Totals:
    seconds: float
    joules: float
    output_tokens: float
    prompt_tokens: float  # NaN if they were not counted, as are the cached ones
    cached_tokens: float
    idle_j: float  # idle power over all the time; with the next two, it adds up to `joules`
    prompt_j: float
    output_j: float
    waiting_j: float  # the part of `idle_j` that was spent without a request; NaN if unknown

    @property
    def j_per_token(self) -> float:
        return self.joules / self.output_tokens if self.output_tokens > 0 else math.nan

    def bill(self, tariff: Tariff) -> dict[str, float]:
        """The month is a projection of the time that was watched."""
        month = tariff.amounts(self.joules * MONTH_S / self.seconds, "month")
        return month | tariff.amounts(1e6 * self.j_per_token, "m_tokens")


class Attributed(NamedTuple):
    requests: int
    median_j: float
    p95_j: float


@dataclass(frozen=True)
class Usage:
    """Of one set-up."""

    setup: Setup
    constant: Row  # the columns that its rows share
    intervals: pd.DataFrame
    totals: Totals
    idle_w: Estimate
    idle_is_given: bool
    model: CostModel
    rows: list[Row]
    seconds_by_size: dict[int, float]
    attributed: Attributed | None = None  # where requests were passed through


@dataclass(frozen=True)
class Findings:
    usages: list[Usage]  # the one that took most energy first
    totals: Totals
    gaps: Gaps
    notes: list[str]

    @property
    def rows(self) -> list[Row]:
        return [row.copy() for usage in self.usages for row in usage.rows]

    def of_run(self, run_id: str) -> "Findings":
        usages = {usage.constant["run_id"]: usage for usage in self.usages}
        if run_id not in usages:
            raise UsageError(
                f"This watch has no run {run_id!r}.", f"Choose from {some_of(usages)}."
            )
        return findings_of([usages[run_id]], self.gaps, self.notes)

    @property
    def described(self) -> pd.DataFrame:
        """The results, with a row of totals for each set-up that has none."""
        totals = (
            u.constant | {"j_per_token": u.totals.j_per_token} for u in self.usages if not u.rows
        )
        return table_of([*self.rows, *totals])


def analyse(record: Record, name: str, idle_w: float | None = None) -> Findings:
    intervals = intervals_of(record.samples, record.setups)
    if (stride := _stride(record, intervals)) > 1:
        intervals = intervals_of(thinned(record.samples, stride), record.setups)
    gaps = _gaps(record.samples)
    if intervals.empty:
        cause = max(gaps, key=lambda cause: gaps[cause][1], default="")
        raise EnergyError(
            f"All the time was left out, because {gap_reason(cause)}."
            if cause
            else "No time has been watched yet.",
            FLAGS[cause].remedy if cause in FLAGS else "Watch for longer.",
        )
    usages, numbers = [], intervals["setup"].unique()
    for number in numbers:
        own = intervals[intervals["setup"] == number].reset_index(drop=True)
        run_id = f"{name}-{number + 1}" if number else name
        # Set-ups may differ in their devices, so of several it serves only those that need it.
        rested = len(numbers) > 1 and known(idle_power(own, record.setups[number].skew_s).value)
        usage = _usage(own, record.setups[number], run_id, None if rested else idle_w)
        if len(joules := record.request_joules.get(number, ())):
            usage = replace(
                usage, attributed=Attributed(len(joules), *np.quantile(joules, [0.5, 0.95]))
            )
        usages.append(usage)
    return findings_of(usages, gaps, record.notes)


def findings_of(usages: list[Usage], gaps: Gaps, notes: list[str]) -> Findings:
    sums = pd.DataFrame([vars(usage.totals) for usage in usages]).sum(min_count=1)
    seconds = watched_s(pd.concat([usage.intervals[["end_s", "seconds"]] for usage in usages]))
    totals = Totals(**{str(name): value for name, value in sums.items()} | {"seconds": seconds})
    return Findings(sorted(usages, key=lambda usage: -usage.totals.joules), totals, gaps, notes)


def watched_s(intervals: pd.DataFrame) -> float:
    return float(without_overlaps(intervals)["seconds"].sum())


def _stride(record: Record, intervals: pd.DataFrame) -> int:
    """An interval must be longer than the sensor's delay, and than counters' rounding allows."""
    if intervals.empty:
        return 1
    rounding, skew_s = np.array([(one.rounding, one.skew_s) for one in record.setups]).T
    stride = round(2 * skew_s[intervals["setup"]].max() / intervals["seconds"].median())
    coarse = intervals.loc[
        intervals["works"] & (rounding[intervals["setup"]] > 0), "sequence_steps"
    ]
    if not coarse.sum() > 0:
        return int(stride)
    error = (record.samples["sequence_steps"] * rounding[record.samples["setup"]]).max()
    return int(max(stride, math.ceil(ROUNDINGS_PER_INTERVAL * error / coarse.mean())))


def _usage(intervals: pd.DataFrame, setup: Setup, name: str, given_w: float | None) -> Usage:
    sums = intervals.sum(min_count=1)
    seconds, joules, tokens = sums["seconds"], sums["joules"], sums["output_tokens"]
    if given_w is None:
        idle_w = idle_power(intervals, setup.skew_s)
    elif given_w > ABOVE_IDLE * (most_w := (intervals["joules"] / intervals["seconds"]).max()):
        raise UsageError(
            f"--idle-w is {figure(given_w)} W, and the power never passed {figure(most_w)} W.",
            "Give one server's idle power, as this meter reads it.",
        )
    else:
        idle_w = Estimate(given_w)
    model = cost_model(intervals, idle_w, setup)
    resting_w = min(np.nan_to_num(idle_w.value), joules / seconds)
    idle_j, prompt = resting_w * seconds, model.terms.get("computed_tokens")
    prompt_j = min(prompt.value * sums["computed_tokens"], joules - idle_j) if prompt else 0.0
    uncounted = sums["chunk_tokens"] > 0 and not sums["prompt_tokens"] > 0
    totals = Totals(
        watched_s(intervals),
        joules,
        round(tokens),
        math.nan if uncounted else sums["prompt_tokens"],
        sums["cached_tokens"],
        idle_j,
        prompt_j,
        max(joules - idle_j - prompt_j, 0.0),
        np.minimum(idle_w.value, resting_w) * sums["waiting_s"],
    )
    constant = with_flags(
        _constant(intervals, setup, name, idle_w),
        counted_by_chunks=sums["chunk_tokens"] > FEW_CHUNKS * tokens,
        **_doubts(intervals, setup, idle_w.value if given_w is None else math.nan),
    )
    rows = curve_rows(intervals, constant, model)
    by_size = seconds_by_size(intervals)
    return Usage(setup, constant, intervals, totals, idle_w, bool(given_w), model, rows, by_size)


def _constant(intervals: pd.DataFrame, setup: Setup, name: str, idle_w: Estimate) -> Row:
    """No two stretches of traffic are the same work, so each is a set-up of its own."""
    first = intervals.iloc[0]
    birth = f"{first['end_s']:.3f} {first['joules']:.3f} {setup.columns.get('model')}"
    dated = first["end_s"] > UNIX_RANGE_S[0]
    uid = hashlib.sha256((birth if dated else f"{birth} {intervals['joules'].sum():.0f}").encode())
    facts = {**facts_in(str(setup.columns.get("setup") or "")), "traffic": uid.hexdigest()[:16]}
    own = {
        "run_id": name,
        "run_uid": facts["traffic"],
        "setup": setup_cell(facts),
        "date": datetime.fromtimestamp(first["end_s"], UTC).date().isoformat() if dated else "",
        "workload": TRAFFIC.name,
        "flags": join_flags(setup.flags),
    }
    idle = {"idle_w": idle_w.value, "idle_w_lo": idle_w.low, "idle_w_hi": idle_w.high}
    return row_of(setup.columns | own | idle)


def _doubts(intervals: pd.DataFrame, setup: Setup, idle_w: float) -> dict[str, bool]:
    """The flags for energy that is not this server's."""
    if "estimated" in setup.flags:
        return {}
    working = intervals[intervals["waiting_s"] <= (1 - MOSTLY_WORKING) * intervals["seconds"]]
    watts = working["joules"].sum() / (working["seconds"].sum() or math.nan)
    boundary, devices = setup.columns.get("boundary"), float(setup.columns.get("n_devices") or 1)
    return {
        "wrong_device": len(working) >= 5 and bool(watts < ABOVE_IDLE * idle_w),
        "implausible_power": bool(unit_doubt(watts / devices, str(boundary or "") or None)),
    }


def _gaps(samples: pd.DataFrame) -> Gaps:
    causes, seconds = samples["gap"].astype(str), samples["time_s"].diff()
    gaps = pd.DataFrame({"seconds": seconds, "new": causes != causes.shift()})
    gaps = gaps[~causes.isin(["", START]) & (seconds > 0)]
    sums = gaps.groupby(causes).sum()
    return {str(c): (int(row["new"]), float(row["seconds"])) for c, row in sums.iterrows()}

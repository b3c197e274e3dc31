"""Means of replicate runs, and their ratios and differences. Each 95% interval is made here."""

import math
from collections.abc import Sequence
from statistics import fmean, variance
from typing import NamedTuple

import scipy  # its parts load on first use, so that a small report starts quickly

from energy.flags import join_flags
from energy.results.columns import COLUMNS, INTERVAL_ENDS, WITH_INTERVAL, Role, column_of
from energy.results.rows import Row, first_known, flags_of, known, sweep_key
from energy.results.savings import combined, half_width

SAVINGS = ("total_saving_pct", "saving_pct")
_REPLICATES = "replicates"  # the key under which a mean row keeps the rows behind it


class Estimate(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


class Uncertainty(NamedTuple):
    error: float  # the standard error
    freedom: float

    @property
    def margin(self) -> float:
        """Half the width of the 95% interval."""
        return self.bound(0.975)

    def bound(self, confidence: float) -> float:
        """How far off the estimate may be, on one side."""
        return float(self.error and scipy.special.stdtrit(self.freedom, confidence) * self.error)


class _Variance(NamedTuple):
    """One independent part of a variance."""

    size: float
    freedom: float


def pooled(runs: Sequence[Row], name: str) -> Estimate:
    """Several runs give the interval between them. One alone has only that over its rounds.

    A saving is that of the mean energies, so it is what a ratio to its batch size gives.
    """
    column = column_of(name)
    if len(runs) == 1:
        value, low, high = (runs[0].get(name + end, math.nan) for end in ("", *INTERVAL_ENDS))
        return Estimate(value, low, min(high, column.most))
    if name in SAVINGS:
        ratio, low, high = ratio_of(*_energies_behind(runs, name), "j_per_token")
        return Estimate(*(100 * (1 - share) for share in (ratio, high, low)))
    values = [run[name] for run in runs]
    mean, half = fmean(values), half_width(values)
    least = -math.inf if min(values) < 0 else column.least
    return Estimate(mean, max(mean - half, least), mean + half)


def ratio_of(runs: Sequence[Row], baseline: Sequence[Row], name: str) -> Estimate:
    """Welch's interval, in logarithms. A run that is on both sides is paired with itself."""
    above, below = (fmean(_values(side, name).values()) for side in (runs, baseline))
    if not (above > 0 and below > 0):
        return Estimate()
    ratio = above / below
    if name == "j_per_token" and len(runs) == len(baseline) == 1:
        if share := _own_share(runs[0], baseline[0]):
            return Estimate(ratio, share.low, share.high)
        if share := _own_share(baseline[0], runs[0]):
            return Estimate(ratio, 1 / share.high, 1 / (share.low or math.nan))
    factor = math.exp(min(uncertainty(runs, baseline, name, relative=True).margin, 100))
    return Estimate(ratio, ratio / factor, ratio * factor)


def difference_of(runs: Sequence[Row], baseline: Sequence[Row], name: str) -> Estimate:
    """Welch's interval. For two savings, it is in points."""
    value = pooled(runs, name).value - pooled(baseline, name).value
    margin = uncertainty(runs, baseline, name, relative=False).margin
    return Estimate(value, value - margin, value + margin)


def resolved(
    runs: Sequence[Row], baseline: Sequence[Row], found: Estimate, level: float = 1
) -> bool | None:
    """Does the interval leave out `level`, with evidence of how runs vary? None without one."""
    if not known(found.high) or found.low == found.high == level == 0:  # a saving's first size
        return None
    return not (found.low <= level <= found.high or one_run_each(runs, baseline))


def one_run_each(runs: Sequence[Row], baseline: Sequence[Row]) -> bool:
    """Two starts of one set-up differ by more than their rounds show."""
    return len(runs) == len(baseline) == 1 and runs[0]["run_id"] != baseline[0]["run_id"]


def uncertainty(
    runs: Sequence[Row], baseline: Sequence[Row], name: str, relative: bool
) -> Uncertainty:
    """Of the difference between two means or, if `relative`, between their logarithms."""
    if len(runs) > 1 and len(baseline) > 1:
        parts = _between_runs(*(_shares(side, name, relative) for side in (runs, baseline)))
    elif len(runs) > 1 or len(baseline) > 1:
        (alone,), several = sorted((runs, baseline), key=len)
        parts = _with_a_lone_run(
            _over_rounds(alone, name, relative), _shares(several, name, relative)
        )
    else:
        parts = [_over_rounds(run, name, relative) for run in (*runs, *baseline)]
    total = sum(part.size for part in parts)
    return Uncertainty(math.sqrt(total), _freedom(parts) if total > 0 else math.nan)


def mean_row(runs: Sequence[Row]) -> Row:
    """Replicates at one load as a row of results. `replicates_of` gives them back."""
    row = runs[0] | {_REPLICATES: tuple(runs)}
    if len(runs) == 1:
        return row
    for column in COLUMNS:
        if column.role is Role.PER_RUN and column.type == "string":
            alike = len({run[column.name] for run in runs}) == 1
            row[column.name] = row[column.name] if alike else ""
        elif column.type != "string":
            row[column.name] = combined(column, [run[column.name] for run in runs])
    for column in (column for column in COLUMNS if column.name in WITH_INTERVAL or column.against):
        # A saving is another quantity when it starts from another batch size.
        starts = {first_known(run.get(column.against, math.nan), 0) for run in runs}
        whole = len(starts) == 1 and all(known(run[column.name]) for run in runs)
        estimate = pooled(runs, column.name) if whole else Estimate()
        ends = ("", *INTERVAL_ENDS) if column.name in WITH_INTERVAL else ("",)
        row |= {column.name + end: value for end, value in zip(ends, estimate, strict=False)}
    return row | {"flags": join_flags(flags_of(*runs))}


def replicates_of(row: Row) -> Sequence[Row]:
    runs = row.get(_REPLICATES)
    return runs if isinstance(runs, tuple) else [row]


def _energies_behind(runs: Sequence[Row], name: str) -> tuple[list[Row], list[Row]]:
    """Each run's energy at this load, and at the one that its saving starts from."""
    now, before = [], []
    for run in runs:
        share = max(1 - run[name] / 100, 1e-12)
        start = first_known(run["j_per_token"] / share, 1)
        now.append({"run_id": run["run_id"], "j_per_token": start * share})
        before.append({"run_id": run["run_id"], "j_per_token": start})
    return now, before


def _values(runs: Sequence[Row], name: str) -> dict[str, float]:
    """By run. Savings are linearised, so that their mean is the saving of the mean energies."""
    if name not in SAVINGS:
        return {run["run_id"]: run[name] for run in runs}
    now, before = (_values(side, "j_per_token") for side in _energies_behind(runs, name))
    start = fmean(before.values())
    share = fmean(now.values()) / start
    return {run: 100 * (1 - share - (now[run] - share * before[run]) / start) for run in now}


def _shares(runs: Sequence[Row], name: str, relative: bool) -> dict[str, float]:
    """What each run adds to the mean."""
    values = _values(runs, name)
    total = sum(values.values()) if relative else len(values)
    return {run: value / total for run, value in values.items()}


def _freedom(parts: list[_Variance]) -> float:
    """Satterthwaite's rule is too cautious for two runs a side. Welch's own mends that, but is too
    bold where the sides have unequal counts.
    """
    parts = [part for part in parts if part.size]
    extra = 2 if len({part.freedom for part in parts}) == 1 else 0
    total = sum(part.size for part in parts)
    freedom = total**2 / sum(part.size**2 / (part.freedom + extra) for part in parts) - extra
    return min(freedom, sum(part.freedom for part in parts))


def _between_runs(one: dict[str, float], other: dict[str, float]) -> list[_Variance]:
    differences = [one[run] - other[run] for run in one if run in other]
    paired = len(differences) if len(differences) > 1 else 0
    parts = [
        _Variance((len(side) - paired) * variance(side.values()), len(side) - 1)
        for side in (one, other)
    ]
    return [*parts, _Variance(paired * variance(differences), paired - 1)] if paired else parts


def _with_a_lone_run(own: _Variance, several: dict[str, float]) -> list[_Variance]:
    """Its rounds do not show how runs vary, so it is taken to vary at least as the others do."""
    size = len(several)
    spread = size**2 * variance(several.values())
    if own.size > spread:
        return [own, _Variance(spread / size, size - 1)]
    return [_Variance(spread * (1 + 1 / size), size - 1)]


def _over_rounds(run: Row, name: str, relative: bool) -> _Variance:
    """From the end that is never clipped: the upper one of an energy, the lower one of a saving."""
    freedom = run["repeats"] - 1 if run["repeats"] > 1 else 1000  # a table's own interval
    half = abs(run.get(f"{name}_{'lo' if name in SAVINGS else 'hi'}", math.nan) - run[name])
    error = half / (run[name] if relative else 1) / scipy.special.stdtrit(freedom, 0.975)
    return _Variance(error**2, freedom)


def _own_share(row: Row, baseline: Row) -> Estimate | None:
    """Within a run, a saving's interval is paired by round, and is what `report` shows."""
    for name in SAVINGS if sweep_key(row) == sweep_key(baseline) else ():
        saving = pooled([row], name)
        if baseline["batch"] == row.get(column_of(name).against) and known(saving.high):
            return Estimate(*(1 - end / 100 for end in (saving.value, saving.high, saving.low)))
    return None

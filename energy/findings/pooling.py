"""Means of replicate runs, and ratios of such means, with 95% intervals."""

import math
from statistics import fmean, variance
from typing import NamedTuple

import scipy  # its parts load on first use, so that a small report starts quickly

from energy.results.columns import column_of
from energy.results.rows import Row, known
from energy.results.savings import half_width


class Estimate(NamedTuple):
    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


class _Variance(NamedTuple):
    """One independent part of a ratio's relative variance."""

    size: float
    freedom: float


def pooled(runs: list[Row], name: str) -> Estimate:
    """Several runs give the interval between them. One alone has only that over its rounds."""
    if len(runs) == 1:
        return Estimate(*(runs[0].get(name + end, math.nan) for end in ("", "_lo", "_hi")))
    values = [run[name] for run in runs]
    mean, half = fmean(values), half_width(values)
    least = -math.inf if min(values) < 0 else column_of(name).least
    return Estimate(mean, max(mean - half, least), mean + half)


def ratio_of(runs: list[Row], baseline: list[Row], name: str) -> Estimate:
    """Welch's interval, in logarithms. A run that is on both sides is paired with itself."""
    above, below = (fmean(run[name] for run in side) for side in (runs, baseline))
    if not (above > 0 and below > 0):
        return Estimate()
    ratio = above / below
    if len(runs) > 1 and len(baseline) > 1:
        parts = _between_runs(_shares(runs, name), _shares(baseline, name))
    elif len(runs) > 1 or len(baseline) > 1:
        (alone,), several = sorted((runs, baseline), key=len)
        parts = _with_a_lone_run(alone, several, name)
    elif saving := _own_saving(runs[0], baseline[0], name):
        return Estimate(ratio, max(1 - saving.high / 100, 0), 1 - saving.low / 100)
    else:
        parts = [_over_rounds(run, name) for run in (*runs, *baseline)]
    total = sum(part.size for part in parts)
    if not total > 0:
        return Estimate(ratio, ratio + total, ratio + total)
    factor = math.exp(min(scipy.special.stdtrit(_freedom(parts), 0.975) * math.sqrt(total), 100))
    return Estimate(ratio, ratio / factor, ratio * factor)


def _freedom(parts: list[_Variance]) -> float:
    """Satterthwaite's rule is too cautious for two runs a side. Welch's own mends that, but is too
    bold where the sides have unequal counts.
    """
    parts = [part for part in parts if part.size]
    extra = 2 if len({part.freedom for part in parts}) == 1 else 0
    total = sum(part.size for part in parts)
    freedom = total**2 / sum(part.size**2 / (part.freedom + extra) for part in parts) - extra
    return min(freedom, sum(part.freedom for part in parts))


def _shares(runs: list[Row], name: str) -> dict[str, float]:
    total = sum(run[name] for run in runs)
    return {run["run_id"]: run[name] / total for run in runs}


def _between_runs(one: dict[str, float], other: dict[str, float]) -> list[_Variance]:
    differences = [one[run] - other[run] for run in one if run in other]
    paired = len(differences) if len(differences) > 1 else 0
    parts = [
        _Variance((len(side) - paired) * variance(side.values()), len(side) - 1)
        for side in (one, other)
    ]
    return [*parts, _Variance(paired * variance(differences), paired - 1)] if paired else parts


def _with_a_lone_run(alone: Row, several: list[Row], name: str) -> list[_Variance]:
    """Its rounds do not show how runs vary, so it is taken to vary at least as the others do."""
    size = len(several)
    spread = size**2 * variance(_shares(several, name).values())
    own = _over_rounds(alone, name)
    if own.size > spread:
        return [own, _Variance(spread / size, size - 1)]
    return [_Variance(spread * (1 + 1 / size), size - 1)]


def _over_rounds(run: Row, name: str) -> _Variance:
    """From the upper end, because the lower one may have been clipped at zero."""
    freedom = run["repeats"] - 1 if run["repeats"] > 1 else 1000  # a table's own interval
    error = (run.get(f"{name}_hi", math.nan) / run[name] - 1) / scipy.special.stdtrit(
        freedom, 0.975
    )
    return _Variance(error**2, freedom)


def _own_saving(row: Row, baseline: Row, name: str) -> Estimate | None:
    """Within a run, the saving's interval is paired by round, and is what `report` shows."""
    same_sweep = all(row[key] == baseline[key] for key in ("run_id", "workload", "boundary"))
    if name == "j_per_token" and same_sweep and baseline["batch"] == row["first_batch"]:
        saving = pooled([row], "total_saving_pct")
        return saving if known(saving.high) else None
    return None

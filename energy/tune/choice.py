"""What a tune measures next: limits first, then clocks, then the winners against the start."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

from energy.findings.tuning import CLOCK, LEAST_SAVING_PCT, LIMIT, Trial, Tuning
from energy.results.rows import Row, first_known
from energy.sweep.hold import EXCEEDED
from energy.tune.folder import SEARCH, START, Plan, Planned, rounds_of
from energy.tune.search import LEAST_STEP, Curve, next_value

MOST_SETTINGS = 7  # besides the starting one
# Unless it promises this share of the energy, the last is kept for a winner that proves too slow.
LAST_GAIN = 0.015
MORE_CAUTION_PCT = 0.5  # off the slowdown aimed at, after each such winner
NEAR_MISS = 0.08  # of the slowdown allowed: one window that passes it by less may be noise


def next_try(
    folder: Path,
    plan: Plan,
    tuning: Tuning,
    limits_w: Sequence[float],
    clocks_mhz: Callable[[], Sequence[float]],
) -> Planned | None:
    """Clocks are asked for only if they are needed, since that resets them."""
    tried = plan.stage(SEARCH)[1:]
    draws = rounds_of(folder / START, "gpu")
    curves: dict[str, dict[int, Curve]] = {LIMIT: {}, CLOCK: {}}
    for start in tuning.starts:
        batch = int(start["batch"])
        if tuning.is_settled(start) or sum(batch in run.batches for run in tried) >= MOST_SETTINGS:
            continue
        trials, rounds = tuning.trials_at(start), draws.get(batch, [start])
        draw_w = fmean(row["power_w"] for row in rounds) / first_known(start["n_devices"], 1)
        curve = _limit_curve(start, trials, draw_w)
        if _limits_act(curve, draw_w, limits_w, tuning.max_slowdown_pct):
            curves[LIMIT][batch] = curve
        elif clocks := clocks_mhz():
            seen_mhz = max(row.get("clock_mhz") or clocks[-1] for row in rounds)
            curves[CLOCK][batch] = Curve(min(seen_mhz, clocks[-1]), _points(trials, CLOCK))
    aim_pct = max(tuning.max_slowdown_pct - MORE_CAUTION_PCT * plan.last_stage, 0)
    for name, by_batch in curves.items():
        had = [run.changes[name] for run in tried if name in run.changes]
        if not by_batch or len(had) >= MOST_SETTINGS:
            continue
        options = [v for v in (limits_w if name == LIMIT else clocks_mhz()) if v not in had]
        is_kept = len(had) == MOST_SETTINGS - 1 and plan.last_stage == SEARCH
        if value := next_value(options, list(by_batch.values()), aim_pct, is_kept * LAST_GAIN):
            batches = (b for b, curve in by_batch.items() if curve.is_open(value, aim_pct))
            return Planned(SEARCH, tuple(batches), {name: value})
    return None


def _limit_curve(start: Row, trials: Sequence[Trial], draw_w: float) -> Curve:
    """Limits begin to act at the draw, or above it where the mean stays under those tried."""
    points = _points(trials, LIMIT)
    shares = [speed * energy for speed, energy in points.values()]
    top_w = max([draw_w, *(limit_w / share for limit_w, share in zip(points, shares, strict=True))])
    return Curve(min(filter(lambda watts: watts > 0, (top_w, start[LIMIT]))), points)


def _limits_act(
    curve: Curve, draw_w: float, limits_w: Sequence[float], max_slowdown_pct: float
) -> bool:
    """Not once they have gone as low as they can, with half of the slowdown still unused."""
    lowest_w = min(curve.tried, default=curve.top)
    speed, energy = curve.tried.get(lowest_w, (1, 1))
    is_at_end = not limits_w or limits_w[0] > lowest_w - LEAST_STEP * curve.top
    is_ignored = speed * energy * draw_w > EXCEEDED * lowest_w
    is_slow = 100 * (1 - speed) > max_slowdown_pct / 2
    return bool(limits_w) and (is_slow or not (is_at_end or is_ignored))


def confirmation(plan: Plan, tuning: Tuning) -> list[Planned]:
    """The runs of the next stage: the start, and each winner at the batch sizes that it won."""
    won = defaultdict(list)
    most_pct = (1 + NEAR_MISS) * tuning.max_slowdown_pct
    lenient = replace(tuning, max_slowdown_pct=most_pct, trusts_search=True)
    for start in (start for start in tuning.starts if not tuning.is_settled(start)):
        best, near_miss = tuning.best(start), lenient.best(start)
        is_far_cheaper = near_miss.saving_pct.value > best.saving_pct.value + LEAST_SAVING_PCT
        for trial in (best, near_miss) if is_far_cheaper else (best,):
            if trial.changes and not trial.confirmed:
                won[tuple(trial.changes.items())].append(int(start["batch"]))
    stage, every = plan.last_stage + 1, sorted({b for batches in won.values() for b in batches})
    runs = [Planned(stage, tuple(batches), dict(changes)) for changes, batches in won.items()]
    return [Planned(stage, tuple(every)), *runs] if runs else []


def _points(trials: Sequence[Trial], name: str) -> dict[float, tuple[float, float]]:
    return {t.row[name]: (t.speed.value, t.energy.value) for t in trials if name in t.changes}

"""Fitting energy to a server's counters, and telling which terms its traffic resolves.

energy = idle W × seconds + a × steps + b × output tokens + c × computed prompt tokens
         + d × KV usage × steps
"""

import math
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import scipy  # its parts load on first use

from energy.findings.pooling import Estimate
from energy.power.trace import Floats
from energy.watch.samples import Setup

# By column of the intervals.
TERMS = {
    "steps": "j_per_step",
    "output_tokens": "j_per_output_token",
    "computed_tokens": "j_per_prompt_token",
    "kv_steps": "j_per_step_at_full_kv",
}
BIN_S = (2.0, 60.0)  # the least, and the most that a long record is given for its length alone
ENOUGH_BINS = 100
SKEWS_PER_BIN, LEAST_SKEW_S = 6, 0.15
LEAST_BINS = 12  # with work
BLOCKS, LEAST_BLOCK = 20, 3
WIDEST = 1 / 3  # half a resolved term's interval, as a share of it
STEADY = 0.1  # the relative spread of a batch that counts as steady
MOST_NEGATIVE = 0.1  # of the energy
LEAST_SPREAD = 0.03  # of a counter that the others do not explain; less may be a matter of timing


@dataclass(frozen=True)
class Fit:
    """A least-squares fit, and the same with each block of bins left out in turn."""

    names: list[str]
    values: Floats
    again: Floats  # a row for each block
    spreads: Floats  # the share of each column that the others do not explain

    def estimate(self, values: float, again: Floats, more: float = 0.0) -> Estimate:
        """The jackknife's 95% interval of something derived, widened by `more`."""
        blocks = len(again)
        error = math.sqrt((blocks - 1) * again.var())
        half = math.hypot(scipy.special.stdtrit(max(blocks - 2, 1), 0.975) * error, more)
        return Estimate(values, values - half, values + half)


@dataclass(frozen=True)
class CostModel:
    terms: dict[str, Estimate] = field(default_factory=dict)  # the resolved ones, by column
    unresolved: tuple[str, ...] = ()  # the other columns that were fitted
    why_none: str = ""  # if it has no term, as a clause
    # Median errors, fitted on the first half of the time and tested on the second
    held_out_pct: float = math.nan
    constant_watts_pct: float = math.nan
    constant_j_per_token_pct: float = math.nan
    bin_s: float = math.nan
    fit: Fit | None = None
    is_steady: bool = False  # the batch hardly varied, so steps and output tokens are one counter


def cost_model(intervals: pd.DataFrame, idle_w: Estimate, setup: Setup) -> CostModel:
    if not intervals["steps"].sum() > 0:
        return CostModel(why_none="there is no count of steps")
    steps, tokens = intervals[["steps", "output_tokens"]].dropna().to_numpy(float).T
    alike = steps @ tokens / (np.linalg.norm(steps) * np.linalg.norm(tokens) or math.nan)
    model = CostModel(why_none="idle power is not known")
    if not math.isnan(idle_w.value):
        model = _fitted(intervals, idle_w, setup)
    return replace(model, is_steady="steps" not in model.terms and alike**2 > 1 - STEADY**2)


def _fitted(intervals: pd.DataFrame, idle_w: Estimate, setup: Setup) -> CostModel:
    intervals = intervals[intervals["steps"].notna() & ~(intervals["untimed_tokens"] > 0)]
    unprompted = intervals["computed_tokens"].isna() | (intervals["chunk_tokens"] > 0)
    if unprompted.sum() > intervals["works"].sum() / 2:
        return CostModel(why_none="the prompts were not counted, and would inflate the other terms")
    intervals = intervals[~unprompted]
    bin_s = bin_seconds(intervals, setup)
    plain = _binned(intervals, bin_s, tapered=False)
    if len(plain) < LEAST_BINS:
        return CostModel(why_none=f"it needs {LEAST_BINS * bin_s:,.0f} s of work or more")
    bins, finer = (_binned(intervals, seconds, tapered=True) for seconds in (bin_s, bin_s / 2))
    names = [name for name in TERMS if bins[name].sum() > 0]
    fit, terms = _resolved(bins, finer, names, idle_w, setup.skew_s)
    if "kv_steps" in names and "kv_steps" not in terms:  # it then only blurs the other terms
        names.remove("kv_steps")
        fit, terms = _resolved(bins, finer, names, idle_w, setup.skew_s)
    errors = _held_out_pct(plain, names, idle_w.value)
    why_none = "" if terms else "the traffic cannot separate the terms"
    if terms and not errors[0] < errors[1]:
        terms, why_none = {}, "the fit predicts no better than constant watts"
    unresolved = tuple(name for name in names if name not in terms)
    return CostModel(terms, unresolved, why_none, *errors, bin_s, fit)


def bin_seconds(intervals: pd.DataFrame, setup: Setup) -> float:
    """Long bins make little of any error in timing, and short ones make much of a short record."""
    working = intervals.loc[intervals["works"], "seconds"]
    for_length = np.clip(working.sum() / ENOUGH_BINS, *BIN_S)
    usual_s = working.median() if len(working) else 1.0
    wanted = max(for_length, SKEWS_PER_BIN * setup.skew_s) / usual_s
    return float(usual_s * max(round(wanted), 1))


def least_squares(bins: pd.DataFrame, names: list[str], outcome: Floats) -> Fit:
    sizes = np.linalg.norm(bins[names].to_numpy(float), axis=0)
    columns = bins[names].to_numpy(float) / sizes
    blocks = np.array_split(np.arange(len(bins)), min(BLOCKS, len(bins) // LEAST_BLOCK))
    squares = np.array([columns[block].T @ columns[block] for block in blocks])
    products = np.array([columns[block].T @ outcome[block] for block in blocks])
    square = squares.sum(axis=0) + 1e-12 * np.eye(len(names))
    values = np.linalg.solve(square, products.sum(axis=0))
    again = np.linalg.solve(square - squares, (products.sum(axis=0) - products)[..., None])[..., 0]
    return Fit(names, values / sizes, again / sizes, np.diag(np.linalg.inv(square)) ** -0.5)


def _resolved(
    bins: pd.DataFrame, finer: pd.DataFrame, names: list[str], idle_w: Estimate, skew_s: float
) -> tuple[Fit, dict[str, Estimate]]:
    """An interval also allows for what no length of record averages out."""
    fit = least_squares(bins, names, _above_idle(bins, idle_w.value))
    idle_half_w = np.nan_to_num((idle_w.high - idle_w.low) / 2)
    errors_j = bins["seconds"] * idle_half_w, bins["rise_w"] * max(skew_s, LEAST_SKEW_S)
    errors = [least_squares(bins, names, joules.to_numpy(float)).values for joules in errors_j]
    # What a sensor's averaging does to a term at least triples in bins half as long.
    blurred = least_squares(finer, names, _above_idle(finer, idle_w.value))
    more = np.linalg.norm([*errors, (blurred.values - fit.values) / 2], axis=0)
    terms = {
        name: fit.estimate(fit.values[i], fit.again[:, i], more[i])
        for i, name in enumerate(names)
        if fit.spreads[i] >= LEAST_SPREAD
    }
    # A term far below zero shows that the form does not hold.
    negative_j = (-term.value * bins[name].sum() for name, term in terms.items() if term.high < 0)
    if sum(negative_j) > MOST_NEGATIVE * bins["joules"].sum():
        return fit, {}
    return fit, {name: t for name, t in terms.items() if t.low > (1 - WIDEST) * t.value > 0}


def _above_idle(bins: pd.DataFrame, idle_w: float) -> Floats:
    return (bins["joules"] - idle_w * bins["seconds"]).to_numpy(float)


def _held_out_pct(
    bins: pd.DataFrame, names: list[str], idle_w: float
) -> tuple[float, float, float]:
    """Of the fit, of constant watts and of constant J/token."""
    first, second = bins.iloc[: len(bins) // 2], bins.iloc[len(bins) // 2 :]
    values = scipy.optimize.nnls(first[names].to_numpy(float), _above_idle(first, idle_w))[0]
    predictions = [idle_w * second["seconds"] + second[names] @ values] + [
        second[name] * first["joules"].sum() / (first[name].sum() or math.nan)
        for name in ("seconds", "output_tokens")
    ]
    fit, watts, tokens = (100 * (one / second["joules"] - 1).abs().median() for one in predictions)
    return fit, watts, tokens


def _binned(intervals: pd.DataFrame, bin_s: float, tapered: bool) -> pd.DataFrame:
    """The sums of the bins that hold work, in order of time. The form holds for any such sum.

    Tapered bins overlap and fade at their edges, so a sensor's lag moves little across them.
    """
    table = intervals[["seconds", "joules", "end_s", "works", *TERMS]].astype(float).fillna(0)
    watts = table["joules"] / table["seconds"]
    table = table.assign(count=1.0, rise_w=(watts.shift(-1) - watts.shift()).fillna(0) / 2)
    place = np.arange(len(table)) / np.fmax(np.round(bin_s / table["seconds"].median()), 1)
    index, share = place.astype(int), place % 1 * tapered
    sums = table.mul(1 - share, axis=0).groupby(index).sum()
    if tapered:
        sums = sums.add(table.mul(share, axis=0).groupby(index + 1).sum(), fill_value=0)
    sums = sums[sums["works"] > 0]
    return sums.iloc[np.argsort(sums["end_s"] / sums["count"], kind="stable")]

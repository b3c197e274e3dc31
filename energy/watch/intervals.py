"""From samples to what happened between them: the work, the energy, and the time at rest."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from energy.findings.pooling import Estimate
from energy.power.trace import Floats
from energy.results.savings import half_width
from energy.watch.samples import COUNTERS, Mask, Setup

SETTLE_S = 2.0  # a device stays above its idle power for a moment after work
GROUPS = 10  # intervals that follow each other are not independent, so spreads are of groups
LONG_S = 600.0  # over this long, the answers in flight at the two ends hardly matter
# A sequence counts in a step for each piece of its prompt: of this many tokens usually, and of no
# fewer than the second even when it waits for other prompts.
USUAL_PIECE, LEAST_PIECE = 2048, 64


def intervals_of(samples: pd.DataFrame, setups: Sequence[Setup]) -> pd.DataFrame:
    """A row for each step from sample to sample that counts. `stretch` changes at each gap."""
    setup, running = samples["setup"].to_numpy(int), samples["running"].to_numpy(float)
    table = samples[["time_s", "joules", *COUNTERS]].astype(float).diff().iloc[1:]
    table = table.rename(columns={"time_s": "seconds"}).reset_index(drop=True)
    counts = (samples["gap"] == "").to_numpy()[1:] & (table["seconds"] > 0).to_numpy()
    kv_usage = samples["kv_usage"].to_numpy(float)
    table = table.assign(
        setup=setup[1:],
        stretch=np.cumsum(~counts | (setup[1:] != setup[:-1])),
        end_s=samples["time_s"].to_numpy(float)[1:],
        was_running=running[:-1],
        running=running[1:],
        kv_steps=table["steps"] * (kv_usage[:-1] + kv_usage[1:]) / 2,
        computed_tokens=table["prompt_tokens"] - table["cached_tokens"].fillna(0),
    )[counts].reset_index(drop=True)
    late = table[np.array([one.books_late for one in setups], bool)[table["setup"]]]
    for _, stretch in late.groupby("stretch"):
        table.loc[stretch.index, "output_tokens"] = _tokens_as_made(stretch)
    moved = table[["output_tokens", "prompt_tokens", "steps"]].max(axis=1) > 0
    ends = table[["was_running", "running"]]
    table["works"] = moved | (ends.max(axis=1) > 0)
    # A gauge is read at moments, and so many of them find no request as its share of the time.
    table["waiting_s"] = table["seconds"] * (ends == 0).mean(axis=1).where(table["works"], 1)
    return table


def _tokens_as_made(stretch: pd.DataFrame) -> Floats:
    """A server that books an answer at its end still counts the sequences in each step.

    Those give the timing, and the tokens booked between two moments without requests the number.
    """
    booked, live, prompts = (
        stretch[name].to_numpy(float)
        for name in ("output_tokens", "sequence_steps", "computed_tokens")
    )
    if not live.sum() > 0:
        return booked
    quiet = np.flatnonzero(np.r_[stretch["was_running"].iloc[0], stretch["running"]] == 0)
    whole = slice(quiet[0], quiet[-1]) if len(quiet) else slice(0)
    if 2 * live[whole].sum() < live.sum() and stretch["seconds"].sum() > LONG_S:
        whole = slice(None)
    tokens, sequences, prompt_tokens = (each[whole].sum() for each in (booked, live, prompts))
    if sequences - prompt_tokens / LEAST_PIECE > tokens:  # it books no answer that is broken off
        tokens = sequences - prompt_tokens / USUAL_PIECE
    made: Floats = live * (tokens / sequences if sequences > 0 else 1)
    return made


def without_overlaps(intervals: pd.DataFrame) -> pd.DataFrame:
    """Their `end_s` and `seconds`, cut so that time in which several servers ran counts once."""
    ordered = intervals[["end_s", "seconds"]].sort_values("end_s", ascending=False)
    starts_s = (ordered["end_s"] - ordered["seconds"]).cummin()
    ends_s = np.fmin(ordered["end_s"], starts_s.shift())
    cut = pd.DataFrame({"end_s": ends_s, "seconds": ends_s - starts_s})
    return cut[cut["seconds"] > 0]


def beside(intervals: pd.DataFrame, mask: Mask, shift: int) -> Mask:
    """The mask of the interval `shift` places earlier; false where a gap lies between."""
    joined = (intervals["stretch"].shift(shift) == intervals["stretch"]).to_numpy(bool)
    return np.roll(mask, shift) & joined


def idle_power(intervals: pd.DataFrame, skew_s: float) -> Estimate:
    """Measured where nothing ran. A fit to a busy server can put it anywhere, even below zero."""
    works, usual_s = intervals["works"].to_numpy(bool), intervals["seconds"].median()
    after, before = (min(math.ceil(s / usual_s), 30) for s in (SETTLE_S + skew_s, skew_s + 1e-3))
    near = np.any([beside(intervals, works, shift) for shift in range(-before, after + 1)], axis=0)
    if near.all():  # every pause was brief, so the work beside it may show in some
        pauses = intervals[~works]
        watts = pauses["joules"] / pauses["seconds"]
        if len(watts) < 3 or skew_s > usual_s / 2:
            return Estimate()
        return Estimate(*watts.quantile([0.5, 0.25, 0.75]))
    sums = in_groups(intervals[~near])
    mean = sums["joules"].sum() / sums["seconds"].sum()
    half = half_width(list(sums["joules"] / sums["seconds"]))
    return Estimate(mean, max(mean - half, 0), mean + half)


def in_groups(intervals: pd.DataFrame) -> pd.DataFrame:
    """Their sums, in a few groups that follow each other."""
    group = np.arange(len(intervals)) * min(GROUPS, len(intervals)) // len(intervals)
    return intervals.groupby(group).sum()

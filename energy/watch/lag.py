"""Aligning recorded power to a server's counters. A record does not say by how much it lags."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from energy.power.trace import Floats, Trace
from energy.watch.samples import EXACT_COUNTERS, gaps_in, joules_at

LAGS = np.arange(-1, 3.01, 0.125)  # in periods of the sensor
MOST_ROWS = 5000
# Shares of the squared misfit. A lag must leave no more than these of that of the likely one and of
# that of constant watts. With less than the last, the readings are no staler than the counters.
OF_LIKELY, OF_CONSTANT_WATTS, CLOSE = 0.8, 0.3, 0.05


class Lag(NamedTuple):
    seconds: float
    skew_s: float  # by how much the times may still differ


def joules_of(powers: Sequence[Trace], time_s: Floats, lag_s: float = 0.0) -> Floats:
    total: Floats = np.sum([joules_at(power, time_s, lag_s) for power in powers], axis=0)
    return total


def find_lag(
    powers: Sequence[Trace], counters: pd.DataFrame, update_s: float, likely_s: float = 0.0
) -> Lag:
    """The lag under which the counters best explain the power, if it clearly beats `likely_s`."""
    counters = counters.iloc[:MOST_ROWS]
    time_s, unknown = counters["time_s"].to_numpy(float), Lag(likely_s, update_s / 2)
    names = [n for n in ("time_s", *EXACT_COUNTERS, "cached_tokens") if n in counters]
    work = np.diff(counters[names].dropna(axis=1).to_numpy(float), axis=0)
    halfway_s = np.median(work[:, 0]) / 2  # of a reading that is the mean since the row before
    lags_s = np.r_[likely_s, halfway_s, LAGS * max(update_s, 1)]
    joules = np.column_stack([joules_of(powers, time_s, lag_s) for lag_s in lags_s])
    sound = np.isfinite(joules).all(axis=1) & (gaps_in(counters) == "")
    if sound.sum() < 4 * len(names):
        return unknown
    misfits, constant = (_misfits(work[sound, :width], joules[sound]) for width in (None, 1))
    best = int(misfits.argmin())
    if not misfits[best] < min(OF_LIKELY * misfits[0], OF_CONSTANT_WATTS * constant[best]):
        best = 0
    return Lag(float(lags_s[best]), 0.0 if misfits[best] < CLOSE * constant[best] else update_s / 2)


def _misfits(work: Floats, joules: Floats) -> Floats:
    left: Floats = ((joules - work @ np.linalg.lstsq(work, joules, rcond=None)[0]) ** 2).sum(axis=0)
    return left

"""A server's counters and energy over time: the one table that every way of watching gives.

Counters only rise, so a row can be dropped without changing a total. What happened between two
rows counts unless the later one names a `gap`.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from energy.backend import Facts
from energy.flags import flag_named
from energy.power.integrate import LONGEST_BRIDGE_S, LONGEST_BRIDGE_STEPS
from energy.power.trace import Floats, Trace

Mask = NDArray[np.bool_]

COUNTERS = (
    "output_tokens",
    "prompt_tokens",  # cached ones included, where the server tells them
    "cached_tokens",
    "steps",
    "sequence_steps",  # each step counts once for each sequence in it
    "untimed_tokens",  # of output: made beside other requests, at a time that is not known
    "chunk_tokens",  # of output: counted as chunks, in answers whose prompts are not counted
)
GAUGES = ("running", "kv_usage")
FIELDS = ["setup", "gap", "time_s", "joules", *COUNTERS, *GAUGES]
EXACT_COUNTERS = ("output_tokens", "prompt_tokens", "steps")  # a fall in one of these is a reset

# Why the time before a row does not count. A flag that spoils a window may stand here too.
START = "start"  # of a server's samples, so the row before is another's
STOPPED, RESET, NO_COUNTERS, NO_POWER = "stopped", "reset", "no_counters", "no_power"
_GAPS = {
    STOPPED: "the watch was not running",
    RESET: "the server restarted, or its counters fell",
    NO_COUNTERS: "the server's counters were missing",
    NO_POWER: "power readings were missing",
}


@dataclass
class Setup:
    """What served some of the samples, and what metered it. It is stored, so it names no host."""

    columns: Facts  # constant in its rows of the results table
    flags: list[str] = field(default_factory=list)
    note: str = ""  # on the meter
    skew_s: float = 0.0  # by how much the times of its energy and its counters may differ
    books_late: bool = False  # `output_tokens` counts an answer only at its end
    rounding: float = 0.0  # the relative error of its counters

    def may_be(self, other: "Setup") -> bool:
        """They may differ in flags that only note something, and one may lack its model."""
        models = {one.columns.get("model") for one in (self, other)} - {None}
        mine, theirs = (one.columns | {"model": None} for one in (self, other))
        parting = (name for name in {*self.flags} ^ {*other.flags} if flag_named(name).in_setup)
        return len(models) < 2 and mine == theirs and not any(parting)


@dataclass
class Record:
    """Samples with their set-ups. One server's samples follow each other, in order of time."""

    samples: pd.DataFrame
    setups: list[Setup]
    notes: list[str] = field(default_factory=list)  # what was assumed or left out
    request_joules: dict[int, Floats] = field(default_factory=dict)  # attributed, by set-up


@dataclass(frozen=True)
class Step:
    """What one more sample adds. With a `gap`, none of it counts."""

    setup: Setup
    seconds: float
    joules: float
    counts: dict[str, float]  # of the counters that the server has
    running: float
    gap: str

    @property
    def works(self) -> bool:
        return self.running > 0 or any(self.counts.get(name) for name in EXACT_COUNTERS)


def gap_reason(cause: str) -> str:
    return _GAPS.get(cause) or flag_named(cause).reason


def is_reset(before: Any, after: Any, peak: Any) -> Any:
    """Of a counter, or of arrays of them. `peak` is the most that it has read up to `before`.

    One that leaps back to its peak had only dropped out, and that leap is no work.
    """
    return (after < before) | ((2 * before < peak) & (after >= peak))


def joules_at(power: Trace, time_s: Floats, lag_s: float = 0.0) -> Floats:
    """The energy from each of these times to the next; NaN where power is not known throughout.

    A point sample stands for the moments nearest to it, `lag_s` earlier.
    """
    usual_s = float(np.median(np.diff(power.time_s))) if len(power.time_s) > 1 else 0.0
    longest_s = max(LONGEST_BRIDGE_S, LONGEST_BRIDGE_STEPS * usual_s)
    if power.seconds is None:
        halves_s = np.diff(power.time_s) / 2
        reach_s = np.where(2 * halves_s > longest_s, 0, halves_s)
        starts_s, ends_s = power.time_s - np.r_[0, reach_s], power.time_s + np.r_[reach_s, 0]
    else:
        starts_s, ends_s = power.time_s - power.seconds, power.time_s.copy()
    # Two logs never begin and end at the same moment.
    starts_s[0] -= usual_s + max(-lag_s, 0)
    ends_s[-1] += usual_s + max(lag_s, 0)
    edges_s = np.maximum.accumulate(np.column_stack([starts_s, ends_s]).ravel() - lag_s)
    lengths_s = edges_s[1::2] - edges_s[::2]

    def between(amounts: Floats) -> Floats:
        totals: Floats = np.interp(time_s, edges_s, np.r_[0, amounts.cumsum()].repeat(2)[1:-1])
        return np.diff(totals)

    covered = between(lengths_s) >= np.diff(time_s) * (1 - 1e-3) - 1e-5
    joules: Floats = np.where(covered, between(lengths_s * power.watts), np.nan)
    return joules


def gaps_in(counters: pd.DataFrame) -> NDArray[np.str_]:
    """For each step from row to row of one server's counters, why it does not count; or else "".

    A column `reset` marks restarts that the counters themselves may not show.
    """
    exact = counters.reindex(columns=EXACT_COUNTERS).to_numpy(float)
    reset = is_reset(exact[:-1], exact[1:], np.fmax.accumulate(exact)[:-1]).any(axis=1)
    if "reset" in counters:
        reset |= counters["reset"].to_numpy(bool)[1:]
    seconds = np.diff(counters["time_s"])
    silent = seconds > max(LONGEST_BRIDGE_S, 3 * np.median(seconds))
    return np.select([reset, silent], [RESET, NO_COUNTERS], "")


def samples_of(counters: pd.DataFrame, joules: Floats) -> pd.DataFrame:
    """One server's samples, from its counters over `time_s` and the energy between them."""
    gaps = gaps_in(counters)
    gaps = np.where((gaps == "") & np.isnan(joules), NO_POWER, gaps)
    table = counters.reindex(columns=FIELDS).reset_index(drop=True)
    return table.assign(setup=0, gap=[START, *gaps], joules=np.r_[0, np.nancumsum(joules)])


def thinned(samples: pd.DataFrame, stride: int) -> pd.DataFrame:
    """Every `stride`-th row, and those on either side of a gap or before another set-up."""
    if stride <= 1:
        return samples
    gap, setup = (samples["gap"] != "").to_numpy(), samples["setup"].to_numpy()
    kept: Mask = gap | np.r_[gap[1:] | (setup[1:] != setup[:-1]), True]
    kept[::stride] = True
    return samples[kept]

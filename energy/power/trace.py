"""One rail's readings over time, and their integral."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from energy.power.sensor import Reading

Floats = NDArray[np.float64]


SHORTEST_GAP_S = 1.0  # no sensor's readings leave a gap if they are closer than this
# A value is held if so many readings in a row have it, for longer than any sensor takes to update.
HELD_READINGS, HELD_S = 10, 2.0


@dataclass(frozen=True)
class Span:
    """What a trace holds between two times. Spans of adjacent times add up."""

    joules: float = 0.0
    covered_s: float = 0.0  # the time that `joules` accounts for
    min_w: float = math.inf
    max_w: float = -math.inf
    held_s: float = 0.0  # the longest time for which a value was held
    held_decimals_s: float = 0.0  # the same, of values that are not whole watts
    intervals: bool = False  # it is of means over intervals, not of point samples
    # A row for each step that is interpolated and may be a gap: its whole length, and its seconds
    # and joules inside the span.
    steps: Floats = field(default_factory=lambda: np.zeros((0, 3)), compare=False)

    def __add__(self, other: "Span") -> "Span":
        return Span(
            self.joules + other.joules,
            self.covered_s + other.covered_s,
            min(self.min_w, other.min_w),
            max(self.max_w, other.max_w),
            max(self.held_s, other.held_s),
            max(self.held_decimals_s, other.held_decimals_s),
            self.intervals or other.intervals,
            np.concatenate([self.steps, other.steps]) if len(other.steps) else self.steps,
        )


@dataclass(frozen=True)
class Trace:
    """Point samples; or, with `seconds`, mean power over intervals that end at `time_s`.

    Times are in order, and no value is missing.
    """

    time_s: Floats
    watts: Floats
    seconds: Floats | None = None

    @classmethod
    def of(cls, readings: Sequence[Reading]) -> "Trace":
        time_s, watts, seconds = np.array([r[1:] for r in readings], dtype=float).reshape(-1, 3).T
        return cls(time_s, watts, None if np.isnan(seconds).all() else seconds)

    @property
    def starts_s(self) -> Floats:
        """Where each reading's time begins. A point sample has none before its own."""
        return self.time_s if self.seconds is None else self.time_s - self.seconds

    def span(self, start_s: float, end_s: float) -> Span:
        """Integrate over the part of the time that the trace covers. Nothing is extrapolated."""
        if self.seconds is None:
            return self._trapezoid(start_s, end_s)
        return self._prorated(self.seconds, start_s, end_s)

    def split_at(self, edges_s: Sequence[float]) -> "Trace":
        """Intervals of constant power, none of which reaches across one of these times."""
        ends_s = np.union1d(self.time_s, np.minimum(edges_s, self.time_s[-1]))
        at = np.searchsorted(self.time_s, ends_s)
        seconds = ends_s - np.maximum(self.starts_s[at], np.r_[-np.inf, ends_s[:-1]])
        return Trace(ends_s[seconds > 0], self.watts[at][seconds > 0], seconds[seconds > 0])

    def _trapezoid(self, start_s: float, end_s: float) -> Span:
        first = max(int(np.searchsorted(self.time_s, start_s, "right")) - 1, 0)
        last = int(np.searchsorted(self.time_s, end_s, "left")) + 1
        time_s, watts = self.time_s[first:last], self.watts[first:last]
        if len(time_s) < 2 or end_s <= start_s:
            return Span()
        clipped_s = time_s.clip(start_s, end_s)
        clipped_w = watts.copy()
        clipped_w[0] = np.interp(clipped_s[0], time_s[:2], watts[:2])
        clipped_w[-1] = np.interp(clipped_s[-1], time_s[-2:], watts[-2:])
        steps_s = np.diff(clipped_s)
        joules = steps_s * (clipped_w[1:] + clipped_w[:-1]) / 2
        lengths_s = np.diff(time_s)
        long = (lengths_s > SHORTEST_GAP_S) & (steps_s > 0)
        return Span(
            float(joules.sum()),
            float(clipped_s[-1] - clipped_s[0]),
            *_levels(clipped_s, watts),
            steps=np.c_[lengths_s[long], steps_s[long], joules[long]],
        )

    def _prorated(self, seconds: Floats, start_s: float, end_s: float) -> Span:
        inside_s = np.minimum(self.time_s, end_s) - np.maximum(self.time_s - seconds, start_s)
        within = inside_s > 0
        if not within.any():
            return Span()
        watts, lengths_s, inside_s = self.watts[within], seconds[within], inside_s[within]
        cut = lengths_s - inside_s > SHORTEST_GAP_S  # the energy of a whole interval is known
        return Span(
            float(watts @ inside_s),
            float(inside_s.sum()),
            *_levels(inside_s.cumsum(), watts),
            intervals=True,
            steps=np.c_[lengths_s[cut], inside_s[cut], (watts * inside_s)[cut]],
        )


def _levels(time_s: Floats, watts: Floats) -> tuple[float, float, float, float]:
    """The least and greatest reading, and the longest times for which one was held."""
    bounds = np.r_[-1, np.flatnonzero(watts[1:] != watts[:-1]), len(watts) - 1]
    runs = np.flatnonzero(np.diff(bounds) >= HELD_READINGS)
    first, last = bounds[runs] + 1, bounds[runs + 1]
    held_s = time_s[last] - time_s[first]
    held = held_s > HELD_S
    return (
        float(watts.min()),
        float(watts.max()),
        float(held_s[held].max(initial=0)),
        float(held_s[held & (watts[first] % 1 > 0)].max(initial=0)),
    )

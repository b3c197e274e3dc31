"""Placing a Mac's samples, and the energy in them, in time."""

import math
from collections import deque
from statistics import linear_regression

from energy.readers.logs.programs.apple import Sample

ANCHOR_SAMPLES = 16
ANCHOR_SLACK_S = 0.01


class Anchor:
    """Puts samples that follow each other without a break on the `perf_counter` clock.

    Their lengths are exact, and none can end after it arrived, so the promptest arrival of late
    places them all. Their own stamps, whole seconds in powermetrics, only reveal a break.
    """

    def __init__(self) -> None:
        self._length_s = 0.0
        self._origin_s = self._origin_utc_s = -math.inf
        self._bounds_s: deque[float] = deque(maxlen=ANCHOR_SAMPLES)

    def restart(self) -> None:
        """A sample of unknown length was lost."""
        self._bounds_s.clear()

    def end_s(self, sample: Sample, arrival_s: float) -> float:
        self._length_s += sample.seconds
        before_s, self._origin_utc_s = self._origin_utc_s, sample.end_utc_s - self._length_s
        if abs(self._origin_utc_s - before_s) > 1.1:
            self.restart()
        self._bounds_s.append(arrival_s - self._length_s)
        if abs(min(self._bounds_s) - self._origin_s) > ANCHOR_SLACK_S:
            self._origin_s = min(self._bounds_s)
        return self._origin_s + self._length_s


class Publications:
    """When a chip that publishes its counters only now and then (every 2.1 s) did so.

    Each time is known only to lie within one sample, but their steady beat narrows that down.
    """

    def __init__(self) -> None:
        self._middles_s: deque[float] = deque(maxlen=ANCHOR_SAMPLES)
        self._last_s: float | None = None
        self.period_s = 0.0  # while every sample brings one

    def interval(self, still_s: float, start_s: float, end_s: float) -> tuple[float, float]:
        """What this sample's energy covers, given how long the counters stood still before it."""
        began_s = start_s - still_s
        # Within a sample's length of the last one, unless samples were lost.
        follows = self._last_s is not None and began_s - self._last_s < 1.5 * (end_s - start_s)
        if follows and self._last_s is not None:
            began_s = self._last_s
        if not (still_s and follows):
            self._middles_s.clear()
        self._last_s = end_s
        if still_s:
            self._middles_s.append((start_s + end_s) / 2)
            self._last_s = self._middles_s[-1]
        if (count := len(self._middles_s)) > 1:
            beat_s, first_s = linear_regression(range(count), self._middles_s)
            self._last_s = min(max(first_s + beat_s * (count - 1), start_s), end_s)
            self.period_s = round(beat_s, 1)
        elif not still_s:
            self.period_s = 0.0
        return began_s, self._last_s

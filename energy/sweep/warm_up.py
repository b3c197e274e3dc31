"""When a device has warmed up. A cold chip leaks less, so its first minute reads several % low."""

import math
from itertools import pairwise
from time import perf_counter

import numpy as np

from energy.metering.recorder import Recorder
from energy.power.integrate import mean_power

# Of the power, each second. Heating with a time constant of up to 50 s has under 1% to go then.
STEADY_SLOPE = 0.0002
LEAST_S = 30.0  # a laptop's boost holds a level about this long, and then ends
LEAST_WINDOWS = 6  # or this many of them, so that a sweep of short windows stays quick
BLOCKS = 6


def least_warm_up_s(window_s: float) -> float:
    return min(LEAST_S, LEAST_WINDOWS * window_s)


def is_steady(watts: list[float], block_s: float) -> bool:
    """Is the trend of these successive means too slight to matter, even allowing for noise?"""
    if not np.isfinite(watts).all():
        return False
    (slope, _), covariance = np.polyfit(block_s * np.arange(len(watts)), watts, 1, cov=True)
    return bool(abs(slope) + 2 * math.sqrt(covariance[0, 0]) <= STEADY_SLOPE * np.mean(watts))


class WarmUp:
    """Watches the later half of the work so far, at the main boundary."""

    def __init__(self, recorder: Recorder, most_s: float, window_s: float) -> None:
        self._recorder, self._end_s = recorder, perf_counter() + most_s
        self._least_s = least_warm_up_s(window_s)
        self._due_s = 0.0

    def is_over(self, working_since_s: float) -> bool:
        now_s = perf_counter()
        if now_s >= self._end_s:
            return True
        if now_s < self._due_s:
            return False
        self._due_s = now_s + self._least_s / 20
        sensor = self._recorder.sensors()[0]
        last_s = now_s - sensor.lag_s
        block_s = (last_s - working_since_s) / 2 / BLOCKS
        # Blocks that share a reading would agree, however the power moved.
        if now_s - working_since_s < self._least_s or block_s < sensor.lag_s:
            return False
        self._recorder.poll()
        boundary = next(iter(sensor.boundaries))
        edges_s = [last_s - block_s * number for number in range(BLOCKS, -1, -1)]
        spans = [self._recorder.spans(*block) for block in pairwise(edges_s)]
        return is_steady([mean_power(sensor, boundary, s, block_s).watts for s in spans], block_s)

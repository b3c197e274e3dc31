"""Which power limit or clock to measure next. A pure function of those measured so far.

Speed and power are interpolated between the settings tried. The next is the one that promises
the most, summed over the batch sizes, where a setting far from any tried gets some credit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

STEP = 0.2  # of the top: the furthest that one try goes below the lowest so far
LEAST_STEP = 0.025
FIRST_SLOPE = 0.45  # before any try, speed is taken to fall by this share of the setting's fall
CREDIT = 0.2  # of energy, for each share of the top that lies between a setting and any tried
LEAST_GAIN = 0.006  # of the starting energy
RISE = 0.03  # of the starting energy: this far above the best, the cheapest has been passed
MARGIN = 0.005  # of the starting speed: the aim is this far inside the slowdown allowed

Values = NDArray[np.float64]


@dataclass(frozen=True)
class Curve:
    """One batch size. Speed and energy are shares of those at the starting setting."""

    top: float  # from here up, a setting changes nothing
    tried: Mapping[float, tuple[float, float]]  # the speed and energy at each

    def is_open(self, value: float, max_slowdown_pct: float) -> bool:
        """Would it change anything, and is it above every setting that proved too slow?"""
        slow = (x for x, (speed, _) in self.tried.items() if 100 * (1 - speed) > max_slowdown_pct)
        return max(slow, default=0) < value < self.top

    def gains(self, values: Values, least_speed: float) -> Values:
        """What each value may save beyond the best so far; 0 where it is not worth a try."""
        points = {self.top: (1.0, 1.0)} | {x: y for x, y in self.tried.items() if x < self.top}
        xs = np.array(sorted(points))
        speeds, energies = np.array([points[x] for x in xs]).T
        best = energies[speeds >= least_speed].min()
        powers = speeds * energies
        # A lower setting is never faster, so what seems so is noise.
        speeds = (np.maximum.accumulate(speeds) + np.minimum.accumulate(speeds[::-1])[::-1]) / 2
        speed = _along(xs, speeds, values, FIRST_SLOPE / self.top)
        power = _along(xs, powers, values, 1 / self.top)
        distance = np.abs(values[:, None] - xs).min(axis=1) / self.top
        gain = best - power / np.maximum(speed, 1e-3) + CREDIT * distance
        within_reach = (values < self.top) & (values >= xs[0] - STEP * self.top)
        is_fast = speed >= least_speed + min(MARGIN, (1 - least_speed) / 10)
        gain = np.where(within_reach & is_fast & (distance > 0) & (gain > LEAST_GAIN), gain, 0)
        if not gain.any():
            # Only a measurement ends the descent: one slow window must not pass for the knee.
            last = min(x for x, (s, e) in points.items() if s >= least_speed and e < best + RISE)
            next_tried = max(xs[xs < last], default=0)
            between = (next_tried < values) & (values <= last - LEAST_STEP * self.top)
            gain[np.flatnonzero(between)[-1:]] = LEAST_GAIN
        return gain


def next_value(
    options: Sequence[float],
    curves: Sequence[Curve],
    max_slowdown_pct: float,
    least_gain: float = 0,
) -> float | None:
    """`options` rise. None if none promises more than `least_gain`, a share of the energy."""
    if not (options and curves):
        return None
    values = np.array(options, dtype=float)
    total = np.zeros_like(values)
    for curve in curves:
        is_open = [curve.is_open(value, max_slowdown_pct) for value in options]
        total += curve.gains(values, 1 - max_slowdown_pct / 100) * is_open
    return options[int(total.argmax())] if total.max() > least_gain else None


def _along(xs: Values, ys: Values, values: Values, first_slope: float) -> Values:
    """A smooth curve through the points that never overshoots, and a straight line below them."""
    if len(xs) == 1:
        return np.asarray(ys[0] + first_slope * (values - xs[0]))
    far = max(int(np.searchsorted(xs, xs[0] + LEAST_STEP * xs[-1]).clip(max=len(xs) - 1)), 1)
    below = ys[0] + (ys[far] - ys[0]) / (xs[far] - xs[0]) * (values - xs[0])
    between = scipy.interpolate.PchipInterpolator(xs, ys)(values.clip(xs[0], xs[-1]))
    return np.asarray(np.where(values < xs[0], below, between))

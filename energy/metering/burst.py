"""The energy of work that starts and stops, from a sensor that lags behind it."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from time import perf_counter

from energy.flags import SPOILS, with_effect
from energy.metering.recorder import Recorder
from energy.power import checks
from energy.power.integrate import Spans, added, mean_power
from energy.power.sensor import Reading, Sensor
from energy.power.trace import Span

REST_S = 0.2  # of settled readings on each side, for the power at rest
FOLD_S = 30.0  # readings are integrated and dropped this often, so that memory stays flat
NOISE_SHARE = 0.01
PAUSE_SHARE = 0.02  # of the time; a shorter pause spoils nothing
RISE, RISE_W = 1.2, 10.0  # a GPU that goes so many times and watts above its least has worked


@dataclass(frozen=True)
class _Stretch:
    """From a start to a stop. A nested block cuts the outer one into several."""

    seconds: float
    padded_s: float  # until the sensor had caught up
    before: Spans  # of the rest on either side; empty if the sensor does not lag
    during: Spans
    after: Spans
    counter_j: float | None
    paused_s: float


class Burst:
    """A moving average smears energy in time but loses none of it.

    So with the device at rest on both sides, integrate until the sensor has caught up, and take
    away what the rest contributed. Every rail is kept, since the work's GPUs show only as it runs.
    """

    def __init__(self, recorder: Recorder, boundary: str, sensor_index: int) -> None:
        self.recorder, self.boundary, self._index = recorder, boundary, sensor_index
        self.meter = recorder.meters[sensor_index]
        self._stretches: list[_Stretch] = []
        self._flags: set[str] = set()
        self._ready_s = perf_counter() + REST_S

    @property
    def sensor(self) -> Sensor:
        return self.recorder.sensors()[self._index]

    def settle(self, quiet_since_s: float) -> None:
        """Wait until the sensor shows nothing of earlier work, and note the power at rest."""
        self._before = self._rest(max(quiet_since_s + self._lag_s() + REST_S, self._ready_s))
        self.recorder.conditions()  # earlier trouble is not this burst's

    def start(self) -> None:
        self._spans: dict[tuple[str, str], Span] = defaultdict(Span)
        self._counter_j = self.meter.counter_j()
        self.recorder.poll()
        self._start_s = self._folded_s = perf_counter()
        self.recorder.sink = self._fold_now_and_then

    def stop(self) -> None:
        self.recorder.detach()
        self._end_s = perf_counter()
        self.recorder.poll()

    def finish(self) -> None:
        start_s, caught_up_s = self._start_s, self._end_s + self._lag_s()
        self.recorder.wait_for(caught_up_s)
        counter_j = checks.counted_j(self._counter_j, self.meter.counter_j())
        after = self._rest(caught_up_s + REST_S)
        self._fold(caught_up_s)
        # The user's own code may hold Python's lock for long, and so keep us from polling.
        pauses = self.recorder.pauses(start_s, self._end_s)
        paused_s = sum(pause.seconds for pause in pauses if pause.cpu_s < pause.seconds / 2)
        times_s = self._end_s - start_s, caught_up_s - start_s
        self._stretches.append(
            _Stretch(*times_s, self._before, self._spans, after, counter_j, paused_s)
        )
        self._flags.update(*(found.flags for found in self.recorder.conditions()))

    def rose(self) -> bool:
        """Has any of its rails shown work?"""
        sensor, spans = self.sensor, self._with_rests()
        levels = (spans[sensor.meter, rail] for rail in sensor.boundaries[self.boundary])
        return any(span.max_w > RISE * span.min_w + RISE_W for span in levels)

    def result(self, rails: Collection[str] = ()) -> tuple[float | None, set[str]]:
        """The joules of these rails, or of all. None if they are not known, or spoiled."""
        sensor, stretches = self.sensor, self._stretches
        counted = sensor.boundaries[self.boundary]
        if part := tuple(rail for rail in counted if rail in rails):
            sensor = replace(sensor, boundaries={self.boundary: part})
        spans = added([one.during for one in stretches])
        seconds, padded_s = (sum(getattr(s, n) for s in stretches) for n in ("seconds", "padded_s"))
        power = mean_power(sensor, self.boundary, spans, padded_s)
        rests_j = [self._rest_j(sensor, one) for one in stretches]
        joules = power.watts * padded_s - sum(rests_j)
        # Beside a nested block, a stretch may hold no work, and noise then puts it just below zero.
        below_zero_j = sum(
            max(rest_j - self._watts(sensor, one.during, one.padded_s) * one.padded_s, 0)
            for one, rest_j in zip(stretches, rests_j, strict=True)
            if rest_j
        )
        counts_j = [one.counter_j for one in stretches] if part in ((), counted) else [None]
        counter_j = None if None in counts_j else sum(filter(None, counts_j))
        overlapping = sensor.average_s > sensor.update_s  # else a reading may be a spot value
        held_s = sensor.average_s if overlapping else 4 * sensor.update_s
        unseen = below_zero_j > NOISE_SHARE * joules or (not overlapping and seconds < held_s / 2)
        raised = {
            "short_window": unseen or seconds < max(held_s, 4 * sensor.poll_s),
            "gap": math.isnan(joules),
            "suspended": sum(one.paused_s for one in stretches) > PAUSE_SHARE * seconds,
            "counter_mismatch": checks.counter_disagrees(
                counter_j, power, padded_s, len(stretches)
            ),
            "dropped_readings": sensor.dropped > 0,
            "frozen": padded_s > 2 * len(stretches) and self._is_frozen(sensor),
        }
        flags = self._flags | sensor.flags | (power.flags - {"short_window"})
        flags |= {name for name in raised if raised[name]}
        return None if unseen or raised["gap"] or with_effect(SPOILS, flags) else joules, flags

    def _with_rests(self) -> Spans:
        return added(s for one in self._stretches for s in (one.before, one.during, one.after))

    def _is_frozen(self, sensor: Sensor) -> bool:
        """A device at its limit holds one value too, but not at rest."""
        spans = self._with_rests()
        still = {key: span for key, span in spans.items() if span.min_w == span.max_w}
        return "estimated" not in sensor.flags and checks.is_frozen(sensor, self.boundary, still)

    def _rest_j(self, sensor: Sensor, stretch: _Stretch) -> float:
        if not stretch.before:
            return 0.0
        delay_s = (sensor.average_s + sensor.update_s) / 2  # the mean age of what a reading shows
        before_w, after_w = (
            self._watts(sensor, s, REST_S) for s in (stretch.before, stretch.after)
        )
        return before_w * delay_s + after_w * (stretch.padded_s - stretch.seconds - delay_s)

    def _watts(self, sensor: Sensor, spans: Spans, seconds: float) -> float:
        return mean_power(sensor, self.boundary, spans, seconds).watts

    def _lag_s(self) -> float:
        sensor = self.sensor
        return sensor.lag_s if sensor.average_s or sensor.update_s else 0.0

    def _rest(self, end_s: float) -> Spans:
        if not self._lag_s():
            return {}
        self.recorder.wait_for(end_s)
        return self.recorder.spans(end_s - REST_S, end_s)

    def _fold_now_and_then(self, meter: str, readings: list[Reading]) -> None:
        sensor = self.sensor
        until_s = readings[0].time_s - sensor.longest_gap_s  # by then every rail has reported
        if meter == sensor.meter and until_s > self._folded_s + FOLD_S:
            self._fold(until_s)

    def _fold(self, until_s: float) -> None:
        for key, span in self.recorder.spans(self._folded_s, until_s).items():
            self._spans[key] += span
        self._folded_s = until_s
        self.recorder.forget(until_s)

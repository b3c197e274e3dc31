"""The energy between a watch's readings of the counters, from meters that follow the server."""

import math
from collections import deque
from contextlib import ExitStack
from dataclasses import dataclass, replace
from time import perf_counter, time

from energy.backend import Conditions, Target, find_backend
from energy.errors import UsageError
from energy.flags import SPOILS, with_effect
from energy.machine import MachineWatch
from energy.metering.meters import chosen_boundary, recording
from energy.metering.recorder import Recorder
from energy.power.integrate import mean_power
from energy.power.sensor import Sensor, sensors_by_boundary
from energy.settings import Settings
from energy.watch.feed import Say
from energy.watch.samples import NO_POWER

CHECK_S = 3.0  # between looks for other programs on the device
RETRY_S = 10.0
SUSPENDED_S = 5.0  # a shorter pause of this process only makes one interval longer
# A server may unload its model, and a rail may read zero. The record shows if they do so at work.
_WHILE_AT_REST = ("wrong_device", "frozen")


@dataclass(frozen=True)
class Metering:
    boundary: str
    sensor: Sensor
    conditions: Conditions

    @property
    def stale_s(self) -> float:
        """A reading is half an update old. If each poll finds a new one, updates may be quicker."""
        update_s = self.sensor.update_s
        return update_s / (2 if update_s > 1.5 * self.sensor.poll_s else 4)


@dataclass
class Edge:
    """The end of one interval."""

    time_s: float  # by `perf_counter`
    unix_s: float
    joules: float = math.nan
    gap: str = ""
    metering: Metering | None = None


class Power:
    """Starts the meters again after a fault, and when the server has moved."""

    def __init__(self, target: Target, settings: Settings, boundary: str | None, say: Say) -> None:
        self._settings, self._boundary, self._say = settings, boundary, say
        self._open = ExitStack()
        self._recorder: Recorder | None = None
        self._waiting, self._measured = deque[Edge](), list[Edge]()
        self._start(target, interactive=True)

    def mark(self, time_s: float) -> None:
        self._waiting.append(Edge(time_s, time() - (perf_counter() - time_s)))

    def follow(self, target: Target) -> None:
        if target != self.target or (not self._recorder and perf_counter() > self._retry_s):
            self.close()
            self._start(target, interactive=False)

    def take(self, last: bool) -> list[Edge]:
        """The edges whose energy is known, or never will be. With `last`, it waits for all."""
        if not self._recorder:
            edges, self._measured = [*self._measured, *self._waiting], []
            self._waiting.clear()
            return [replace(edge, gap=NO_POWER, metering=self.metering) for edge in edges]
        try:
            self._measure(self._recorder, last)
            return self._checked(self._recorder) if last or perf_counter() > self._check_s else []
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        self._recorder, self._retry_s = None, perf_counter() + RETRY_S
        self._open.close()

    def _start(self, target: Target, interactive: bool) -> None:
        self.target, watched = target, replace(target, watched=True, interactive=interactive)
        meters = recording(watched, self._settings, find_backend("server"), self._say)
        with ExitStack() as stack:
            recorder = stack.enter_context(meters)
            self._machine = MachineWatch(watched)
            self.metering, _ = self._look(recorder)
            self._open = stack.pop_all()
        self._recorder, self._before_s, self._check_s = recorder, math.nan, 0.0
        self._started_s = perf_counter()

    def _look(self, recorder: Recorder) -> tuple[Metering, list[str]]:
        """What holds by now, and what spoils the time since the last look."""
        found = sensors_by_boundary(recorder.sensors())
        if not found:
            raise UsageError("A watch needs a meter.", "Leave out `--meter none`.")
        boundary = chosen_boundary(found, self._boundary)
        now = recorder.conditions_with(self._machine)
        spoiling = with_effect(SPOILS, now.flags)
        flags = now.flags - {*spoiling, *_WHILE_AT_REST}
        return Metering(boundary, found[boundary], replace(now, flags=flags)), spoiling

    def _measure(self, recorder: Recorder, last: bool) -> None:
        sensor, boundary = self.metering.sensor, self.metering.boundary
        lag_s = sensor.average_s / 2 + self.metering.stale_s
        if last and self._waiting:
            recorder.wait_for(self._waiting[-1].time_s + lag_s)
        while self._waiting and recorder.reported(self._waiting[0].time_s + lag_s):
            edge, start_s = self._waiting.popleft(), self._before_s
            if start_s >= self._started_s:
                spans = recorder.spans(start_s + lag_s, edge.time_s + lag_s)
                seconds = edge.time_s - start_s
                edge.joules = seconds * mean_power(sensor, boundary, spans, seconds).watts
            if any(pause.seconds > SUSPENDED_S for pause in recorder.pauses(start_s, edge.time_s)):
                edge.gap = "suspended"
            elif math.isnan(edge.joules):
                edge.gap = NO_POWER
            self._before_s = edge.time_s
            self._measured.append(edge)
        # Without counters for this long, the interval is a gap anyway.
        recorder.forget(max(perf_counter() - 4 * sensor.lag_s - 120, self._before_s))

    def _checked(self, recorder: Recorder) -> list[Edge]:
        """What spoils the time since the last look also spoils that which the sensor still owes."""
        self.metering, spoiling = self._look(recorder)
        self._check_s = perf_counter() + CHECK_S
        for edge in (*self._measured, *self._waiting) if spoiling else ():
            edge.gap = edge.gap or spoiling[0]
        edges, self._measured = self._measured, []
        return [replace(edge, metering=self.metering) for edge in edges]

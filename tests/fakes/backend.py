"""A backend and meter with known answers, added by entry point as another package would.

FAKE_BACKEND holds JSON that changes its behaviour; see `_behaviour`.
"""

import json
import math
import os
import signal
from dataclasses import replace
from pathlib import Path
from time import perf_counter, sleep

import psutil

from energy.backend import Backend, Conditions, Description, Meter, Target
from energy.errors import EnergyError, TooLarge, TunedPathFailed
from energy.power.sensor import Reading, Sensor
from energy.sweep.steady import steady_window
from fakes import nvml, tunable

IDLE_W = 10.0
_history = [(0.0, IDLE_W)]  # each change of the true power
_signalled = []


def true_watts(batch):
    return 100.0 + 5 * batch


def draw(watts):
    _history.append((perf_counter(), watts))
    if "FAKE_NVML_LOAD" in os.environ:
        nvml.draw(watts)


def _behaviour(name, default=None):
    return json.loads(os.environ.get("FAKE_BACKEND", "{}")).get(name, default)


def _signalling(visit):
    """With `signal_at` [batch, name], the process signals itself once that window has opened."""
    batch, name = _behaviour("signal_at", (None, None))
    unsent = [name] if visit.batch == batch and not _signalled else []

    def edge():
        time_s = visit.edge()
        if unsent:
            _signalled.append(name)
            if unsent.pop() == "SIGKILL":
                psutil.Process().kill()  # which Windows has too
            os.kill(os.getpid(), signal.Signals[name])
        return time_s

    return replace(visit, edge=edge)


class FakeEngine:
    def __init__(self, settings):
        self.target = Target("cuda", (_behaviour("uuid", "abcd0000-0000-0000-0000-000000000000"),))
        self._mode = "tuned" if settings.mode == "auto" else settings.mode
        self._worked_s = 0.0

    def load(self):
        if _behaviour("loads"):  # a file that counts them
            with Path(_behaviour("loads")).open("a") as file:
                file.write(f"{os.getpid()}\n")
        columns = {"device": _behaviour("device", "Simulated device"), "n_devices": 1}
        columns |= {"engine": f"fake/{self._mode}", "precision": "bf16"}
        columns, facts = columns | _behaviour("columns", {}), _behaviour("facts", {})
        return Description(columns, self._mode, facts={"pid": os.getpid()} | facts)

    def window(self, visit):
        visit = replace(visit, batch=visit.batch or round(visit.rate_per_s))
        if visit.batch > _behaviour("fits", 1 << 20):
            raise TooLarge(f"Batch {visit.batch} does not fit.")
        if visit.batch == _behaviour("capture_fails_at") and self._mode == "tuned":
            raise TunedPathFailed("The capture failed.")
        if visit.batch == _behaviour("lost_at"):
            raise EnergyError("The GPU was lost.")
        step_s, watts = 0.002 * max(1, visit.batch / 16), true_watts(visit.batch)
        if _behaviour("gpu"):
            step_s, watts = tunable.GPUS[_behaviour("gpu")].at(visit.batch, *nvml.setting())
        cold, warms_in_s = _behaviour("cold", 0), _behaviour("warms_in_s", 1)

        def run(steps):
            if cold:  # it starts this share too low, and warms as it works
                draw(watts * (1 - cold * math.exp(-self._worked_s / warms_in_s)))
            self._worked_s += steps * step_s
            sleep(steps * step_s)

        draw(watts)
        try:
            return steady_window(_signalling(visit), run, 10, visit.batch)
        finally:
            draw(_behaviour("warm_idle_w", IDLE_W))

    def close(self):
        pass


class FakeMeter(Meter):
    def __init__(self, target, settings):
        _history[:] = [(0.0, IDLE_W)]
        self._time_s = perf_counter()

    def sensor(self):
        return Sensor("fake", {"gpu": ("board",)}, poll_s=0.001)

    def poll(self):
        readings, now_s = [], perf_counter()
        while self._time_s < now_s:
            watts = next(w for t, w in reversed(_history) if t <= self._time_s)
            end_s = min([t for t, _ in _history if t > self._time_s] + [now_s])
            readings.append(Reading("board", end_s, watts, end_s - self._time_s))
            self._time_s = end_s
        del _history[: max(sum(t <= now_s for t, _ in _history[:]) - 1, 0)]
        return readings

    def conditions(self):
        return Conditions(frozenset(_behaviour("flags", ())), _behaviour("conditions", {}))

    def close(self):
        pass


FAKE = Backend(
    name="fake",
    engine=FakeEngine,
    check=lambda: "Simulated device",
    present=lambda: False,
    meters=("fake",),
    defaults={"window": 0.02, "max_time": 1.0, "warm_up": 0.0},
    options=frozenset({"mode", "rate"}),
    models={"decode": "simulated"},
    own_process=_behaviour("own_process", False),
)

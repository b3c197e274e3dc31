"""Collects the readings of running meters in the background."""

import threading
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from time import perf_counter, process_time, sleep, time
from typing import NamedTuple, Self

from energy.backend import Conditions, Meter
from energy.errors import EnergyError
from energy.machine import MachineWatch
from energy.power.integrate import Spans
from energy.power.sensor import DeviceState, Reading, Sensor
from energy.power.trace import Trace

POLL_S, WATCH_POLL_S = 0.2, 0.8
STATE_S = 1.0  # between readings of temperature, clocks and utilisation
PAUSE_S = 1.0  # this long without a poll means that the process or the machine was stopped
PATIENCE_S = 20.0  # how long a sensor may stay silent, beyond its own lag

Sink = Callable[[str, list[Reading]], None]  # takes a meter's name and its new readings


class Pause(NamedTuple):
    start_s: float
    end_s: float
    seconds: float  # by the wall clock: `perf_counter` may stand still while the machine sleeps
    cpu_s: float  # that this process used meanwhile


class Recorder:
    """Polls meters from a thread, and keeps their readings until it is told to forget them."""

    def __init__(self, meters: Sequence[Meter], watched: bool = False) -> None:
        """A watch lasts for weeks, so it polls less often and notes no state."""
        self.meters, self._watched = meters, watched
        self.sink: Sink | None = None
        self._names = [meter.sensor().meter for meter in meters]
        self._readings: dict[tuple[str, str], list[Reading]] = defaultdict(list)
        self._states: deque[tuple[float, list[DeviceState]]] = deque(maxlen=3600)
        self._pauses: list[Pause] = []
        self._polled = perf_counter(), time(), process_time()
        self._error: Exception | None = None
        self._lock = threading.RLock()
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._work, name="energy-recorder", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()
        self._thread.join()

    def detach(self) -> None:
        """Stop passing readings on. None reaches the sink after this returns."""
        with self._lock:
            self.sink = None

    def sensors(self) -> list[Sensor]:
        with self._lock:
            return [meter.sensor() for meter in self.meters]

    def conditions(self) -> list[Conditions]:
        with self._lock:
            return [meter.conditions() for meter in self.meters]

    def has_other_users(self) -> bool:
        with self._lock:
            self.poll()
            return any(meter.has_other_users() for meter in self.meters)

    def conditions_with(self, machine: MachineWatch) -> Conditions:
        """The machine's and all the meters' in one."""
        each = [machine.conditions(), *self.conditions()]
        return Conditions(
            frozenset(flag for one in each for flag in one.flags),
            {name: value for one in each for name, value in one.facts.items()},
            tuple(card for one in each for card in one.cards),
            each[0].other_cores,
        )

    def poll(self) -> None:
        """Collect now. Raises what the background thread has met."""
        with self._lock:
            if self._error:
                raise self._error
            before, self._polled = self._polled, (perf_counter(), time(), process_time())
            *passed_s, cpu_s = (now - then for then, now in zip(before, self._polled, strict=True))
            if max(passed_s) > PAUSE_S:
                self._pauses.append(Pause(before[0], self._polled[0], max(passed_s), cpu_s))
            for name, meter in zip(self._names, self.meters, strict=True):
                readings = meter.poll()
                for reading in readings:
                    self._readings[name, reading.rail].append(reading)
                if self.sink and readings:
                    self.sink(name, readings)

    def reported(self, time_s: float) -> bool:
        """Has every counted rail reported past this time? Raises if one has gone silent."""
        with self._lock:
            self.poll()
            for sensor in self.sensors():
                rails = (self._readings[sensor.meter, rail] for rail in sensor.rails)
                if all(readings and readings[-1].time_s >= time_s for readings in rails):
                    continue
                if perf_counter() - time_s > PATIENCE_S + 2 * sensor.lag_s:
                    dropped = f" ({sensor.dropped} were invalid)" if sensor.dropped else ""
                    raise EnergyError(
                        f"The {sensor.meter} meter has stopped giving readings{dropped}.",
                        "Check the sensor with `energy doctor`.",
                    )
                return False
            return True

    def wait_for(self, time_s: float) -> None:
        sleep(max(0.0, time_s - perf_counter()))
        while not self.reported(time_s):
            sleep(0.02)

    def spans(self, start_s: float, end_s: float) -> Spans:
        with self._lock:
            return {key: Trace.of(r).span(start_s, end_s) for key, r in self._readings.items()}

    def note_state(self) -> None:
        """Of the devices of the first meter that tells any."""
        with self._lock:
            told = (meter.state() for meter in self.meters)
            self._states.append((perf_counter(), next(filter(None, told), [])))

    def states(self, start_s: float, end_s: float) -> list[list[DeviceState]]:
        with self._lock:
            return [devices for time_s, devices in self._states if start_s <= time_s <= end_s]

    def pauses(self, start_s: float, end_s: float) -> list[Pause]:
        """When this process was stopped, or the machine asleep, between these times."""
        return [pause for pause in self._pauses if pause.start_s < end_s and pause.end_s > start_s]

    def forget(self, before_s: float) -> None:
        """Drop the readings that no span from this time on needs."""
        with self._lock:
            if self._watched:  # the others ask for their pauses at the end
                self._pauses = [pause for pause in self._pauses if pause.end_s > before_s]
            for readings in self._readings.values():
                del readings[: max(sum(r.time_s <= before_s for r in readings) - 1, 0)]

    def _work(self) -> None:
        while not self._stop.wait(WATCH_POLL_S if self._watched else POLL_S):
            try:
                self.poll()
                due = not self._states or perf_counter() - self._states[-1][0] >= STATE_S
                if due and not self._watched:
                    self.note_state()
            except Exception as error:
                self._error = error
                return

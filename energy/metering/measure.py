"""`energy.measure`: the energy of any block of code."""

import logging
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from time import perf_counter

from energy.backend import Target, find_backend
from energy.errors import EnergyError, UsageError
from energy.flags import in_order
from energy.machine import MachineWatch
from energy.metering.burst import Burst, total_j
from energy.metering.meters import recording
from energy.metering.recorder import Recorder
from energy.power.sensor import sensors_by_boundary
from energy.settings import Settings
from energy.settings.options import parse_options


@dataclass
class Measurement:
    """Filled in when the block ends. A figure that could not be measured is None."""

    meter: str
    boundary: str | None
    joules: float | None = None
    seconds: float | None = None
    flags: tuple[str, ...] = ()

    @property
    def power_w(self) -> float | None:
        return self.joules / self.seconds if self.joules is not None and self.seconds else None


def measure(
    meter: str | Iterable[str] | None = None,
    *,
    boundary: str | None = None,
    gpus: str | Iterable[int | str] | None = None,
    prometheus: str | None = None,
    query: str | None = None,
) -> "_Block":
    """Use as `with energy.measure() as reading:`, then read `reading.joules`.

    Entering and leaving each wait for the sensor to catch up, about 2 s on a GPU. Blocks nest,
    and an outer block counts neither the time nor the energy of those waits.
    """
    options = {"meter": meter, "gpus": gpus, "prometheus": prometheus, "query": query}
    return _Block(Settings(**parse_options(options)), boundary)


class _Open(threading.local):
    def __init__(self) -> None:
        self.blocks: list[_Block] = []


_open = _Open()


class _Block:
    def __init__(self, settings: Settings, boundary: str | None) -> None:
        self._settings, self._boundary = settings, boundary

    def __enter__(self) -> Measurement:
        with _pause(), ExitStack() as stack:
            backend, target = find_backend("auto"), Target("any", pids=(os.getpid(),))
            say = logging.getLogger("energy").warning
            self._recorder = stack.enter_context(recording(target, self._settings, backend, say))
            self._reading, self._burst = _choose(self._recorder, self._boundary)
            self._machine = MachineWatch(target)
            self._stretches_j: list[float] = []
            self._seconds = 0.0
            self._error: EnergyError | None = None
            self._meters = stack.pop_all()
            _open.blocks.append(self)
        return self._reading

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with _pause(leaving=self):
            flags = self._machine.conditions().flags | (self._burst.flags if self._burst else set())
            if self._error:
                flags |= {"gap"}
            elif self._burst:
                self._reading.joules = total_j(self._stretches_j)
            self._reading.seconds = self._seconds
            self._reading.flags = tuple(in_order(flags))
        if self._error and kind is None:  # the block's own exception comes first
            raise self._error

    def settle(self, quiet_since_s: float) -> None:
        self._metering(lambda burst: burst.settle(quiet_since_s))

    def start(self) -> None:
        self._metering(Burst.start)
        self._start_s = perf_counter()

    def stop(self) -> None:
        for meter in self._recorder.meters:
            with suppress(RuntimeError):  # a device that has failed has no work left
                meter.synchronise()
        self._seconds += perf_counter() - self._start_s
        self._metering(Burst.stop)

    def finish(self) -> None:
        if not self._error:
            self._metering(lambda burst: self._stretches_j.append(burst.finish()))

    def close(self) -> None:
        _open.blocks.remove(self)
        self._meters.close()

    def _metering(self, step: Callable[[Burst], None]) -> None:
        """A sensor that dies must not interrupt the user's work, so it is reported at the end."""
        try:
            if self._burst:
                step(self._burst)
        except EnergyError as error:
            self._error = self._error or error


@contextmanager
def _pause(leaving: _Block | None = None) -> Iterator[None]:
    """Stop the clocks of this thread's open blocks, and start them again on a settled sensor."""
    try:
        for block in _open.blocks:
            block.stop()
        quiet_since_s = perf_counter()
        for block in _open.blocks:
            block.finish()
    finally:
        if leaving:
            leaving.close()
    try:
        yield
    finally:
        for block in _open.blocks:
            block.settle(quiet_since_s)
        for block in _open.blocks:
            block.start()


def _choose(recorder: Recorder, asked: str | None) -> tuple[Measurement, Burst | None]:
    sensors = recorder.sensors()
    found = sensors_by_boundary(sensors)
    if not found and not asked:
        return Measurement("none", None), None
    boundary = asked or next(iter(found))
    if boundary not in found:
        raise UsageError(
            f"No meter in use covers the boundary {boundary!r}.",
            f"Choose from {', '.join(found) or 'none'}, or name another --meter.",
        )
    sensor = found[boundary]
    return Measurement(sensor.meter, boundary), Burst(recorder, boundary, sensors.index(sensor))

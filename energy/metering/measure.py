"""`energy.measure`: the energy of any block of code."""

import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from time import perf_counter

from energy.errors import EnergyError
from energy.flags import in_order
from energy.machine import MachineWatch
from energy.metering.awake import awake
from energy.metering.burst import Burst
from energy.metering.candidates import Candidates
from energy.metering.voids import Voids, asked_for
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
            stack.enter_context(awake())
            say = logging.getLogger("energy").warning
            self._candidates = found = Candidates(stack, self._settings, self._boundary, say)
            self._reading = Measurement("none", None)
            if found.bursts:
                self._name(found.bursts[0])
            self._machine = MachineWatch(replace(found.target, kind="cpu"))
            self._seconds = 0.0
            self._error: EnergyError | None = None
            self._meters = stack.pop_all()
            _open.blocks.append(self)
        return self._reading

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with _pause(leaving=self):
            self._reading.seconds = self._seconds
        if self._error and kind is None:  # the block's own exception comes first
            raise self._error

    def _name(self, burst: Burst) -> None:
        self._reading.meter, self._reading.boundary = burst.sensor.meter, burst.boundary

    def _conclude(self) -> None:
        flags = set(self._machine.conditions().flags)
        try:
            if self._error:
                flags.add("gap")
            elif self._candidates.bursts:
                burst, rails, placement = self._candidates.working()
                self._name(burst)
                if not self._candidates.on_host(burst):
                    flags -= {"shared_device", "throttled"}  # these are the CPU's
                joules, raised = burst.result(rails)
                flags |= raised | placement
                named = replace(self._settings, meter=(burst.sensor.meter,))
                Voids(asked_for(named if self._boundary else self._settings)).check(flags)
                self._reading.joules = joules
        except EnergyError as error:
            self._error = error
        self._reading.flags = tuple(in_order(flags))

    def settle(self, quiet_since_s: float) -> None:
        self._metering(lambda burst: burst.settle(quiet_since_s))

    def start(self) -> None:
        self._metering(Burst.start)
        self._start_s = perf_counter()

    def stop(self) -> None:
        for meter in (m for recorder in self._candidates.recorders for m in recorder.meters):
            with suppress(RuntimeError):  # a device that has failed has no work left
                meter.synchronise()
        self._seconds += perf_counter() - self._start_s
        self._metering(Burst.stop)

    def finish(self) -> None:
        if not self._error:
            self._metering(Burst.finish)

    def close(self) -> None:
        _open.blocks.remove(self)
        with self._meters:
            self._conclude()

    def _metering(self, step: Callable[[Burst], None]) -> None:
        """A sensor that dies must not interrupt the user's work, so it is reported at the end."""
        try:
            for burst in self._candidates.bursts:
                step(burst)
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

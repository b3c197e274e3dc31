"""An estimate of processor power from CPU time, for machines with no sensor."""

from time import perf_counter, process_time

import psutil

from energy import machine
from energy.backend import Meter, MeterTraits, Target
from energy.metering.recorder import POLL_S
from energy.power.sensor import Reading, Sensor
from energy.settings import Settings

# Cloud Carbon Footprint's average for one fully busy AWS vCPU, which it derives from SPECpower
# results: https://www.cloudcarbonfootprint.org/docs/methodology
WATTS_PER_CORE = 3.5


class EstimateMeter(Meter):
    traits = MeterTraits(estimates=True)

    def __init__(self, target: Target, settings: Settings) -> None:
        self._target = target
        self._columns = machine.device_columns([machine.cpu_name()])
        self._cpu_s = machine.busy_cpu_s if target.presumed else process_time
        if target.pids:
            self._cpu_s = machine.Family(target.pids).cpu_s
        self._last = perf_counter(), self._cpu_s()

    def sensor(self) -> Sensor:
        kind = self._target.kind
        on_gpu = kind in ("cuda", "rocm", "intel") or (kind == "apple" and psutil.MACOS)
        return Sensor(
            "estimate",
            {"chip": ("cpu",)},
            POLL_S,
            flags=frozenset({"estimated", "wrong_device"} if on_gpu else {"estimated"}),
            note=f"CPU time × {WATTS_PER_CORE} W a core, Cloud Carbon Footprint's average",
            columns=self._columns,
        )

    def poll(self) -> list[Reading]:
        then_s, used_s = self._last
        # CPU time is booked in ticks, so a short interval shows spikes. `measure` needs its exact
        # edges more, and only adds the intervals up.
        if perf_counter() - then_s <= (0 if self._target.presumed else POLL_S / 2):
            return []
        # A process that leaves the family takes its time with it; never count that as negative.
        self._last = now_s, total_s = perf_counter(), max(self._cpu_s(), used_s)
        seconds = now_s - then_s
        return [Reading("cpu", now_s, WATTS_PER_CORE * (total_s - used_s) / seconds, seconds)]

    def close(self) -> None:
        pass

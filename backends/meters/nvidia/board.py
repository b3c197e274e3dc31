"""One NVIDIA board: which readings it has, whether they are possible, and its state."""

import re

from energy.backend import Conditions, Facts
from energy.errors import EnergyError
from energy.power.sensor import DeviceState, Reading

from ...nvidia import Handle, ask, name_of, pynvml
from ..period import UpdatePeriod
from .sampler import read_watts

SLOWEST_UPDATE_S = 0.5  # the driver's default, assumed until the real period shows
NO_BOARD_DRAWS_W = 3000.0
# Clock-event reasons: hardware slowdown, software and hardware thermal, power brake. The software
# power cap is left out, because a busy GPU normally runs at it.
_THROTTLED = 0x8 | 0x20 | 0x40 | 0x80
_GA100 = r"\bA(100|800|30)X?\b"  # the one chip since Ampere that has no average


class Board:
    def __init__(self, handle: Handle, rail: str) -> None:
        self.handle, self._rail = handle, rail
        self.name = name_of(handle)
        self.uuid: str = pynvml.nvmlDeviceGetUUID(handle)
        self.address = self.uuid  # for the sampler
        instant, average = read_watts(pynvml, handle)
        # The average sees all of the time; on an A100 or H100 the instant field sees a quarter.
        self._counts_average = bool(average)
        self.average_s = 1.0 if average else 0.0
        self.instant_only = not average and bool(re.search(_GA100, self.name))
        if not instant and not average:
            if read_watts(pynvml, handle, legacy=True)[0] is None:
                raise EnergyError(
                    f"{self.name} does not report its power.",
                    "Use `--meter none`, with a wall meter's log for `energy report --power-log`.",
                )
            self.address = f"legacy:{self.address}"
            architecture = ask("nvmlDeviceGetArchitecture", handle)
            older = architecture is not None and architecture < pynvml.NVML_DEVICE_ARCH_AMPERE
            self.average_s = 0.0 if older or self.instant_only else 1.0

        enforced_mw = ask("nvmlDeviceGetEnforcedPowerLimit", handle)
        range_mw = ask("nvmlDeviceGetPowerManagementLimitConstraints", handle) or [0]
        # A laptop's limit moves with load, and real spikes pass it, so the bound is loose.
        self.limit_w = max(enforced_mw or 0, *range_mw) / 1000 or None
        self._possible_w = 2 * self.limit_w + 50 if self.limit_w else NO_BOARD_DRAWS_W
        self.kept = self.dropped = 0
        self.last_dropped_w = 0.0
        self.watts: float | None = None  # the last reading that counts
        self._period = UpdatePeriod(longest_s=1.1)  # the driver updates at least once a second
        self._reasons = 0

    @property
    def counted_rail(self) -> str:
        return f"{self._rail}.average" if self._counts_average else self._other_rail

    @property
    def _other_rail(self) -> str:
        return f"{self._rail}.{'draw' if self.address.startswith('legacy:') else 'instant'}"

    @property
    def update_s(self) -> float:
        """The time between changes of the reading, which depends on the product and the driver."""
        return self._period.seconds if len(self._period.waits_s) > 2 else SLOWEST_UPDATE_S

    def readings(
        self, time_s: float, instant: float | None, average: float | None
    ) -> list[Reading]:
        found = []
        for rail, watts in ((self._other_rail, instant), (f"{self._rail}.average", average)):
            if watts is None:
                continue
            if not 0 < watts <= self._possible_w:
                self.dropped, self.last_dropped_w = self.dropped + 1, watts
                continue
            found.append(Reading(rail, time_s, watts))
            if rail == self.counted_rail:
                self.kept, self.watts = self.kept + 1, watts
                self._period.note(time_s, watts)
        return found

    def watch_clocks(self) -> None:
        """Throttling can end with the load, so this is asked during windows too."""
        reasons = ask("nvmlDeviceGetCurrentClocksEventReasons", self.handle)
        if reasons is None:
            reasons = ask("nvmlDeviceGetCurrentClocksThrottleReasons", self.handle)
        self._reasons |= reasons or 0

    def state(self) -> DeviceState:
        rates = ask("nvmlDeviceGetUtilizationRates", self.handle)
        return DeviceState(
            temperature_c=ask("nvmlDeviceGetTemperature", self.handle, 0),
            clock_mhz=ask("nvmlDeviceGetClockInfo", self.handle, pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=ask("nvmlDeviceGetClockInfo", self.handle, pynvml.NVML_CLOCK_MEM),
            utilisation_pct=rates.gpu if rates else None,
        )

    def conditions(self) -> Conditions:
        self.watch_clocks()
        flags = {"throttled"} if self._reasons & _THROTTLED else set()
        self._reasons = 0
        if ask("nvmlDeviceGetPowerSource", self.handle) == 1:
            flags.add("on_battery")
        limit_mw = ask("nvmlDeviceGetEnforcedPowerLimit", self.handle)
        facts: Facts = {
            f"{self._rail}_power_limit_w": limit_mw and limit_mw / 1000,
            f"{self._rail}_temperature_c": ask("nvmlDeviceGetTemperature", self.handle, 0),
        }
        return Conditions(frozenset(flags), facts)

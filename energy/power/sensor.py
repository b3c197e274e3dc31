"""What a meter reports: readings, and a description of the sensor behind them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

BOUNDARIES: dict[str, str] = {
    "gpu": "the GPU board with its memory, not the host",
    "chip": "the processor or SoC, without memory",
    "module": "the processors with their memory",
    "system": "the whole machine, DC side",
    "wall": "the whole machine, AC side",
}
WHOLE_MACHINE = ("system", "wall")


class Reading(NamedTuple):
    """Power at `time_s`; or, with `seconds`, the mean over the interval that ends there."""

    rail: str
    time_s: float
    watts: float
    seconds: float | None = None


class DeviceState(NamedTuple):
    """One device at one moment. None is what it does not tell."""

    temperature_c: float | None = None
    clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    utilisation_pct: float | None = None  # of a GPU: the share of the time in which a kernel ran


@dataclass(frozen=True)
class Sensor:
    """A meter's rails and timing. It is stored with the run, so it holds no serial numbers."""

    meter: str
    # Each boundary with the rails that add up to it, the main one first. Rails that overlap never
    # share a boundary. A rail that is in none is recorded but not counted.
    boundaries: Mapping[str, tuple[str, ...]]
    poll_s: float  # time between readings
    update_s: float = 0.0  # time for which a value is held; 0 if every poll brings a new one
    average_s: float = 0.0  # span of the sensor's own moving average
    flags: frozenset[str] = frozenset()
    dropped: int = 0  # impossible readings so far
    note: str = ""  # for people: what the figure is, beyond its boundary
    # Columns that only the meter knows, such as a server's `device` and `n_devices`.
    columns: Mapping[str, str | int | float] = field(default_factory=dict)

    @property
    def rails(self) -> set[str]:
        return {rail for rails in self.boundaries.values() for rail in rails}

    @property
    def lag_s(self) -> float:
        """The time until a change of load shows in full."""
        return self.average_s + self.update_s + self.poll_s

    @property
    def shortest_window_s(self) -> float:
        """A shorter window holds too few independent readings."""
        return max(2 * self.average_s, 4 * self.update_s, 4 * self.poll_s)

    @property
    def longest_gap_s(self) -> float:
        """Readings further apart than this leave a gap."""
        return max(1.0, 4 * self.poll_s)


def sensors_by_boundary(sensors: Iterable[Sensor]) -> dict[str, Sensor]:
    """Each boundary with the first sensor that covers it, the main boundary first."""
    found: dict[str, Sensor] = {}
    for sensor in sensors:
        for boundary in sensor.boundaries:
            found.setdefault(boundary, sensor)
    if next(iter(found), None) == "chip" and "module" in found:  # decode is mostly memory traffic
        return {"module": found["module"]} | found
    return found

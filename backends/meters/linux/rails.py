"""Power from the kernel's files: energy counters and gauges, with impossible readings left out."""

import errno
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from energy.errors import EnergyError
from energy.power.sensor import Reading

LEAST_S = 0.01  # counters move about every millisecond, so a shorter interval is noise
NO_CHIP_DRAWS_W = 2000.0


def number(path: Path) -> int | None:
    """None if the driver has no answer just now, as while a GPU sleeps or resets."""
    try:
        return int(path.read_text())
    except ValueError:
        return None
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENODEV):
            raise EnergyError(
                f"The sensor {path} has gone.",
                "Check the device and its driver (`dmesg`), then measure again or `--resume` it.",
            ) from error
        if isinstance(error, PermissionError) and error.errno != errno.EPERM:  # as in a reset
            raise
        return None


def product(factors: Iterable[int | None]) -> float:
    """NaN if one is missing. Drivers differ on the sign of a current."""
    return abs(math.prod(math.nan if factor is None else factor for factor in factors))


@dataclass
class Counter:
    """A rising count of microjoules."""

    path: Path
    range_uj: int | None = None  # where it wraps around
    _last: tuple[float, int] | None = None

    def reading(self, rail: str, now_s: float) -> Reading | None:
        """The mean since the last answer, so a missed one loses no energy."""
        if (count_uj := number(self.path)) is None:
            return None
        before, self._last = self._last, (now_s, count_uj)
        if before is None or now_s <= before[0]:
            return None
        seconds, used_uj = now_s - before[0], count_uj - before[1]
        if used_uj < 0 and self.range_uj:
            used_uj += self.range_uj
        watts = used_uj / 1e6 / seconds
        return Reading(rail, now_s, watts, seconds) if 0 <= watts <= NO_CHIP_DRAWS_W else None


@dataclass(frozen=True)
class Gauge:
    """Microwatts, as a sum of parts: each is one file, or those of millivolts and milliamperes."""

    parts: Sequence[Sequence[Path]]
    most_w: float = NO_CHIP_DRAWS_W
    least_w: float = 0.0

    def reading(self, rail: str, now_s: float) -> Reading | None:
        watts = sum(product(map(number, files)) for files in self.parts) / 1e6
        return Reading(rail, now_s, watts) if self.least_w < watts <= self.most_w else None


class Rails:
    """Named counters and gauges, read together from `now_s` on."""

    def __init__(self, rails: Mapping[str, Counter | Gauge], now_s: float) -> None:
        self._rails, self._time_s = rails, now_s
        self.dropped = 0
        self._still_s, self._longest_still_s = dict.fromkeys(rails, 0.0), 0.0
        self.first = [r for name, rail in rails.items() if (r := rail.reading(name, now_s))]

    def read(self, now_s: float) -> list[Reading]:
        if now_s - self._time_s < LEAST_S:
            return []
        self._time_s = now_s
        readings = [rail.reading(name, now_s) for name, rail in self._rails.items()]
        self.dropped += readings.count(None)
        for rail, _, watts, seconds in filter(None, readings):
            self._still_s[rail] = 0.0 if watts else self._still_s[rail] + (seconds or 0)
            self._longest_still_s = max(self._longest_still_s, self._still_s[rail])
        return [reading for reading in readings if reading]

    def flags(self, longest_wait_s: float) -> frozenset[str]:
        """Since the last call: has a counter stood still for longer than it ever does alive?"""
        still_s, self._longest_still_s = self._longest_still_s, 0.0
        return frozenset({"dropout"} if still_s > longest_wait_s else ())

"""Checks on a sensor: against its energy counter, for a stuck reading, and for a wrong unit."""

import math
from collections.abc import Sequence

from energy.power.integrate import Power, Spans, added
from energy.power.sensor import Sensor

COUNTER_TOLERANCE = 0.05
COUNTER_STEP_S = 0.1  # NVML's counter moves in steps, so each edge can be off by one
MOSTLY = 0.8  # a value that is held for this share of the time is stuck
STUCK_S = 30.0  # and so is one with decimals that is held for this long
# The most and the least that one working device draws. A rack of 72 GPUs takes about 130 kW.
MOST_WATTS = {"gpu": 2500.0, "chip": 2500.0, "module": 5000.0}
MOST_WATTS_OF_ANY = 150_000.0
MOST_BARE_WATTS = 20_000.0  # a greater number without a unit is more likely in milliwatts
LEAST_WATTS = {"gpu": 1.0, "system": 0.5, "wall": 0.5}
LEAST_WATTS_OF_ANY = 1e-3

_UNITS = {-2: "microwatts", -1: "milliwatts", 0: "watts", 1: "kilowatts", 2: "megawatts"}


def counted_j(first_j: float | None, last_j: float | None) -> float | None:
    """The energy between two reads of a counter, unless one failed or it was reset."""
    return None if first_j is None or last_j is None or last_j < first_j else last_j - first_j


def counter_disagrees(
    counter_j: float | None, power: Power, seconds: float, reads: int = 1
) -> bool:
    if counter_j is None or math.isnan(power.watts):
        return False
    allowed_j = power.watts * (COUNTER_TOLERANCE * seconds + reads * COUNTER_STEP_S)
    return abs(counter_j - power.watts * seconds) > allowed_j


def frozen_rails(spans: Sequence[Spans]) -> Spans:
    """The rails whose reading stood still, each with the sum of its spans."""
    return {
        key: span
        for key, span in added(spans).items()
        if span.min_w == span.max_w
        or span.held_s > MOSTLY * span.covered_s
        or span.held_decimals_s >= STUCK_S
    }


def is_frozen(sensor: Sensor, boundary: str, frozen: Spans) -> bool:
    stuck = [frozen.get((sensor.meter, rail)) for rail in sensor.boundaries[boundary]]
    # A slow sensor holds each value until its next update, and may then repeat it.
    stuck = [span if span and not 0 < span.held_s < 3 * sensor.update_s else None for span in stuck]
    # A chip's counters read a true and constant zero for an unused block. No device is so still.
    devices = [span for span in stuck if span and (boundary == "gpu" or not span.intervals)]
    return bool(devices) or all(stuck)


def unit_doubt(
    watts: float, boundary: str | None, unit_w: float | None = 1.0, stated: bool = True
) -> str | None:
    """If no device at this boundary draws so much or so little, the unit that would fit.

    `unit_w` is the size of the unit in which the figure was read; None if it came from energy.
    """
    least = LEAST_WATTS.get(boundary or "", LEAST_WATTS_OF_ANY)
    most = MOST_WATTS.get(boundary or "", MOST_WATTS_OF_ANY if stated else MOST_BARE_WATTS)
    if not (most < watts < math.inf or 0 < watts < least):
        return None
    off = round(math.log(watts / 100, 1000)) or (1 if watts > most else -1)
    unit = _UNITS.get(round(math.log(unit_w, 1000)) - off) if unit_w else None
    likely = (
        f"in {unit}"
        if unit
        else f"{1000 ** abs(off):,} times too {'large' if off > 0 else 'small'}"
    )
    several = ", or the sum of several devices" if most < watts < 8 * most else ""
    what = f"one device at the boundary {boundary}" if boundary else "one machine"
    return (
        f"{watts:,.6g} W is {'more' if watts > most else 'less'} than {what} draws. "
        f"The figures may be {likely}{several}."
    )

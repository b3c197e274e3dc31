"""From a log's stamps to one axis of seconds: day order, midnight, zones and daylight saving."""

import re
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from typing import Literal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from energy.errors import EnergyError, UsageError
from energy.power.trace import Floats
from energy.readers.cells import words
from energy.readers.logs.options import LogOptions
from energy.readers.logs.timestamps import (
    EPOCH,
    ORDERS,
    UNIX_RANGE_S,
    Stamps,
    spelling_of,
    unix_scale,
)
from energy.readers.units import seconds_in

Indices = NDArray[np.intp]

DAY_S = 86400
_SERIAL_DAYS = (36526, 73051)  # 2000 to 2099, as spreadsheets count days
_SERIAL_1970 = 25569


class RowError(EnergyError):
    """A fault in one row, to which the caller adds the file and the line."""

    def __init__(self, row: int, cause: str, remedy: str) -> None:
        super().__init__(cause, remedy)
        self.row = row


@dataclass(frozen=True)
class Clock:
    """What a log's times count: Unix time, seconds since the first midnight, or mere seconds."""

    kind: Literal["dated", "daily", "elapsed"]
    zone: tzinfo | None = None  # in which clock times are meant; None is this machine's
    naive: bool = False  # the log's own stamps state no zone
    unsure_date: str | None = None  # its only date, if that may be day or month first

    def spell(self, time_s: float, in_full: bool = False) -> str:
        if self.kind == "elapsed":
            return f"{time_s:,.3f} s"
        if self.kind == "daily":
            return (
                (EPOCH + timedelta(seconds=time_s % DAY_S + 5e-4)).time().isoformat("milliseconds")
            )
        moment = datetime.fromtimestamp(time_s + 5e-4, UTC).astimezone(self.zone)
        if self.naive and self.zone is None and not in_full:  # its true zone is unknown
            moment = moment.replace(tzinfo=None)
        return moment.isoformat(" ", "milliseconds")


@dataclass(frozen=True)
class TimeAxis:
    """Each row's time. If the clock is dated and naive, these still lack their zone's offset."""

    time_s: Floats
    clock: Clock
    note: str = ""

    def in_order(self, rows: Indices, column: str) -> tuple[Indices, Floats]:
        """One series' rows from its start on, and their times in full."""
        steps = np.diff(self.time_s[rows])
        if (steps < 0).sum() > 20 * (steps > 0).sum():  # newest first
            rows = rows[::-1]
        time_s = self.time_s[rows]
        if self.clock.kind == "dated" and self.clock.naive:
            time_s = _to_unix(time_s, self.clock.zone)
            self._check_daylight_saving(rows, time_s)
        _check_rises(rows, time_s, column)
        return rows, time_s

    def _check_daylight_saving(self, rows: Indices, time_s: Floats) -> None:
        if (usual_s := usual_step_s(time_s)) > 3600:
            return
        steps = np.diff(time_s)
        for step in np.flatnonzero(abs(abs(steps - usual_s) - 3600) <= min(usual_s, 600) + 1):
            day, clock_s = divmod(self.time_s[rows[step + 1]], DAY_S)
            back, night = steps[step] <= 0, clock_s < 5 * 3600
            sunday = day % 7 == 3  # a sparse log may just lack a reading
            if back or (self.clock.zone is None and night and (usual_s < 1800 or sunday)):
                raise RowError(
                    rows[step + 1],
                    f"the clock {'goes back' if back else 'jumps ahead'} by an hour, "
                    "as for daylight saving.",
                    "Name the zone in which the log was written, such as --zone Europe/Berlin, "
                    "or --zone UTC if its clock never changes.",
                )


def axis_of_numbers(values: Floats, name: str, has_unit: bool, options: LogOptions) -> TimeAxis:
    """Unix times, spreadsheet dates, or time since some start."""
    dated, first = Clock("dated", zone_of(options.zone)), float(values[0])
    scale = 1.0 if has_unit else seconds_in(options.time_unit or name)
    if not options.time_unit and not has_unit and (not scale or first * scale >= UNIX_RANGE_S[1]):
        scale = unix_scale(first) or scale  # whatever the header says, only one unit fits
    serial = _SERIAL_DAYS[0] < first < _SERIAL_DAYS[1]
    if serial and (scale == DAY_S or (not scale and "date" in "".join(words(name)))):
        return TimeAxis(((values - _SERIAL_1970) * DAY_S).round(3), replace(dated, naive=True))
    note = ""
    if not scale:
        step = usual_step_s(np.sort(values[:1000]))
        if step >= 100 or (serial and step < 0.05):
            other = "ms" if step >= 100 else "day"
            raise RowError(
                0,
                f"{name!r} has no unit, and its steps of {step:.3g} may not be seconds.",
                f"Give --time-unit s, or another such as --time-unit {other}.",
            )
        scale, note = 1.0, f"{name!r} has no unit and is read as seconds; --time-unit changes that."
    time_s = values * scale
    unix = (UNIX_RANGE_S[0] <= time_s) & (time_s < UNIX_RANGE_S[1])
    if (wild := ~unix if unix[0] else abs(time_s) >= UNIX_RANGE_S[0]).any():
        raise RowError(
            int(np.argmax(wild)), "its time is out of range.", "Correct it, or give --time-unit."
        )
    return TimeAxis(time_s, dated if unix[0] else Clock("elapsed"), note)


def axis_of_stamps(stamps: Stamps, example: str, options: LogOptions) -> TimeAxis:
    zone, offset_s = zone_of(options.zone), stamps["offset_s"]
    _check_alike(~stamps["dated"], "a date")
    if not stamps["dated"][0]:
        return _undated(stamps["day-first"], example, options)
    _check_alike(np.isnan(offset_s), "a zone")
    wall_s = dated_s(stamps, example, options.dates)
    if wall_s is None:
        day = example.split()[0].rstrip(",")
        return TimeAxis(
            stamps["day-first"] % DAY_S,
            Clock("daily", zone, naive=True, unsure_date=day),
            f"{day} may have the day or the month first (--dates), which changes no figure here.",
        )
    if np.isnan(offset_s[0]):
        return TimeAxis(wall_s, Clock("dated", zone, naive=True))
    own = timezone(timedelta(seconds=float(offset_s[0])))
    return TimeAxis(wall_s - offset_s, Clock("dated", zone or own))


def dated_s(stamps: Stamps, example: str, order: str | None) -> Floats | None:
    """The clock's readings, in seconds since 1970. None for one date that reads both ways."""
    if not order and re.match(r"\s*\d\d?\. ?\d\d?\.", example):
        order = "day-first"  # no country puts the month first with dots
    readings: list[Floats] = [stamps[name] for name in ([order] if order else ORDERS)]
    valid = [wall_s for wall_s in readings if np.isfinite(wall_s).all()]
    if not valid:
        raise RowError(
            max(int(np.argmax(np.isinf(wall_s))) for wall_s in readings),
            f"its date does not exist{f', read {order}' if order else ''}.",
            "Correct it, or give the order of day and month with --dates.",
        )
    if np.array_equal(valid[0], valid[-1]):
        return valid[0].copy()
    if not np.ptp(valid[0] // DAY_S):
        return None
    raise RowError(
        0, "its date may have the day or the month first.", "Give --dates day-first or month-first."
    )


def zone_of(text: str | None) -> tzinfo | None:
    if text is None:
        return None
    if text.upper() in ("UTC", "Z", "GMT"):
        return UTC
    try:
        if fixed := re.fullmatch(r"(?:UTC|GMT)?([-+])(\d\d?)(?::?([0-5]\d))?", text.upper()):
            east = timedelta(hours=int(fixed[2]), minutes=int(fixed[3] or 0))
            return timezone(east if fixed[1] == "+" else -east)
        return ZoneInfo(text)
    except (KeyError, ValueError, OSError):
        raise UsageError(
            f"There is no time zone called {text!r}.", "Write it like Europe/Berlin, UTC or +01:00."
        ) from None


def zone_offset_s(wall_s: float, zone: tzinfo | None, fold: int = 0) -> float:
    """How far the zone's clocks are ahead of UTC when they show this time."""
    try:
        return (
            wall_s - (EPOCH + timedelta(seconds=wall_s)).replace(tzinfo=zone, fold=fold).timestamp()
        )
    except (OSError, OverflowError):  # Windows knows no local time around 1970
        return 0.0


def usual_step_s(time_s: Floats) -> float:
    """The median time between readings; of two middle ones, the shorter."""
    steps = np.diff(time_s)
    steps = steps[steps > 0]
    return float(np.quantile(steps, 0.5, method="lower")) if len(steps) else 0.0


def _undated(clock_s: Floats, example: str, options: LogOptions) -> TimeAxis:
    has = spelling_of(example)
    if not has.seconds:
        if has.fraction:
            return TimeAxis(np.unwrap(clock_s, period=3600), Clock("elapsed"))
        if options.time_unit == "s":
            return TimeAxis(np.unwrap(clock_s / 60, period=3600), Clock("elapsed"))
        if options.time_unit != "min":
            raise RowError(
                0,
                f"{example.strip()!r} may be hours and minutes, or minutes and seconds.",
                "Give the unit of its last part: --time-unit min or --time-unit s.",
            )
    if clock_s.max() > DAY_S:
        return TimeAxis(clock_s.copy(), Clock("elapsed"))
    return TimeAxis(
        np.unwrap(clock_s, period=DAY_S), Clock("daily", zone_of(options.zone), naive=True)
    )


def _check_alike(lacks: NDArray[np.bool_], what: str) -> None:
    if (differs := lacks != lacks[0]).any():
        raise RowError(
            int(np.argmax(differs)),
            f"its time {'has' if lacks[0] else 'lacks'} {what}, unlike the first.",
            "Write all times in one format.",
        )


def _to_unix(wall_s: Floats, zone: tzinfo | None) -> Floats:
    """Unix times for clock times in order. An hour that comes twice is told apart by that order."""
    # Zones change their offset only on a quarter of an hour.
    codes, quarters = pd.factorize(wall_s // 900)
    early, late = (
        np.array([zone_offset_s(900 * quarter, zone, fold) for quarter in quarters])
        for fold in (0, 1)
    )
    unix_s: Floats = wall_s - early[codes]
    twice = np.flatnonzero((early > late)[codes])
    for rows in np.split(twice, np.flatnonzero(np.diff(twice) > 1) + 1):
        steps = np.diff(wall_s[rows])  # read once an hour, the clock shows the same time again
        again = np.flatnonzero(steps < -2 if len(rows) != 2 else steps <= 0)
        if len(again):
            rows = rows[again[0] + 1 :]
        elif not len(rows) or rows[0] > 0 or rows[-1] == len(wall_s) - 1:
            continue  # otherwise the log began in that hour and ran on, so in the second one
        unix_s[rows] = wall_s[rows] - late[codes[rows]]
    return unix_s


def _check_rises(rows: Indices, time_s: Floats, column: str) -> None:
    steps = np.diff(time_s)
    if (backs := steps < -1e-6).any():
        step, usual_s = np.argmax(backs), usual_step_s(time_s)
        raise RowError(
            rows[step + 1],
            f"the time goes back by {-steps[step]:,.4g} s in {column!r}.",
            "If it holds each row's duration, call it duration_s and give --time-column none. "
            "If several devices wrote these rows, add a column that names them."
            if backs.mean() > 0.2
            else "If a second recording or device begins there, split the file. If the clock was "
            f"set back, give --time-column none --period {usual_s:.4g}, the usual step.",
        )

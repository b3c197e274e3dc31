"""Dates and clock times as they are written, and which columns of a table hold them."""

import math
import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from dateutil import parser
from numpy.typing import NDArray

from energy.errors import EnergyError
from energy.readers.cells import tidy, unit_of, words
from energy.readers.sheet import Sheet
from energy.readers.units import seconds_in, size_in

# The clock's reading in seconds since 1970, or since midnight if there is no date, under either
# order of day and month: NaN for what is no stamp, and infinite where there is no such date.
# `offset_s` is east of UTC, and NaN if unstated.
STAMP = np.dtype([("month-first", "f8"), ("day-first", "f8"), ("offset_s", "f4"), ("dated", "?")])
ORDERS = ("month-first", "day-first")
Stamps = NDArray[np.void]

EPOCH = datetime(1970, 1, 1)
UNIX_RANGE_S = (1e9, 4.2e9)  # 2001 to 2103: a number in this range is a Unix time

_LAST_S = (datetime(2200, 1, 1) - EPOCH).total_seconds()
_UNDATED = datetime(1904, 1, 1)
_NO_STAMP = (math.nan, math.nan, math.nan, False)
# Abbreviations with several meanings, such as CST and IST, count as no zone at all.
_ZONE_HOURS = {"WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "JST": 9}
_ZONE_HOURS |= {"EDT": -4, "EST": -5, "MDT": -6, "MST": -7, "PDT": -7, "PST": -8}

# Lines that differ only in their seconds, or else equal lines that have none.
_SECONDS = r"(?>[0-9]+(?:[.,:][0-9]+|))"
_SAME_MINUTE = re.compile(
    rf"(?P<minute>[^:\n]*+:[0-9]++):(?P<lines>{_SECONDS}(?P<rest>.*+)\n"
    rf"(?:(?P=minute):{_SECONDS}(?P=rest)\n)*)|(?P<whole>.*+)\n(?:(?P=whole)\n)*"
)
_MINUTE = re.compile(r"([^:]*?)(?<!\d)(\d{1,3}):(\d\d?)(?:[.,](\d+))?(?![\d:])(.*)")
_AM_OR_PM = re.compile(r"\s*[AP]\.?M", re.IGNORECASE)
_NO_COLONS = re.compile(r"(\d{4}[-/.]?\d\d[-/.]?\d\d)[-Tt_ ](\d\d)[-.]?(\d\d)[-.]?(\d\d)")
_EITHER_FIRST = re.compile(r"(?<![\d./-])(\d\d?)[-/.] ?\d\d?[-/.] ?(\d{4}|\d\d)(?!\d)")
_DATE = re.compile(r"\d{8}|\d+[-/.] ?\d\d?[-/.] ?\d+|(?=.*[A-Z]{3})\D*\d\d?\D+(\d{4}|\d\d)")

_NAMES = {"time", "timestamp", "ts", "t", "date", "datetime", "epoch", "unix", "unixtime"}
_NAMES |= {"elapsed", "uptime", "seconds", "secs", "sec", "millis", "ms", "minutes", "zeit"}
_NAMES |= {"changed", "updated"}
_BESIDE = {"last", "stamp", "since", "start", "from", "utc", "local", "rel", "relative", "in"}
_BESIDE |= {"sample", "wall", "clock", "per", "log", "of", "day", "hh", "mm", "ss", "yyyymmdd"}
_LENGTHS = {"duration", "runtime", "interval", "dt", "delta"}


class Spelling(NamedTuple):
    """What a stamp has."""

    date: bool = False
    clock: bool = False
    seconds: bool = False  # or AM or PM: then its first part is surely the hour
    fraction: bool = False


def spelling_of(cell: str) -> Spelling:
    stamp = read_stamps([cell])[0]
    if math.isnan(stamp[0]):
        return Spelling()
    [(minute, _, seconds)] = _by_minute([cell])
    if not (clock := _MINUTE.fullmatch(minute)):
        return Spelling(date=True)
    fraction = bool(clock[4]) or not (seconds or "0").isdigit()
    return Spelling(
        bool(stamp["dated"]), True, bool(seconds or _AM_OR_PM.match(clock[5])), fraction
    )


def read_stamps(cells: Sequence[str]) -> Stamps:
    """dateutil would take minutes for a long log, so it reads each day only once."""
    runs = list(_by_minute(cells))
    minutes = np.fromiter((_read_minute(minute) for minute, _, _ in runs), STAMP)
    stamps: Stamps = minutes.repeat([count for _, count, _ in runs])
    seconds = " ".join(text or "0 " * count for _, count, text in runs)
    past_s = np.array(seconds.replace(",", ".").replace(":", ".").split(), float)
    for order in ORDERS:
        stamps[order] += np.where(past_s < 61, past_s, np.nan)
    return stamps


def unix_scale(value: float) -> float | None:
    """The unit in which this number is a Unix time, if any."""
    low, high = UNIX_RANGE_S
    return next((scale for scale in (1.0, 1e-3, 1e-6, 1e-9) if low <= value * scale < high), None)


def is_time_name(name: str) -> bool:
    spoken = set(words(name))
    return bool(spoken & _NAMES) and all(map(seconds_in, spoken - _NAMES - _BESIDE))


def is_length_name(name: str) -> bool:
    """Does this column say how long each row lasted?"""
    return bool(_LENGTHS.intersection(words(name)) and seconds_in(name))


def column_spelling(sheet: Sheet, index: int) -> Spelling:
    """What most of a column's first stamps have; nothing if it holds no stamps."""
    found = [spelling_of(cell) for cell in sheet.cells(index)[:9]]
    return Spelling(*(2 * sum(has) >= len(found) for has in zip(*found, strict=True)))


def find_time(sheet: Sheet, names: list[str], taken: set[int]) -> tuple[int, ...]:
    """The time column, or a date column and a clock column; none if the table has no times."""
    free = [i for i in range(sheet.width) if i not in taken]
    free.sort(key=lambda i: not is_time_name(names[i]))
    has = {i: column_spelling(sheet, i) for i in free}
    named = [i for i in free if is_time_name(names[i])]
    whole = [i for i in free if has[i].date and has[i].clock]
    clocks = [i for i in free if has[i].clock and not has[i].date]
    dates = [i for i in free if has[i].date and not has[i].clock]
    # Eight digits are a date only under such a name.
    dates = [i for i in dates if "date" in words(names[i]) or not sheet.cells(i)[0].isdigit()]
    if whole or (dates and clocks):
        return tuple(whole[:1]) or (dates[0], clocks[0])
    numbers = {i: first for i in free if (first := _first_number(sheet, i)) is not None}
    unix = [
        i
        for i, first in numbers.items()
        if unix_scale(first) and (i in (0, *named) or "time" in names[i].lower() or not sheet.names)
    ]
    counted = [i for i in named if i in numbers and i not in dates]
    last_word = "".join(words(names[0])[-1:])
    if (seconds_in(last_word) if sheet.names else sheet.width == 2) and 0 in numbers:
        counted += [0] if len(set(sheet.cells(0))) == len(sheet.cells(0)) else []
    chosen = [*unix, *clocks, *counted, *dates][:1]
    if named and not chosen:
        example = sheet.first_cell(named[0])
        raise EnergyError(
            f"{sheet.name}: cannot read {example[:40]!r} in {names[named[0]]!r} as a time.",
            "Write times like 2025-07-28 08:14:05, or give --time-column none and --period.",
        )
    return tuple(chosen)


def _first_number(sheet: Sheet, index: int) -> float | None:
    """The whole part of the first cell, if the column holds numbers that could be times."""
    units = {cell: unit_of(cell) for cell in sheet.cells(index)[:20]}
    cells = [cell for cell, unit in units.items() if unit == "" or (unit and size_in("s", unit))]
    if 2 * len(cells) < len(units) or not cells:
        return None
    digits = re.search(r"\d{1,3}([,. \xa0])\d{3}(\1\d{3})+|\d+", cells[0])
    return float(re.sub(r"\D", "", digits[0])) if digits else None


def _by_minute(cells: Sequence[str]) -> Iterator[tuple[str, int, str]]:
    """For each run of stamps in one minute: that, how many they are, and their seconds if any."""
    text = "\n".join([*cells, ""])
    if text.count("\n") > len(cells):
        text = "".join(cell.replace("\n", " ") + "\n" for cell in cells)
    if text.count(":") < len(cells):
        text = _NO_COLONS.sub(r"\1 \2:\3:\4", text)
    for run in _SAME_MINUTE.finditer(text):
        count = run[0].count("\n")
        if (minute := run["minute"]) is None:
            yield run["whole"], count, ""
        else:
            end = run["rest"] + "\n"
            seconds = run["lines"].removesuffix(end).replace(f"{end}{minute}:", " ")
            yield minute + run["rest"], count, seconds


def _read_minute(text: str) -> tuple[float, float, float, bool]:
    if len(text) > 80:
        return _NO_STAMP
    if not (clock := _MINUTE.fullmatch(text)):
        return _read_day(text, "") if _DATE.fullmatch(tidy(text).upper()) else _NO_STAMP
    before, first, second, fraction, after = clock.groups()
    month_first_s, day_first_s, offset_s, dated = _read_day(before, after)
    hour, minute, past_s = int(first), int(second), 0.0
    if fraction:  # minutes and seconds, as Excel cuts stamps down
        hour, minute, past_s = 0, hour, float(f"{second}.{fraction}")
    half = _AM_OR_PM.match(after)
    if minute >= 60 or past_s >= 61 or (half and hour > 12) or (dated and hour > 24):
        return _NO_STAMP
    clock_s = 3600 * (hour % 12 if half else hour) + 60 * minute + past_s
    return month_first_s + clock_s, day_first_s + clock_s, offset_s, dated


@lru_cache(maxsize=4096)
def _read_day(before: str, after: str) -> tuple[float, float, float, bool]:
    """The stamp of the midnight, or the noon, from which a clock between these texts counts."""
    date = re.sub(r"(?<=\d)[-T_]$", "", tidy(before).upper().lstrip("[ "))
    date = re.sub(r"([A-Z]{3})[A-Z]+", r"\1", date)  # so Januar and Juli are known too
    # dateutil would take UTC+1 for an hour west, as POSIX does.
    zone = re.sub(
        r"(?:UTC|GMT)?([-+][\d:]+)( [A-Z]{3,4})?", r" \1", tidy(after).upper().rstrip("] ")
    )
    either = _EITHER_FIRST.search(date)
    wall_s, offset_s = [], math.nan
    for day_first in (False, bool(either)):
        try:
            moment = parser.parse(
                f"{date} 1:00 {zone}", default=_UNDATED, dayfirst=day_first, tzinfos=_east_s
            )
            east = moment.utcoffset()
        except (ValueError, ArithmeticError):
            if not either:
                return _NO_STAMP
            wall_s.append(math.inf)
            continue
        offset_s = math.nan if east is None else east.total_seconds()
        if moment.year == _UNDATED.year:
            noon_s = 3600.0 * (moment.hour - 1)
            return _NO_STAMP if date else (noon_s, noon_s, offset_s, False)
        since_s = (moment.replace(tzinfo=None) - EPOCH).total_seconds() - 3600
        # dateutil swaps day and month without a word where the order asked for does not fit.
        swapped = either and int(either[1]) != (moment.day if day_first else moment.month)
        wall_s.append(math.inf if swapped or not 0 <= since_s < _LAST_S else since_s)
    return wall_s[0], wall_s[1], offset_s, True


def _east_s(name: str | None, offset_s: int | None) -> int | None:
    return 3600 * _ZONE_HOURS[name] if name in _ZONE_HOURS else offset_s

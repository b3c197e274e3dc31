"""The times that users name: lengths such as 24h, and moments such as 2025-07-28 08:00."""

import math
import re

from energy.errors import UsageError
from energy.readers.cells import Numbers
from energy.readers.logs.clock import RowError, dated_s, zone_of, zone_offset_s
from energy.readers.logs.options import LogOptions
from energy.readers.logs.timestamps import UNIX_RANGE_S, read_stamps
from energy.readers.units import size_in

_PROMETHEUS_UNITS = {
    "m": 60.0,
    "d": 86400.0,
    "w": 7 * 86400.0,
    "week": 7 * 86400.0,
    "weeks": 7 * 86400.0,
}


def length_s(text: str) -> float:
    """As in 90, 30m, 1h30m or 2 days. NaN if it is no length."""
    parts = re.findall(r"[\d.]+ *[a-z]*", lower := text.strip().lower())
    if not parts or "".join(parts).replace(" ", "") != lower.replace(" ", ""):
        return math.nan
    numbers = Numbers(".", lambda unit: _PROMETHEUS_UNITS.get(unit) or size_in("s", unit))
    seconds = sum(numbers[part.strip()] for part in parts)
    bare = parts[1:] and not all(part[-1].isalpha() for part in parts)
    return seconds if seconds > 0 and not bare else math.nan


def moment_s(text: str, option: str, now_s: float, options: LogOptions) -> float:
    """A Unix time: of so long ago, or of a date, with or without its time and zone."""
    if text.strip().lower() == "now":
        return now_s
    stamps = read_stamps([text])
    if not stamps["dated"][0]:
        if (seconds := length_s(text)) < UNIX_RANGE_S[1]:
            return now_s - seconds if seconds < UNIX_RANGE_S[0] else seconds
        raise UsageError(
            f"{option} {text!r} is not a time.", "Write it like 30m, 24h, 7d or '2025-07-28 08:00'."
        )
    try:
        wall_s = dated_s(stamps, text, options.dates)
    except RowError as error:
        raise UsageError(f"{option} {text}: {error.cause}", "Write it like 2025-07-28.") from None
    if wall_s is None:
        raise UsageError(
            f"{option} {text} may have the day or the month first.", "Write it like 2025-07-28."
        )
    east_s = float(stamps["offset_s"][0])
    if math.isnan(east_s):
        east_s = zone_offset_s(wall_s[0], zone_of(options.zone))
    return float(wall_s[0] - east_s)

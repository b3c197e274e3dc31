"""Figures and names as people read them, alike in the terminal, in plots and in HTML."""

import math
import re
import shlex
import subprocess
import sys
from collections.abc import Iterable

from energy.workloads import workload_of

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(text: object) -> str:
    """Text with its control characters spelled out, so that it cannot steer what shows it."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def command_line(*words: object) -> str:
    """As this system's shell takes it: Windows' own knows no single quotes."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join(map(str, words))


def figure(value: float | None) -> str:
    """Three significant digits, and whole numbers in full; a dash for what is missing."""
    if value is None or not math.isfinite(value):
        return "-"
    if value == 0:
        return "0"
    if not 1e-6 <= abs(value) < 1e12:
        return f"{value:.2e}"
    decimals = 2 - math.floor(math.log10(abs(float(f"{value:.3g}"))))
    return f"{value:,.{max(decimals, 0)}f}"


def bounded(value: float, bound: str | None) -> str:
    """A figure after `at least` or `at most`, rounded to two digits so that it stays true."""
    if not bound or not 0 < value < math.inf:
        return figure(value)
    step = min(10.0 ** (math.floor(math.log10(value)) - 1), 1)
    rounding = math.floor if bound == "at least" else math.ceil
    return f"{bound} {count(step * rounding(round(value / step, 9)))}"


def count(value: float) -> str:
    """A batch size, or another number that was chosen and not measured."""
    return f"{value:,.10g}" if math.isfinite(value) else "-"


def rate(per_s: float) -> str:
    """Requests a second. One that was given as 2/min has no end of digits."""
    return count(float(f"{per_s:.4g}") if len(count(per_s)) > 7 else per_s)


def percent(value: float, signed: bool = False) -> str:
    """Two significant digits, and one more where rounding would claim all of it."""
    if not math.isfinite(value):
        return "-"
    decimals = 1 if abs(value) < 9.95 or 99 <= value < 100 else 0
    return f"{value:{'+' if signed else ''}z,.{decimals}f}%"


def change(ratio: float, what: str) -> str:
    """A ratio in words: `70% more speed`, `6.00× the speed` or `the same power`."""
    if ratio >= 1.99:
        return f"{figure(ratio)}× the {what}"
    if abs(ratio - 1) < 0.0005:
        return f"the same {what}"
    return f"{percent(100 * abs(ratio - 1))} {'more' if ratio > 1 else 'less'} {what}"


def energy_unit(joules: Iterable[float]) -> tuple[float, str]:
    """The factor and name of the unit that suits these energies."""
    known = [value for value in joules if value > 0]
    return (1e3, "mJ") if known and min(known) < 1 and max(known) < 10 else (1.0, "J")


def energy(joules: float) -> str:
    scale, unit = energy_unit([joules])
    return f"{figure(joules * scale)} {unit}"


def size(byte_count: float) -> str:
    scale, unit = (
        (1e9, "GB") if byte_count >= 1e9 else (1e6, "MB") if byte_count >= 1e6 else (1e3, "kB")
    )
    return f"{figure(byte_count / scale)} {unit}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{math.ceil(seconds)} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:,.1f} h"


def time_span(least_s: float, most_s: float) -> str:
    return " to ".join(dict.fromkeys(map(duration, (least_s, most_s))))


def rate_text(per_s: float, digits: int = 3, short: bool = False) -> str:
    """`2 requests a minute`, or `2/min`: in the unit in which it is round, if there is one."""
    units = [("s", "a second", 1), ("min", "a minute", 60), ("h", "an hour", 3600)]
    units.append(("day", "a day", 86_400))
    each = [(per_s * seconds, sign, words) for sign, words, seconds in units]
    whole = [one for one in each if one[0] > 1 - 1e-9] or each[-1:]
    exact = (one for one in whole if math.isclose(float(f"{one[0]:.{digits}g}"), one[0]))
    value, sign, words = next(exact, whole[0])
    number = count(float(f"{value:.{digits}g}"))
    return f"{number}/{sign}" if short else f"{number} request{'s' * (number != '1')} {words}"


def item(workload: str) -> str:
    """What a workload counts as its tokens."""
    return workload_of(workload).item


def engine_name(engine: str, others: Iterable[object] = ()) -> str:
    """The program, with only as much of its code path as tells it from these other engines."""
    program, _, path = engine.partition("/")
    paths = {own for name, _, own in (str(e).partition("/") for e in others) if name == program}
    if not path or not (rivals := [own.split("+") for own in paths - {path}]):
        return program
    parts = path.split("+")
    own = [part for part in parts if not all(part in rival for rival in rivals)]
    return f"{program} ({', '.join(own or parts[:1])})"


def listed(names: Iterable[str], last: str = "and") -> str:
    *most, final = names
    return f"{', '.join(most)} {last} {final}" if most else final


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]

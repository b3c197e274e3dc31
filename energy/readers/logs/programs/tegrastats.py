"""tegrastats, on NVIDIA's Jetsons."""

import re
from collections.abc import Iterable

from energy.readers.logs.formats import LogFormat, Readings

# Older Jetsons give milliwatts without the unit. The second figure is a mean since the start.
_RAIL = re.compile(r"(?<!\S)(?!NC )([A-Z][A-Z0-9_]*) (\d+)(?:mW(?:/\d+mW)*|/\d+)(?=\s|$)")


def _read(lines: Iterable[str]) -> Readings:
    for number, line in enumerate(lines, 1):
        stamp, ram, rest = line.partition("RAM ")
        if ram and (rails := _RAIL.findall(rest)):
            when = {"time": stamp.strip()} if stamp.strip() else {}
            yield number, when | {f"{rail} [mW]": milliwatts for rail, milliwatts in rails}


FORMATS = [
    LogFormat(
        "tegrastats",
        signature=re.compile(r"RAM \d+/\d+MB .*CPU \[").search,
        readings=_read,
        sums=(
            ("module", "vdd in|pom 5v in"),
            ("system", "vin"),
            ("module", "vdd gpu soc", "vdd cpu cv", "vin sys 5v0"),  # AGX Orin
            ("module", "gpu", "cpu", "soc", "cv", "vddrq", "sys5v"),  # AGX Xavier
        ),
        nested=(("vdd in|pom 5v in|vin", ".*"), ("vin sys 5v0", "vddq.*")),
        dates="month-first",
    )
]

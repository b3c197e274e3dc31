"""nvidia-smi: its queries as CSV, `dmon`, `-q`, and its default screen."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain

from energy.readers.logs.formats import LogFormat, Readings, has_columns, matches
from energy.readers.sheet import Sheet

_STAMP = re.compile(r"\s*\d{4}/\d\d/\d\d \d\d:\d\d:\d\d\.\d{3}\s*")
_CTIME = r"\w{3} \w{3} +\d+ \d\d:\d\d:\d\d \d{4}"
_SCREEN_GPU = re.compile(r"\| +(\d+) +\S.*\| *[0-9A-Fa-f]{4,8}:[0-9A-Fa-f]{2}:[0-9A-Fa-f]{2}\.\d")
_SCREEN_POWER = re.compile(r"\|[^|]* (\S+?)W? +/ +\S+ *\|")
_QUERY_POWER = re.compile(r" {8}(?:(Average|Instantaneous) )?Power Draw +: (.*)")


def _is_csv(sheet: Sheet) -> bool:
    if not sheet.names:
        return any(map(_STAMP.fullmatch, sheet.sample[0]))
    return any("." in name and matches("(module )?power draw( .*)?", name) for name in sheet.names)


def _read_screen(lines: Iterable[str]) -> Readings:
    """A GPU's power is on the line below its number, before its cap."""
    stamp, gpu = "", None
    for number, line in enumerate(lines, 1):
        if re.match(_CTIME, line):
            stamp = line.strip()
        elif gpu and (power := _SCREEN_POWER.match(line)):
            when = {"timestamp": stamp} if stamp else {}
            yield number, when | {"index": gpu[1], "power.draw [W]": power[1]}
        gpu = _SCREEN_GPU.match(line)


def _read_query(lines: Iterable[str]) -> Readings:
    """Of a GPU's sections, those on its memory, its limits and its samples are not its draw."""
    stamp, section, start, gpu, watts = "", "", 0, "", dict[str, str]()
    for number, line in enumerate(chain(lines, ["GPU "]), 1):
        if line.startswith(("Timestamp", "GPU ")):
            if watts:
                yield start, {"timestamp": stamp, "pci.bus_id": gpu} | watts
            start, watts, gpu = number, {}, line[4:].strip()
            stamp = line.partition(": ")[2].strip() if line.startswith("Timestamp") else stamp
        elif re.match(r" {4}\S", line):
            section = line.strip()
        elif (power := _QUERY_POWER.match(line)) and "Memory" not in section:
            kind = {"Average": ".average", "Instantaneous": ".instant"}.get(power[1], "")
            scope = "module." if section.startswith("Module") else ""
            if line.endswith(("\n", "W")):  # or else the file was cut off
                watts[f"{scope}power.draw{kind} [W]"] = power[2]


_FIELDS = LogFormat(
    "nvidia-smi",
    # The same board's power three times, and that of the module around it.
    sums=(
        *(("gpu", f"power draw{kind}") for kind in ("", " instant", " average")),
        *(("module", f"module power draw{kind}") for kind in (" instant", " average", "")),
    ),
    nested=((".*power draw.*", ".*"),),
    boundary="gpu",
    gpus=True,
)
_QUERY, _SCREEN = re.compile(r"(?m)^=+NVSMI LOG=+"), re.compile(r"(?m)^\|.*Pwr:Usage/Cap")
FORMATS = [
    replace(_FIELDS, name="nvidia-smi -q", signature=_QUERY.search, readings=_read_query),
    replace(_FIELDS, name="nvidia-smi screen", signature=_SCREEN.search, readings=_read_screen),
    replace(_FIELDS, name="nvidia-smi CSV", table_signature=_is_csv),
    LogFormat(
        "nvidia-smi dmon",
        table_signature=has_columns("gpu|gpu idx", "pwr", "gpu idx|[gm]?temp( c)?|sm( %)?"),
        sums=(("gpu", "pwr"),),
        boundary="gpu",
        gpus=True,
        bare_dates=True,  # with `-o D`
    ),
]

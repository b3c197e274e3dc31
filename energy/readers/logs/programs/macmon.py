"""The output of `macmon pipe`: one JSON object a line."""

import json
from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from statistics import median
from typing import Any

from energy.errors import EnergyError
from energy.power.sensor import DeviceState
from energy.readers.files import SizeLimit
from energy.readers.logs.formats import SPLIT_IT
from energy.readers.logs.programs.apple import (
    CHIP,
    PUBLISHED,
    Capture,
    Sample,
    apple_format,
    boundaries_in,
)

# Its records are short, and each takes memory of its own.
LIMIT = SizeLimit("a macmon log", 500_000_000, SPLIT_IT)

# `all_power` is left out: what it covers has changed between versions.
_KEYS = {
    "cpu": "cpu_power",
    "gpu": "gpu_power",
    "ane": "ane_power",
    "dram": "ram_power",
    "sram": "gpu_ram_power",
    "system": "sys_power",
}


def is_macmon(head: str) -> bool:
    return all(f'"{_KEYS[rail]}"' in head for rail in CHIP)


def parse_line(line: str | bytes) -> Sample | None:
    """One record, with a length of zero: only the record before it tells when it began."""
    try:
        fields = json.loads(line)
        watts = {rail: float(fields[key]) for rail, key in _KEYS.items() if key in fields}
        stamp = datetime.fromisoformat(fields["timestamp"])
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
        return None
    if stamp.tzinfo is None or not watts.keys() >= set(CHIP):
        return None
    # The system figure is a spot reading, and 0 where it failed. The others are differences of
    # counters, so whatever one of their zeros missed is in a later record.
    if watts.get("system") == 0:
        del watts["system"]
    return Sample(stamp.timestamp(), 0.0, watts, gpu=_gpu_state(fields))


def _gpu_state(fields: dict[str, Any]) -> DeviceState:
    """The share in `gpu_usage` is scaled by the clock, so it is no utilisation."""
    state = DeviceState()
    match fields:
        case {"temp": {"gpu_temp_avg": float(degrees)}} if degrees > 0:
            state = state._replace(temperature_c=degrees)
    match fields:
        case {"gpu_usage": [int(clock_mhz), _]}:
            state = state._replace(clock_mhz=clock_mhz)
    return state


def parse(lines: Iterable[str]) -> Capture:
    """A whole log. Its first record, and the first after a gap, only mark a start."""
    parsed = [parse_line(line) for line in lines if line.strip()]
    records = [record for record in parsed if record]
    if any(b.end_utc_s < a.end_utc_s for a, b in pairwise(records)):
        raise EnergyError(
            "The times in the macmon log go backwards.", "Give one recording at a time."
        )
    timed = [
        replace(b, seconds=b.end_utc_s - a.end_utc_s)
        for a, b in pairwise(parsed)
        if a and b and b.end_utc_s > a.end_utc_s
    ]
    possible = [sample for sample in timed if sample.possible]
    if not possible:
        raise EnergyError(
            "The macmon log has no two consecutive records with a `timestamp`.",
            "Give the output of `macmon pipe`, version 0.6 or later, with one record a line.",
        )
    longest_s = longest_interval_s(median(sample.seconds for sample in possible))
    samples = [sample for sample in possible if sample.seconds <= longest_s]
    skipped = len(parsed) - len(records) + len(timed) - len(possible)
    return Capture(_spread(samples), boundaries_in(samples, "macmon"), skipped)


def _spread(samples: list[Sample]) -> list[Sample]:
    """Some chips publish these counters only every 2.1 s; the energy belongs to all that time."""
    done: list[Sample] = []
    held: list[Sample] = []
    for sample in samples:
        held.append(sample)
        if sample.watts["cpu"]:
            seconds = sum(one.seconds for one in held)
            rails = [r for r in PUBLISHED if all(r in one.watts for one in held)]
            means = {rail: sum(one.joules(rail) for one in held) / seconds for rail in rails}
            done += [replace(one, watts={**one.watts, **means}) for one in held]
            held = []
    return done + held


def longest_interval_s(period_s: float) -> float:
    """Between records further apart than this, macmon was stopped or the Mac asleep."""
    return period_s + max(period_s, 1.0)


FORMATS = [
    replace(apple_format("macmon", is_macmon, lambda file: parse(file.lines())), limit=LIMIT)
]
